"""Folders of graph pairs with known matchings: a manifest, and one `.npz` file a split."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf._support.files.archives import require_intact
from dss_tf._support.files.atomic import atomic_folder
from dss_tf._support.files.documents import write_json
from dss_tf.errors import InputError
from dss_tf.io.datasets import FORMAT_VERSION, MANIFEST, SPLITS, problem_of
from dss_tf.matching.random_pairs import MAX_NODES, GraphPair

PROBLEM = "alignment"
ARRAYS = ("sizes", "truth", "edge_counts", "edges")


class PairSplit:
    """One split, in memory.

    `sizes` is `[P]`, and `truth` holds the P matchings in turn. `edge_counts` is `[P, 2]`, and
    `edges`, `[E, 2]`, holds those of each pair's first graph and then of its second.
    """

    def __init__(self, folder: Path, split: str) -> None:
        if split not in SPLITS:
            raise InputError(f"Unknown split {split!r}: the splits are {', '.join(SPLITS)}.")
        if problem_of(folder) != PROBLEM:
            raise InputError(f"{folder} holds no graph pairs: see python -m data_gen.alignment.")
        path = folder / f"{split}.npz"
        if not path.exists():
            raise InputError(f"{path} is missing.")
        require_intact(path)
        try:
            with np.load(path) as stored:
                self.sizes, truth, counts, edges = (stored[name] for name in ARRAYS)
            _check(self.sizes, truth, counts, edges)
        except (EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        self._truth = np.split(truth, np.cumsum(self.sizes)[:-1])
        self._edges = np.split(edges, np.cumsum(counts)[:-1])

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> GraphPair:
        matrices = np.zeros((2, self.sizes[index], self.sizes[index]), bool)
        for side, matrix in enumerate(matrices):
            rows, columns = self._edges[2 * index + side].T
            matrix[rows, columns] = matrix[columns, rows] = True
        return GraphPair(matrices[0], matrices[1], self._truth[index].astype(np.int32))

    def __iter__(self) -> Iterator[GraphPair]:
        return (self[index] for index in range(len(self)))


def _check(sizes: np.ndarray, truth: np.ndarray, counts: np.ndarray, edges: np.ndarray) -> None:
    if any(array.dtype.kind not in "iu" for array in (sizes, truth, counts, edges)):
        raise ValueError("its arrays must hold integers.")
    if sizes.ndim != 1 or not len(sizes) or sizes.min() < 2 or sizes.max() > MAX_NODES:
        raise ValueError(f"it needs at least one pair, and sizes from 2 to {MAX_NODES:,}.")
    shapes = (truth.shape, counts.shape, edges.shape)
    if shapes != ((sizes.sum(),), (len(sizes), 2), (counts.sum(), 2)):
        raise ValueError("the lengths of its arrays disagree.")
    for nodes, repeats in ((truth[:, None], sizes), (edges, counts.sum(1).astype(int))):
        if np.any((nodes < 0) | (nodes >= np.repeat(sizes, repeats)[:, None])):
            raise ValueError("a node's number is outside its graph.")


def write_pairs(
    folder: Path,
    splits: Mapping[str, Iterable[GraphPair]],
    details: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a folder atomically. `details` joins the manifest."""
    with atomic_folder(folder, overwrite, MANIFEST) as draft:
        counts = {name: _write_split(draft / f"{name}.npz", splits[name]) for name in splits}
        manifest = {"format_version": FORMAT_VERSION, "problem": PROBLEM, "counts": counts}
        write_json(draft / MANIFEST, manifest | dict(details or {}))


def _write_split(path: Path, pairs: Iterable[GraphPair]) -> int:
    truths, edges = [], []
    for pair in pairs:
        truths.append(pair.truth.astype(np.int16))
        edges += [np.argwhere(np.triu(x)).astype(np.int16) for x in (pair.first, pair.second)]
    np.savez_compressed(
        path,
        sizes=np.array([len(truth) for truth in truths], np.int32),
        truth=np.concatenate(truths),
        edge_counts=np.reshape([len(ends) for ends in edges], (-1, 2)),
        edges=np.concatenate(edges),
    )
    return len(truths)
