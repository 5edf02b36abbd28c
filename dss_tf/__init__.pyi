from .errors import InputError as InputError
from .graph import InteractionGraph as InteractionGraph
from .instances import Instances as Instances
from .io.datasets import Dataset as Dataset
from .io.datasets import read_dataset as read_dataset
from .io.datasets import write_dataset as write_dataset
from .io.models import load as load
from .io.saved_model import export as export
from .models.objective import Objective as Objective
from .models.settings import Settings as Settings
from .models.solver import DeepStatisticalSolver as DeepStatisticalSolver
from .problems import Poisson as Poisson
from .problems import PowerFlow as PowerFlow
from .problems import Problem as Problem
from .training.batches import batches as batches
from .training.evaluation import evaluate as evaluate
from .training.loop import train as train
from .training.soap import Soap as Soap

__version__: str
