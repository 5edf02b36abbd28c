"""The Refiner: a recurrent, scale-free solver on the current residual."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import scipy.sparse as sp
from keras import ops

from dss_tf._support.simd.threads import run_tasks, thread_count
from dss_tf.errors import InputError, some_of
from dss_tf.graph import InteractionGraph
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.layers.gated_steps import Description, GatedSteps, describe
from dss_tf.linear.gated import GatedNetwork, GatedSystem
from dss_tf.linear.multigrid import Correction
from dss_tf.models import backend
from dss_tf.models.changes import layer_changes, mirrored, overridden, variable_changes
from dss_tf.models.graph_model import GraphModel
from dss_tf.models.objective import Objective
from dss_tf.models.recurrent import Iterate, Recurrence
from dss_tf.models.settings import check_counts
from dss_tf.models.stored import Signature, graph_signature
from dss_tf.problems import LinearSystem, Problem, ResidualProblem, problem_named
from dss_tf.problems.tensors import GraphArrays, GraphTensors, as_inputs, cast_inputs
from dss_tf.tensor import Inputs, Tensor

TRAINED_CYCLES = 2
RESOLVED = 1e-9  # Of the first loss. Below it float32's rounding is all that is left to learn.
RUNAWAY = 10  # A residual's most growth in a trained cycle: one overflow would end the run.
STEEPEST = 1e9  # Of the objective in a state. Float32's rounding alone gives about 1e7.
DEFAULT_RTOL = 1e-4
PART_NODES = 8000  # Of a batch, refined at a time, in cache.
Result = TypeVar("Result")


class Solved(NamedTuple):
    state: np.ndarray  # [N, d_U]
    converged: np.ndarray  # [G]
    cycles: np.ndarray  # [G]


@dataclass(frozen=True)
class RefinerSettings:
    """`steps` make a cycle, H has `width` channels, and a nonlinear `infer` runs `cycles`.

    A `two_grid` Refiner is a multigrid smoother: it trains around a coarse-level correction.
    """

    steps: int = 20
    width: int = 8
    cycles: int = 3
    two_grid: bool = False

    def __post_init__(self) -> None:
        check_counts(self, ("steps", "width", "cycles"))


@keras.saving.register_keras_serializable("dss_tf")
@mirrored("call", "inputs_for")
class Refiner(GraphModel):
    """Each cycle turns the current residual into a correction, with the same weights.

    The correction is proportional to the residual, so the network never sees the scale of the
    error, and more cycles give more digits. Called as a Keras model it runs one cycle from
    `start`; in training it returns the start and each trained cycle's state, `[N, 3, d_U]`.
    """

    settings_class = RefinerSettings
    training_engine = "keras"

    def __init__(
        self,
        problem: Problem | str,
        settings: RefinerSettings | None = None,
        seed: int = 0,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        if self.compute_dtype != self.variable_dtype:  # A residual spans more than 16 bits do.
            warnings.warn(
                f"A Refiner computes in float32, not in {self.compute_dtype}.", stacklevel=2
            )
            self.dtype_policy = "float32"
        problem = problem_named(problem)
        if not isinstance(problem, ResidualProblem):
            raise InputError(
                f"A Refiner needs a residual, and the {problem.name} problem has none."
            )
        self.problem: ResidualProblem = problem
        self.settings = s = settings or RefinerSettings()
        if s.two_grid and not isinstance(problem, LinearSystem):
            raise InputError(f"A smoother trains on linear_system data, not on {problem.name}.")
        if s.width < problem.state_features:
            raise InputError(f"`width` must be at least {problem.state_features}, not {s.width}.")
        self.network = GatedSteps(
            s.steps, s.width, problem.state_features, name="network", dtype=self.dtype_policy
        )
        self.network.initialise(np.random.default_rng(seed), fresh_residuals=not problem.linear)
        self.built = True
        self.objective = Objective(problem.discount, problem.logarithm)

    def changes(self) -> list[str]:
        s, network = self.settings, self.network
        found = [*overridden("model", self, Refiner)]
        found += layer_changes("network", network, GatedSteps, steps=s.steps, width=s.width)
        return [*found, *variable_changes("network", getattr(network, "parts", []))]

    def call(self, inputs: Inputs, training: bool = False) -> Tensor:
        graph, problem = GraphTensors(inputs), self.problem
        free = 1 - ops.cast(problem.constrained(graph)[:, 0], self.variable_dtype)
        free = free * inputs.get("node_weights", 1.0)  # Padding may not be solvable.
        system = describe(graph, problem.couplings(graph), problem.diagonal(graph), free)
        gates = self.network.gates_for(system.features)

        def residual(state: Tensor) -> Tensor:
            state = _with_finite_gradient(state) if training else state
            return problem.residual(state[:, None], graph)[:, 0] * free

        def refined(state: Tensor) -> Tensor:
            first = residual(state)

            def after(change: Tensor) -> Tensor:
                renewed = residual(state + change * free)
                if not training:
                    return renewed
                limit = RUNAWAY * ops.stop_gradient(ops.max(ops.abs(first)))
                return ops.clip(renewed, -limit, limit)

            renew = None if problem.linear else after
            return state + free * self.network.cycle(graph, system, gates, first, renew)

        states = [problem.constrain(ops.expand_dims(inputs["start"], 1), graph)[:, 0]]
        for _ in range(TRAINED_CYCLES if training else 1):
            state = refined(states[-1])
            if "prolongation" in inputs:
                coarse = ops.matmul(ops.transpose(residual(state)), inputs["coarse_solver"])
                state = refined(state + ops.matmul(inputs["prolongation"], ops.transpose(coarse)))
            states.append(state)
        stacked = problem.constrain(ops.stack(states, axis=1), graph)
        return stacked if training else stacked[:, -1]

    def _objective_of(self, y_pred: Tensor, x: Inputs) -> Tensor:
        """The objective on each cycle's loss, as a share of the start's."""
        graph, objective = self.problem.tensors(x, y_pred), self.objective
        if len(y_pred.shape) == 2:  # One cycle, as `evaluate` runs.
            start = self.problem.constrain(
                ops.cast(x["start"], y_pred.dtype)[:, None],
                GraphTensors(cast_inputs(x, y_pred.dtype)),
            )
            y_pred = ops.concatenate([start, y_pred[:, None]], axis=1)
        loss = self.problem.balanced_loss if objective.balanced else self.problem.loss
        losses = graph.mean_by_graph(loss(y_pred, graph))
        shares = losses[:, 1:] / (ops.stop_gradient(losses[:, :1]) + 1e-30)
        return objective(shares + RESOLVED, x.get("graph_weights"))

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        objective: Objective | None = None,
        engine: str | None = None,
        threads: int | None = None,
        **kwargs: object,
    ) -> None:
        """There is no `loss`: the problem has it. A Refiner trains on the Keras layers."""
        if engine not in (None, "keras"):
            raise InputError(f"A Refiner trains on the keras engine, not on {engine!r}.")
        if objective and objective.proxy:
            raise InputError("A Refiner trains on its residual, and has no --proxy.")
        # On a CPU, TensorFlow's own gathers and sums are faster than XLA's.
        defaults = {"jit_compile": not backend.ON_TENSORFLOW or backend.has_gpu()}
        self._compile(optimizer, objective, kwargs, defaults | kwargs)

    def inputs_for(self, graph: InteractionGraph) -> dict[str, np.ndarray]:
        """The graph's arrays and the problem's first state."""
        graph, problem = self.problem.adopt(graph), self.problem
        for guess in problem.starts.values():
            return as_inputs(graph) | {"start": guess(graph)}
        return as_inputs(graph) | {"start": np.tile(problem.offset(), (len(graph.nodes), 1))}

    def infer(
        self,
        graph: InteractionGraph,
        engine: str = "fused",
        cycles: int | None = None,
        threads: int | None = None,
        *,
        rtol: float | None = None,
        check: bool = True,
    ) -> np.ndarray:
        """The state, `[N, d_U]`, of graphs of any size.

        For a linear problem the cycle is repeated, accelerated, until an estimate of the relative
        error is below `rtol`, 1e-4 by default. A graph that does not get there is refused.

        With `cycles`, or for a nonlinear problem, the cycle runs so many times, and an answer far
        worse than in validation is refused. Fewer cycles than the settings' are only a start, so
        they are not checked. `check=False` refuses nothing.
        """
        if engine not in ("fused", "keras") or (cycles or 0) < 0:
            raise InputError("A Refiner runs 0 or more cycles, on the fused or the keras engine.")
        if cycles is None and self.is_recurrent:
            state, converged, _ = self.solve(graph, rtol or DEFAULT_RTOL, engine, threads)
            if check and not converged.all():
                raise InputError(
                    f"Graph {some_of(np.flatnonzero(~converged).tolist())} did not converge. It "
                    "may be singular, indefinite or far from symmetric. `dss_tf.solve_linear` "
                    "solves any regular one."
                )
            return state
        if rtol is not None:
            raise InputError("`rtol` needs a linear problem, an unchanged Refiner and no `cycles`.")
        graph = self.problem.adopt(graph)
        cycles = self.settings.cycles if cycles is None else cycles
        state = self._predict(graph, engine, cycles, threads)
        if check and cycles >= self.settings.cycles:
            self._require_close(state, graph)
        return state

    @property
    def is_recurrent(self) -> bool:
        return self.problem.linear and not self.changes()

    def solve(
        self,
        graph: InteractionGraph,
        rtol: float,
        engine: str = "fused",
        threads: int | None = None,
    ) -> Solved:
        """A linear problem's `infer`, which says how each graph ended in place of refusing any."""
        if not 0 < rtol < 1 or not self.is_recurrent:
            raise InputError(f"It needs a linear problem, and an `rtol` between 0 and 1: {rtol}.")
        graph = self.problem.adopt(graph)
        if engine == "keras":
            inputs = as_inputs(graph) | {"rtol": np.array([rtol])}
            solve = self._traced("solve", lambda: backend.traced(self.serve_solve, inputs))
            return Solved(**{name: np.asarray(x) for name, x in solve(inputs).items()})
        parts = self._by_parts(graph, partial(self._solve_fused, rtol=rtol), threads)
        return Solved(*map(np.concatenate, zip(*parts, strict=True)))

    def _solve_fused(self, network: GatedNetwork, graph: InteractionGraph, rtol: float) -> Solved:
        arrays = GraphArrays(graph)
        with np.errstate(all="ignore"):  # A system that it cannot solve may overflow.
            method = Recurrence(self.problem, arrays, self._system(network, arrays).cycle, rtol)
            now = method.first(self.problem.first_state(arrays))
            while method.is_running(now).any():
                now = method.advance(now)
        error, cycles = (x[graph.offsets[:-1], 0, 0] for x in (now.error, now.cycles))
        return Solved(now.state[:, 0], error <= rtol, cycles.astype(np.int32))

    def serve_solve(self, inputs: Inputs) -> dict[str, Tensor]:
        """`solve` on tensors, for the export. Only the cycle is in the model's own precision."""
        graph, problem, dtype = GraphTensors(inputs), self.problem, self.variable_dtype
        free = 1 - graph.like(problem.constrained(graph)[:, 0], graph.nodes)
        exact = describe(graph, problem.couplings(graph), problem.diagonal(graph), free)
        system = Description(*(ops.cast(x, dtype) for x in exact._replace(divisor=1.0)))
        gates = self.network.gates_for(system.features)

        def cycle(residual: Tensor) -> Tensor:
            scaled = ops.cast(residual / exact.divisor, dtype)
            return graph.like(self.network.cycle(graph, system, gates, scaled), residual)

        method = Recurrence(problem, graph, cycle, ops.reshape(inputs["rtol"], ()))
        now = Iterate(
            *ops.while_loop(
                lambda *own: ops.any(method.is_running(Iterate(*own))),
                lambda *own: tuple(method.advance(Iterate(*own))),
                tuple(method.first(problem.first_state(graph))),
            )
        )
        firsts = ops.cumsum(graph.sizes) - graph.sizes
        error, cycles = (ops.take(x[:, 0, 0], firsts, axis=0) for x in (now.error, now.cycles))
        return Solved(now.state[:, 0], error <= method.rtol, ops.cast(cycles, "int32"))._asdict()

    def _answer(
        self, inputs: dict[str, np.ndarray], cycles: int | None = None, xla: bool = False
    ) -> np.ndarray:
        state = inputs["start"].astype(np.float64)
        for _ in range(self.settings.cycles if cycles is None else cycles):
            state = self._run_layers(inputs | {"start": state}, xla)
        return state

    def _predict(
        self, graph: InteractionGraph, engine: str, cycles: int, threads: int | None
    ) -> np.ndarray:
        if engine == "keras" or not self._can_fuse():
            if self.changes() and cycles:  # It may not ignore padding.
                return self._answer(self.inputs_for(graph), cycles)
            state = self._answer(pad_to_bucket(self.inputs_for(graph)), cycles, backend.has_gpu())
            return self.problem.constrain(state[: len(graph.nodes), None], GraphArrays(graph))[:, 0]
        return np.concatenate(self._by_parts(graph, partial(self._refine, cycles=cycles), threads))

    def _by_parts(
        self,
        graph: InteractionGraph,
        work: Callable[[GatedNetwork, InteractionGraph], Result],
        threads: int | None,
    ) -> list[Result]:
        count = max(1, PART_NODES // int(graph.sizes.max()))
        parts = graph.split(count) if len(graph.sizes) > count else [graph]
        return run_tasks(partial(work, self._fused_network()), parts, thread_count(threads))

    def _fused_network(self) -> GatedNetwork:
        return self._built_from(list(self.network.parts), GatedNetwork)

    def _system(self, network: GatedNetwork, graph: GraphArrays) -> GatedSystem:
        problem, order = self.problem, np.argsort(graph.senders, kind="stable")
        starts = np.searchsorted(graph.senders[order], np.arange(len(graph.nodes) + 1))
        rows = (starts, graph.receivers[order], problem.couplings(graph)[order, 0])
        free = ~problem.constrained(graph)[:, 0]
        return GatedSystem(network, rows, problem.diagonal(graph)[:, 0].copy(), free)

    def _refine(self, network: GatedNetwork, graph: InteractionGraph, cycles: int) -> np.ndarray:
        problem, arrays = self.problem, GraphArrays(graph)
        free, system = ~problem.constrained(arrays)[:, 0], self._system(network, arrays)
        state = problem.constrain(self.inputs_for(graph)["start"][:, None], arrays)

        def residual_after(change: np.ndarray) -> np.ndarray:
            return problem.residual(state + change[:, None], arrays)[:, 0] * free

        with np.errstate(all="ignore"):  # A system that it cannot solve may overflow.
            for _ in range(cycles):
                residual = residual_after(np.zeros(free.shape))
                state += system.cycle(residual, None if problem.linear else residual_after)[:, None]
            return problem.constrain(state, arrays)[:, 0]

    def smoother(self, matrix: sp.csr_array) -> Correction:
        """One cycle on a float64 matrix, as a function from a residual to a correction."""
        if changes := self.changes():
            raise InputError(f"A smoother runs on the fused engine alone, and {changes[0]}.")
        return self._fused_network().smoother(matrix)

    def serving_inputs(self) -> Signature:
        return graph_signature(self.problem, True, self.variable_dtype)


def _with_finite_gradient(state: Tensor) -> Tensor:
    """A scenario with no solution makes a cycle chaotic, and its gradient would overflow."""

    @ops.custom_gradient
    def identity(values: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def gradient(*given: Tensor, upstream: Tensor = None) -> Tensor:
            slope = given[0] if upstream is None else upstream
            return ops.where(ops.abs(slope) < STEEPEST, slope, 0)

        return values, gradient

    return identity(state)
