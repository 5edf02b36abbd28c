"""python -m repro.figure7: random domains and their meshes."""

from data_gen.poisson_instances import smallest_eigenvalue
from dss_tf.console import run_script
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.paper.poisson_sets import unseen_meshes

DOMAINS = 4


def main(out: Out = DEFAULT_OUT) -> None:
    """Draw Figure 7."""
    results, figure = Results("figure7"), plotting.new_figure(11, 6)
    columns = figure.subplots(2, DOMAINS, sharex=True, sharey=True).T
    for number, (instance, (shape, mesh)) in enumerate(
        zip(unseen_meshes(500, DOMAINS), columns, strict=True), 1
    ):
        graph = instance.graph
        boundary = instance.extras["coord"][0][graph.nodes[:, 1] == 1]  # gmsh keeps them in order.
        shape.fill(*boundary.T, facecolor="tab:blue", edgecolor="black", alpha=0.4)
        shape.set(title=f"Domain {number}", aspect="equal")
        plotting.draw_mesh(mesh, instance)
        mesh.set(title=f"{len(graph.nodes)} nodes", xlabel="x")
        counts = {"nodes": len(graph.nodes), "boundary nodes": len(boundary)}
        results.add(
            f"domain={number}", "gmsh", counts | {"smallest eigenvalue": smallest_eigenvalue(graph)}
        )
    for axes in columns[0]:
        axes.set_ylabel("y")
    results.write(out)
    plotting.save(figure, out / "figure7.png")


if __name__ == "__main__":
    run_script(main)
