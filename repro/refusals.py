"""python -m repro.refusals: what `infer` refuses, and how wrong the rest is, on varied systems."""

from typing import Annotated

import numpy as np
import typer

import dss_tf
from data_gen import domains
from data_gen.poisson_instances import mesh_outline
from dss_tf.console import run_script
from dss_tf.fem.assembly import boundary_nodes
from dss_tf.fem.finite_elements import stiffness_matrix
from dss_tf.fem.random_fields import QuadraticFields, load_vector
from dss_tf.linear.graphs import poisson_graph, solve_by_lu
from repro.common.results import DEFAULT_OUT, Out, Results

MODELS = ("poisson", "poisson-fast", "poisson-proxy", "linear")
SIZES = (50, 20_000), (300, 1_200)  # Near the training's size, a refusal is hardest to judge.


def varied_system(seed: tuple[int, ...], most_nodes: int = SIZES[0][1]) -> dss_tf.InteractionGraph:
    """Of any size and units. A third each have jumps, insulated sides, or unusual fields."""
    rng = np.random.default_rng(seed)
    nodes = np.exp(rng.uniform(*np.log(np.minimum(SIZES[rng.integers(2)], most_nodes))))
    points, triangles = mesh_outline(domains.random_outline(rng), nodes)
    fields, (has_jump, is_insulated, is_unusual) = QuadraticFields.draw(rng), rng.random(3) < 1 / 3

    def patch(at: np.ndarray) -> np.ndarray:
        centre = points[rng.integers(len(points))]
        return np.linalg.norm(at - centre, axis=1) < rng.uniform(0.05, 0.5)

    jump = 10 ** (3 * rng.uniform(-1, 1) * has_jump)
    conductivity = np.where(patch(points[triangles].mean(axis=1)), jump, 1)
    load, values = load_vector(points, triangles, fields.source), fields.boundary(*points.T)
    if is_unusual:
        shapes = [np.ones(len(points)), patch(points), np.cos(points @ rng.normal(0, 15, 2))]
        load, values = load * shapes[rng.integers(3)], 10 * shapes[rng.integers(3)]
    boundary = boundary_nodes(triangles)
    along = points[boundary] @ rng.normal(size=2)
    boundary = boundary[along <= np.quantile(along, rng.uniform(0.2, 1) if is_insulated else 1)]
    rows, state = 10 ** rng.uniform(-6, 6, 2)
    stiffness = rows * stiffness_matrix(points, triangles, conductivity)
    load *= rows * state * 10 ** rng.uniform(-1, 3)
    return poisson_graph(stiffness, load, boundary, state * (values + rng.normal(0, 300)))


def error_of(state: np.ndarray, exact: np.ndarray) -> float:
    """Of the solution's variation, so that a large offset flatters nothing."""
    return float(np.linalg.norm(state - exact) / np.linalg.norm(exact - exact.mean()))


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[int, typer.Option(min=1, help="Systems.")] = 300,
    seed: Annotated[int, typer.Option(min=0)] = 2020,
) -> None:
    """Give the shipped networks systems unlike their training, and score what they return."""
    graphs, results = [varied_system((seed, x)) for x in range(count)], Results("refusals")
    references = list(map(solve_by_lu, graphs))
    dss_tf.start_keras()
    for name in MODELS:
        model, returned, refused = dss_tf.load(name), [], []
        for graph, exact in zip(graphs, references, strict=True):
            try:
                returned.append(error_of(model.infer(graph), exact))
            except dss_tf.InputError:
                refused.append(error_of(model.infer(graph, check=False), exact))
        figures = {"returned": len(returned), "worst error returned": max(returned, default=0)}
        figures |= {"refused": len(refused), "refused within 1%": sum(x < 0.01 for x in refused)}
        results.add("varied Poisson systems", name, figures)
    results.write(out)


if __name__ == "__main__":
    run_script(main)
