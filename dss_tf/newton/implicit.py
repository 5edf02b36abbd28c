"""The gradient of a solved state, by the implicit function theorem.

One more Newton step from the solution moves nothing, but has the solution's own derivative. The
step's equations are the problem's code, so a tape follows them to every tensor that they use.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from dss_tf.errors import DssError
from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives
from dss_tf.newton.inverse import Inverse
from dss_tf.newton.kinks import jumps
from dss_tf.newton.lockstep import Solving, run_in_lockstep
from dss_tf.newton.method import Outcome
from dss_tf.newton.system import System
from dss_tf.problems.tensors import GraphTensors
from dss_tf.status import Status
from dss_tf.tensor import Inputs, Tensor

Adjoint = Callable[[np.ndarray], np.ndarray]  # Solves with a transposed Jacobian.


def differentiable_state(
    derivatives: Derivatives, graph: InteractionGraph, outcomes: Sequence[Outcome], inputs: Inputs
) -> Tensor:
    """The solved state, `[N, d_U]`, as a function of the graph's `inputs` and of any parameters.

    The Jacobians are factorised now, since the parameters may change before the backward pass.
    """
    points = [(x.point.z, x.residual if x.status == Status.CONVERGED else np.nan) for x in outcomes]
    z, adjoint = adjoint_at(derivatives, graph, points)

    def eagerly(slope: Tensor) -> Tensor:
        if not tf.executing_eagerly():
            raise DssError("A solve's `tape.jacobian` needs `experimental_use_pfor=False`.")
        return tf.constant(adjoint(slope.numpy()))

    return last_step(derivatives, tf.constant(z), eagerly, inputs)


def last_step(
    derivatives: Derivatives, z: Tensor, adjoint: Callable[[Tensor], Tensor], inputs: Inputs
) -> Tensor:
    def backward(slope: Tensor) -> Tensor:
        multipliers = adjoint(tf.convert_to_tensor(slope)[:, 0])
        return _last_derivative(-multipliers[:, None], slope, equations)

    step = tf.custom_gradient(lambda values: (tf.zeros_like(values), backward))
    z, tensors = z[:, None], GraphTensors(inputs)
    equations = derivatives.equations(z, tensors, tf.zeros_like(z))[1]
    return derivatives.checked("constrain", z + step(equations), tensors)[:, 0]


def adjoint_at(
    derivatives: Derivatives, graph: InteractionGraph, points: Sequence[tuple[np.ndarray, float]]
) -> tuple[np.ndarray, Adjoint]:
    """From each graph's unknowns, and its residual or NaN if it failed."""
    graphs = graph.split()
    solves = [_linearise(System(derivatives, x), *points[n], n) for n, x in enumerate(graphs)]
    unknowns, adjoints = zip(*run_in_lockstep(derivatives, graphs, solves), strict=True)

    def adjoint(slope: np.ndarray) -> np.ndarray:
        slopes = np.split(slope, graph.offsets[1:-1])
        return np.concatenate([f(x) for f, x in zip(adjoints, slopes, strict=True)])

    return np.concatenate(unknowns), adjoint


def _linearise(
    system: System, z: np.ndarray, residual: float, number: int
) -> Solving[tuple[np.ndarray, Adjoint]]:
    if np.isnan(residual):
        return z, lambda slope: slope * np.nan
    point, derivatives = (yield from system.begin(z)), system.derivatives
    if not system.free.any():
        return point.z, np.zeros_like
    jacobian, values = (yield from system.jacobian(point)), derivatives.fingerprint.values()
    inverse = jacobian and Inverse(jacobian, not derivatives.finds_root, system.rng)
    distance = max(3 * residual, 1e-8)
    if not (inverse and inverse.is_regular) or (
        yield from jumps(system, point, inverse.jacobian, distance)
    ):
        raise DssError(
            f"The solution of graph {number} is on a kink or a flat spot, so its gradient is "
            "unknown. Round the kink off, as sqrt(u**2 + 1e-12) does for abs(u)."
        )

    def adjoint(slope: np.ndarray) -> np.ndarray:
        if inverse.jacobian.times and derivatives.fingerprint.values() != values:  # Read again.
            raise DssError("A problem with `graph.total` needs its gradient before `assign`.")
        return system.spread(inverse.solve(slope[system.free], True))

    return point.z, adjoint


@tf.custom_gradient
def _last_derivative(values: Tensor, *_causes: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """An outer tape would otherwise take `values` for a constant."""

    def refuse(_: Tensor) -> Tensor:
        raise DssError("A solve has no second or forward derivative. Use one GradientTape.")

    return tf.identity(values), refuse
