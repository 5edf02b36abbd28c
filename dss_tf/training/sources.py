"""Training graphs from a dataset."""

import numpy as np

from dss_tf.instances import Instances
from dss_tf.io.datasets import Dataset
from dss_tf.problems import problem_named


class DatasetSource:
    """With `references` it gives the stored instances, unless the problem can solve fresh ones."""

    def __init__(self, data: Dataset, fresh: bool = True, references: bool = False) -> None:
        if references:
            data.require_references("A metric or --proxy")
        self.data, self.problem, self.references = data, data.problem, references
        self.nodes = len(data.take([0], references=False).graph.nodes)
        problem = problem_named(data.problem)
        resampler = problem.solved_resampler if references else problem.resampler
        self.resample = resampler(data.folder, data.extras) if fresh else None

    def draw(self, count: int, rng: np.random.Generator) -> Instances:
        stored = self.data.take(rng.integers(len(self.data), size=count), self.references)
        drawn = self.resample(stored, rng) if self.resample else stored
        return drawn if isinstance(drawn, Instances) else Instances(drawn)

    def first(self, nodes: int) -> Instances:
        """The first stored instances, up to about this many nodes."""
        count = min(len(self.data), max(1, nodes // self.nodes))
        return self.data.take(np.arange(count), self.references)
