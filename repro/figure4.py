"""python -m repro.figure4: the loss and the states along the 30 steps, on a house-shaped mesh."""

from pathlib import Path

import numpy as np

import dss_tf
from data_gen.generation import parallel_map
from data_gen.meshing import triangulate
from data_gen.poisson_instances import solved_instance
from dss_tf.console import run_script
from dss_tf.fem.assembly import default_assembler
from dss_tf.fem.random_fields import QuadraticFields
from dss_tf.instances import Instances
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Out, Results

# Walls, eaves, a roof and a chimney, in the square that the training domains fill.
HOUSE = [
    (12, 0),
    (88, 0),
    (88, 50),
    (100, 50),
    (80, 70),
    (80, 92),
    (68, 92),
    (68, 82),
    (50, 100),
    (0, 50),
    (12, 50),
]
FIELDS = QuadraticFields(np.array([5.0, 8, 10, -6, 4, 3, 2, 9, -5]))
SPACING = 0.042
SHOWN_STEPS = (1, 3, 6, 10, 18, 30)


def house(assembler: str) -> Instances:
    points, triangles = triangulate(1 + np.array(HOUSE) / 100, SPACING)
    return solved_instance(points, triangles, FIELDS, assembler)


def main(out: Out = DEFAULT_OUT) -> None:
    """Draw Figure 4."""
    with parallel_map(house, [default_assembler()], 1, "Meshing the house") as made:
        instance = next(made)
    start_keras()
    model = dss_tf.load("poisson")
    graph = instance.graph
    reference = np.ravel(np.asarray(instance.states))
    states, results, losses = model.infer(graph, all_steps=True), Results("figure4"), []
    for step, state in enumerate(states.transpose(1, 0, 2), start=1):
        losses.append(model.problem.losses(state, graph)[0])
        error = np.linalg.norm(state[:, 0] - reference) / np.linalg.norm(reference)
        results.add(f"step={step}", "DSS", {"loss": losses[-1], "relative error": float(error)})
    results.write(out)
    _draw(instance, states[..., 0], losses, out / "figure4.png")


def _draw(instance: Instances, states: np.ndarray, losses: list[float], path: Path) -> None:
    figure, reference = plotting.new_figure(11, 5.8), np.ravel(np.asarray(instance.states))
    top, bottom = np.asarray(figure.subfigures(2, 1, height_ratios=[3, 2]))
    mesh, solution, curve = top.subplots(1, 3, width_ratios=[1, 1.15, 1.5])
    style = {"vmin": reference.min(), "vmax": reference.max(), "cmap": "inferno"}
    plotting.draw_mesh(mesh, instance)
    mesh.set(title=f"The mesh, {len(reference)} nodes", xlabel="x", ylabel="y")
    top.colorbar(plotting.draw_field(solution, instance, reference, **style), label="u")
    solution.set(title="LU solution", xlabel="x")
    curve.plot(range(1, len(losses) + 1), losses, ".-", label="DSS")
    plotting.log_axes(
        curve, "Step k", "Loss (mean over nodes)", "The loss of each step's state", "linear"
    )
    for axes, step in zip(bottom.subplots(1, len(SHOWN_STEPS)), SHOWN_STEPS, strict=True):
        plotting.draw_field(axes, instance, states[:, step - 1], **style)
        axes.set_title(f"DSS, k = {step}")
        axes.set_axis_off()
    plotting.save(figure, path)


if __name__ == "__main__":
    run_script(main)
