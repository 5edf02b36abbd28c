"""Change the architecture: each node averages its messages, where the paper's model sums them.

`python examples/mean_aggregation.py` trains it on the soap films of `minimal_surface.py`, and uses
it as the start of a checked solve, on meshes ten times the training size too.
"""

import sys
from pathlib import Path

import numpy as np
import skfem
from minimal_surface import Film, wire  # Starts Keras quietly, so it comes first.

# isort: split
from keras import ops

import dss_tf
from dss_tf.layers.message_passing import MessagePassing


class MeanPassing(MessagePassing):
    def aggregate(self, messages, nodes, weights, count):
        degree = ops.segment_sum(weights, nodes, count)
        return super().aggregate(messages, nodes, weights, count) / ops.maximum(degree, 1)


class MeanSolver(dss_tf.DeepStatisticalSolver):
    message_passing_class = MeanPassing


def random_wire(rng: np.random.Generator, side: int) -> dss_tf.InteractionGraph:
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, side)] * 2)
    a, b, phase = rng.normal(0, 3, 3)
    return wire(mesh, lambda x, y: np.sin(a * x + b * y + phase) / 3)


def main(out: Path = Path("results/mean_aggregation"), updates: int = 1500) -> float:
    rng = np.random.default_rng(0)
    counts = {"train": 500, "val": 20}
    splits = {name: [random_wire(rng, 7) for _ in range(n)] for name, n in counts.items()}
    dss_tf.write_dataset(out / "data", Film, splits, overwrite=True)
    settings = dict(steps=5, batch_size=8, updates=updates, overwrite=True)
    model = dss_tf.train(out / "data", out / "run", problem=Film, model=MeanSolver, **settings)

    errors = []
    for side in (7, 23):
        unseen = dss_tf.InteractionGraph.concatenate([random_wire(rng, side) for _ in range(20)])
        solution = dss_tf.solve(Film, unseen, model)
        exact = solution.value
        guess = model.infer(unseen, check=False)  # It would refuse the larger meshes.
        errors.append(float(np.linalg.norm(guess - exact) / np.linalg.norm(exact)))
        print(
            f"{side**2} nodes: the network alone is {errors[-1]:.1%} off, and "
            f"{solution.converged.sum()} of 20 checked solves converged"
        )
    return errors[0]


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
