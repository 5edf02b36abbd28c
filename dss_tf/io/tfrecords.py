"""A split as `<split>.tfrecords`: one Example a sample, with A, B and U as flat float lists."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from dss_tf.errors import InputError
from dss_tf.io.padding import Arrays

HEADER_BYTES, FOOTER_BYTES = 12, 4  # A record's length and two checksums.


class TfRecordSplit:
    """Checks and indexes the file in one pass, then reads any record by its offset.

    A record does not store its arrays' shapes: `layouts` lists the candidate column counts.
    """

    def __init__(self, path: Path, layouts: Sequence[dict[str, int]]) -> None:
        self.path = path
        self.description = str(path)
        self.lengths = _record_lengths(path)
        self.count = len(self.lengths)
        if self.count == 0:
            raise InputError(f"{path} holds no records.")
        spans = self.lengths + HEADER_BYTES + FOOTER_BYTES
        self.starts = np.cumsum(spans) - spans + HEADER_BYTES
        first = self._flat_arrays(0)
        fitting = [layout for layout in layouts if _fits(first, layout)]
        if len(fitting) != 1:
            sizes = {name: len(values) for name, values in first.items()}
            raise InputError(
                f"{path}: the first record's lengths {sizes} do not tell which problem it holds. "
                "Name the problem in a manifest.json beside it."
            )
        self.columns = {name: count for name, count in fitting[0].items() if name in first}

    def read(self, indices: np.ndarray, names: Sequence[str]) -> Arrays:
        records = [self._flat_arrays(index) for index in indices]
        for index, record in zip(indices, records, strict=True):
            if record.keys() != self.columns.keys() or not _fits(record, self.columns):
                raise InputError(f"{self.path}: record {index} has other shapes than the first.")
        return {name: self._stacked([record[name] for record in records], name) for name in names}

    def _stacked(self, flat: list[np.ndarray], name: str) -> np.ndarray:
        stacked = np.zeros((len(flat), max(map(len, flat))))
        for row, values in zip(stacked, flat, strict=True):
            row[: len(values)] = values
        return stacked.reshape(len(flat), -1, self.columns[name])

    def _flat_arrays(self, index: int) -> Arrays:
        with open(self.path, "rb") as file:
            file.seek(self.starts[index])
            record = file.read(self.lengths[index])
        try:
            parsed = tf.io.parse_single_example(
                record, dict.fromkeys("ABU", tf.io.VarLenFeature(tf.float32))
            )
        except tf.errors.OpError as error:
            raise InputError(
                f"{self.path}: record {index} is not an Example with float lists A, B and U."
            ) from error
        arrays = {name: sparse.values.numpy() for name, sparse in parsed.items()}
        return {name: values for name, values in arrays.items() if name != "U" or len(values)}


def _record_lengths(path: Path) -> np.ndarray:
    lengths: list[int] = []
    try:
        for length in tf.data.TFRecordDataset(str(path)).map(tf.strings.length):
            lengths.append(int(length))
    except tf.errors.DataLossError as error:
        raise InputError(f"{path}: record {len(lengths)} is corrupt or truncated.") from error
    return np.array(lengths, dtype=np.int64)


def _fits(flat: Arrays, columns: dict[str, int]) -> bool:
    if not len(flat["B"]) or any(len(values) % columns[name] for name, values in flat.items()):
        return False
    nodes = len(flat["B"]) // columns["B"]
    ends = flat["A"].reshape(-1, columns["A"])[:, :2]
    states_match = "U" not in flat or len(flat["U"]) == nodes * columns["U"]
    return states_match and bool(((ends == np.floor(ends)) & (ends >= 0) & (ends < nodes)).all())


def write_records(path: Path, chunks: Iterable[Arrays]) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for chunk in chunks:
            for sample in range(len(chunk["B"])):
                example = tf.train.Example()
                for name, array in chunk.items():
                    example.features.feature[name].float_list.value.extend(array[sample].ravel())
                writer.write(example.SerializeToString())
