"""What a model needs to know about a problem."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from keras import ops

from dss_tf.elements import ElementKind
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances, Source
from dss_tf.problems import relative_residual
from dss_tf.problems.tensors import Graph, GraphArrays, GraphTensors, as_inputs, cast_inputs
from dss_tf.tensor import Tensor

if TYPE_CHECKING:
    from dss_tf.power.read.grids import GridLike

Resampler = Callable[[Instances, np.random.Generator], InteractionGraph]
SolvedResampler = Callable[[Instances, np.random.Generator], Instances]
Converter = Callable[[InteractionGraph], InteractionGraph]
Quantities = dict[str, tuple[np.ndarray, np.ndarray]]


class Rescaled(NamedTuple):
    """A batch in units of its own. If u solves it, `offset + scale * u` solves the original."""

    edges: Tensor  # [E, d_A]
    nodes: Tensor  # [N, d_B]
    scale: Tensor  # [N, 1, d_U], as is `offset`.
    offset: Tensor


_KNOWN: dict[str, type["Problem"]] = {}


class Problem(ABC):
    """A loss on graphs and states. Only `loss` is required.

    Stored datasets and models record `name`, which is the class's name in lower case unless it
    is set. They record nothing else, so parameters belong in the features or in the class.
    """

    name: ClassVar[str]
    edge_features: ClassVar[int] = 1
    node_features: ClassVar[int] = 1
    state_features: ClassVar[int] = 1
    state_names: ClassVar[tuple[str, ...]] = ()
    #: By name, the sets of elements that its graphs have.
    elements: ClassVar[Mapping[str, ElementKind]] = {}

    #: Cheap classical guesses, by name, that a model may correct (appendix E).
    starts: ClassVar[Mapping[str, Callable[[InteractionGraph], np.ndarray]]] = {}
    #: For each other problem whose graphs this one can solve, their translation.
    converters: ClassVar[Mapping[type["Problem"], Converter]] = {}
    #: What `dss train` builds unless told otherwise.
    network: ClassVar[str] = "dss"
    #: The shipped model that `dss train --grid` adapts.
    adapted_model: ClassVar[str | None] = None
    #: The training recipe's peak rate and `hold`, and the settings of its `Objective`.
    learning_rate: ClassVar[float] = 6e-3
    hold: ClassVar[int | None] = None
    discount: ClassVar[float] = 0.9
    logarithm: ClassVar[str] = "graph"
    #: Train on float64 features. The state stays float32, so `loss` casts with `graph.like`.
    precise_features: ClassVar[bool] = False
    #: The validation residual that is assumed of a model which was stored without one.
    assumed_residual: ClassVar[float | None] = None

    def __init_subclass__(cls, register: bool = True) -> None:
        if not register:
            return
        cls.name = vars(cls).get("name", cls.__name__.lower())
        taken = _KNOWN.get(cls.name, cls)
        # The shipped models would otherwise load with another loss.
        if taken is not cls and taken.__module__.startswith(f"{__package__}."):
            raise InputError(f"{cls.name!r} is a built-in problem. Give yours another `name`.")
        _KNOWN[cls.name] = cls

    @abstractmethod
    def loss(self, state: Tensor, graph: Graph) -> Tensor:
        """Each node's share of the loss, `[N, S]`, for `state` of `[N, S, d_U]`, in `keras.ops`.

        A graph's loss is the mean over its nodes. It should be zero at the solution, since training
        takes its logarithm. For an energy, whose minimum is not zero, set `logarithm = "none"`.
        """

    def balanced_loss(self, state: Tensor, graph: Graph) -> Tensor:
        """A loss with the same minimum that is easier to learn from, which training uses."""
        return self.loss(state, graph)

    def balanced_distance(self, errors: Tensor, graph: Graph, scale: Tensor) -> Tensor:
        """What a proxy trains on: each node's share, `[N, S]`, of the errors in `[N, S, d_U]`."""
        return squared_distance(errors, scale)

    def offset(self) -> tuple[float, ...]:
        """U_offset of equation 69, for a model without a start."""
        return (0.0,) * self.state_features

    def output_scale(self, sample: InteractionGraph, start: str | None) -> tuple[float, ...]:
        """The typical size of what the decoder must add, judged without labels."""
        return (1.0,) * self.state_features

    def constrain(self, state: Tensor, graph: Graph) -> Tensor:
        """Overwrite the entries that the graph dictates.

        It runs on tensors and on arrays, so take functions from `graph.xp`.
        """
        return state

    @property
    def can_rescale(self) -> bool:
        return type(self).rescaled is not Problem.rescaled

    def rescaled(self, graph: InteractionGraph | GraphTensors) -> Rescaled:
        """For a problem whose answer follows a change of units, the form that has none."""
        raise NotImplementedError

    def relative_residual(self, state: Tensor, graph: Graph) -> Tensor:
        """How far a state `[N, 1, d_U]` is from solving each node's graph, `[N, 1]`, in no units.

        `infer` and the export refuse an answer that leaves far more than validation did.
        """
        return relative_residual.of_loss(self.loss, self.constrain, state, graph)

    def relative_residuals(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray | None:
        """The same for `[N, d_U]`, as `[G]`, if the problem has a way that needs no tensors."""
        return None

    def published_settings(self, nodes: float) -> dict[str, float]:
        """The authors' settings for graphs of about this size, if the paper has the problem."""
        return {}

    def resampler(self, folder: Path, extras: Collection[str]) -> Resampler | None:
        """A way to draw fresh instances from a dataset's stored ones, if it allows one."""
        return None

    def solved_resampler(self, folder: Path, extras: Collection[str]) -> SolvedResampler | None:
        """The same with references, for a proxy, if solving costs less than training."""
        return None

    def source(self, grids: Sequence["GridLike"]) -> Source:
        """Endless instances on the user's grids, for training without a dataset."""
        raise InputError(f"The {self.name} problem trains on a dataset, not on grids.")

    def quantities(self, state: np.ndarray, graph: InteractionGraph) -> Quantities:
        """What a state is compared with its reference on: by name, values and each one's graph."""
        names = self.state_names or [f"U{number + 1}" for number in range(self.state_features)]
        return {
            name: (values, graph.graph_of_node) for name, values in zip(names, state.T, strict=True)
        }

    def tensors(self, inputs: Mapping[str, Tensor], state: Tensor) -> GraphTensors:
        """The graph that `loss` gets beside this state."""
        return GraphTensors(inputs if self.precise_features else cast_inputs(inputs, state.dtype))

    @property
    def network_features(self) -> int:
        """The width of `network_inputs`."""
        return self.node_features + sum(kind.features for kind in self.elements.values())

    def network_inputs(self, graph: Graph) -> Tensor:
        """What a network sees at each node: B, then the mean features of its elements."""
        sets = [graph.elements(name) for name, kind in self.elements.items() if kind.features]
        columns = [graph.like(own.mean_features(), graph.nodes) for own in sets]
        return graph.xp.concatenate([graph.nodes, *columns], axis=-1)[:, 0]

    def network_view(self, graph: InteractionGraph) -> InteractionGraph:
        """The graph with `network_inputs` as its B."""
        if self.network_features == self.node_features:
            return graph
        return graph.with_nodes(self.network_inputs(GraphArrays(graph)))

    def losses(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray:
        """Each graph's loss, `[G]`, for a state `[N, d_U]`, in float64 where the backend has it."""
        self.check(graph)
        tensors = GraphTensors(as_inputs(graph))
        shares = self.loss(ops.expand_dims(np.asarray(state, np.float64), 1), tensors)
        return np.asarray(tensors.mean_by_graph(shares), np.float64)[:, 0]

    def adopt(self, graph: InteractionGraph) -> InteractionGraph:
        """The graph in this problem's own encoding."""
        found = (graph.edges.shape[1], graph.nodes.shape[1])
        for kind, convert in self.converters.items():
            if found == (kind.edge_features, kind.node_features):
                return convert(graph)
        self.check(graph)
        return graph

    def check_values(self, graph: InteractionGraph) -> None:
        """Refuse features that make no instance of this problem. Every checked answer asks."""
        return None

    def check(self, graph: InteractionGraph) -> None:
        found = (graph.edges.shape[1], graph.nodes.shape[1])
        if found != (self.edge_features, self.node_features):
            like = [
                name
                for name, kind in _KNOWN.items()
                if found == (kind.edge_features, kind.node_features)
            ]
            raise InputError(
                f"The {self.name} problem takes {self.edge_features} edge and {self.node_features} "
                f"node features, but the graph has {found[0]} and {found[1]}"
                + (f", like the {' or '.join(like)} problem." if like else ".")
            )
        if (kinds := {name: own.kind for name, own in graph.elements.items()}) != self.elements:
            raise InputError(
                f"The {self.name} problem declares `elements = {dict(self.elements)}`, "
                f"but the graph needs `elements = {kinds}`."
            )


def squared_distance(errors: Tensor, scale: Tensor) -> Tensor:
    return ops.mean(ops.square(errors / scale), axis=-1)


def problem_named(name: "str | Problem | type[Problem]") -> Problem:
    """Stored files name their problem, and never import code: its class must already exist."""
    if isinstance(name, Problem):
        return name
    if isinstance(name, type) and issubclass(name, Problem):
        if inspect.isabstract(name):
            missing = " and ".join(sorted(name.__abstractmethods__))
            raise InputError(f"The problem {name.__name__} must define {missing}.")
        return name()
    if name not in _KNOWN:
        raise InputError(
            f"Unknown problem {name!r}. The known ones are {', '.join(_KNOWN)}. For your own, "
            "pass --problem module:Class, or import its class first."
        )
    return problem_named(_KNOWN[name])


def problems_with(edge_features: int, node_features: int, state_features: int) -> list[str]:
    """The names of the known problems with these feature counts."""
    wanted = (edge_features, node_features, state_features)
    return [
        name
        for name, kind in _KNOWN.items()
        if wanted == (kind.edge_features, kind.node_features, kind.state_features)
    ]
