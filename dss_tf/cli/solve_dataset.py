"""`dss solve-dataset`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dss_tf.cli.own_problem import ProblemFlag, import_problem
from dss_tf.errors import DssError, InputError
from dss_tf.startup import start_keras
from dss_tf.status import Status

FIELDS = ("value", "status", "residual", "iterations", "sizes")


def solve_dataset(
    data: Annotated[Path, Argument(help="A dataset folder.")],
    problem: ProblemFlag = None,
    model: Annotated[
        str | None, Option(help="A shipped name, a .keras file or a run, to start from.")
    ] = None,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    tol: Annotated[float, Option(help="The tolerance on each state's relative error.")] = 1e-8,
    out: Annotated[Path | None, Option(help="A .npz file for the states and statuses.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that file.")] = False,
) -> None:
    """Solve each graph of a dataset to a tolerance, for your own problem or a built-in one."""
    import numpy as np

    from dss_tf._support.files.atomic import atomic_file, require_writable

    if out and out.suffix != ".npz":
        raise InputError(f"--out must name a .npz file, not {out}.")
    require_writable([out], overwrite, inputs=[data, model])
    start_keras()
    import dss_tf

    dataset = dss_tf.read_dataset(data, split, problem=import_problem(problem))
    network, parts = dss_tf.load(model) if model else None, []
    for chunk in dataset.chunks():
        found = dss_tf.solve(dataset.problem, chunk.graph, network, tol)
        status = found.status.astype(str)
        parts.append([found.value, status, found.residual, found.iterations, chunk.graph.sizes])
    arrays = dict(zip(FIELDS, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    print(f"{len(dataset)} {split} instances of {dataset.problem}")
    for status, count in Counter(arrays["status"]).most_common():
        print(f"{status:<16}{count}")
    print(f"{'iterations':<16}{arrays['iterations'].mean():.1f} on average")
    if out:
        with atomic_file(out) as draft:
            np.savez(draft, **arrays)  # type: ignore[arg-type]  # None is named allow_pickle.
        print(f"Wrote {out}")
    if len(failed := np.flatnonzero(arrays["status"] != Status.CONVERGED)):
        raise DssError(f"Not solved: {len(failed)} instances, the first being number {failed[0]}.")
