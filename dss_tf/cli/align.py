"""`dss align`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dss_tf.console import notes
from dss_tf.startup import start_keras

SURE = 0.9
Graph = Annotated[Path, Argument(help="An edge list, a CSV file or GraphML.")]


def align(
    first: Graph,
    second: Graph,
    out: Annotated[
        Path | None,
        Option(
            help="The mapping's .csv file, or a folder for it. The picture goes beside it. "
            "[default: results/FIRST-SECOND.csv]"
        ),
    ] = None,
    known: Annotated[
        Path | None, Option(help="Pairs to keep: a node of each graph on each line.")
    ] = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether an edge list's first row names its columns."),
    ] = None,
    directed: Annotated[
        bool | None, Option("--directed/--undirected", help="Whether directions count.")
    ] = None,
    weight: Annotated[str, Option(help="The column or attribute of the weights.")] = "weight",
    unweighted: Annotated[bool, Option("--unweighted", help="Ignore weights.")] = False,
    effort: Annotated[float, Option(help="Multiplies the search's last stage.")] = 1.0,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same mapping.")] = 0,
    model: Annotated[str, Option(help="The network that embeds small graphs.")] = "aligner",
    feedback: Annotated[str, Option(help="The feedback network.")] = "aligner-feedback",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the two files.")] = False,
    similarity: Annotated[
        Path | None,
        Option(help="Likely pairs: on each line a node of each graph, and a score of 0 or more."),
    ] = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Add columns that say how sure each match is.")
    ] = False,
) -> None:
    """Match the nodes of two graphs by their edges."""
    from dss_tf._support.files.atomic import require_writable
    from dss_tf.matching.align import align as align_graphs
    from dss_tf.matching.graph_files import write_mapping
    from dss_tf.matching.inputs import SIDES, open_graph
    from dss_tf.matching.networks import ALIGNER, FEEDBACK

    table = out or Path("results")
    if table.suffix.lower() != ".csv":
        table /= f"{first.stem}-{second.stem}.csv"
    picture = table.with_suffix(".png")
    require_writable([table, picture], overwrite, [first, second, known, similarity])
    column = None if unweighted else weight
    decisions: list[str] = []
    ours, theirs = (  # Read before Keras starts, so that a bad file is refused at once.
        open_graph(path, side, header, column, decisions)
        for side, path in zip(SIDES, (first, second), strict=True)
    )
    if (model, feedback) != (ALIGNER, FEEDBACK):
        start_keras()
    result = align_graphs(
        ours,
        theirs,
        known,
        similarity=similarity,
        directed=directed,
        weight=column,
        effort=effort,
        seed=seed,
        model=model,
        feedback=feedback,
    )
    for decision in (*decisions, *result.notes):
        notes.print(decision)
    write_mapping(
        table, result.mapping, result.confidence if confidence else None, result.interchangeable
    )
    result.save_picture(picture)
    for side, nodes, edges in zip(SIDES, result.nodes, result.edges, strict=True):
        print(f"{side:<14}{nodes} nodes, {edges} {'' if result.directed else 'un'}directed edges")
    print(f"{'matched':<14}{len(result.mapping)} nodes, by {result.method}")
    share = result.common_edges / min(result.edges)
    print(f"{'common edges':<14}{result.common_edges} ({share:.0%} of the smaller count)")
    print(f"{'by chance':<14}{result.chance:.1f} (a search finds more, even in unrelated graphs)")
    sure = sum(chance >= SURE for chance in result.confidence.values())
    print(
        f"{'confidence':<14}{sure} matches at {SURE:.0%} or more; "
        f"{len(result.interchangeable)} that the edges cannot decide"
    )
    if not result.converged:
        notes.print("No second search found this mapping, so a better one may well exist.")
    print(f"Wrote {table} and {picture}")
