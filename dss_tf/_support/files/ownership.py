"""Which files of a folder this package wrote. A folder's kind is known by its marker file."""

import json
import re
from pathlib import Path
from typing import Any

MANIFEST, STUDY, PLAN, SAVED_MODEL = "manifest.json", "study.json", "run.json", "saved_model.pb"
WRITTEN = "dss_tf_files"  # The key under which a dataset or a study lists its files.

RUN_FILES = {"checkpoint.npz", "history.csv", "model.keras"}
EXPORT_FILES = {
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
}
EXPORT_INPUTS = (b"senders", b"adjacency", b"hint", b"power")
# A marker written by release 0.1.0 lists no files, and is known by these keys.
KEYS = {
    MANIFEST: {"format_version", "problem", "counts"},
    STUDY: {"format_version", "grid", "base_mva", "tolerance_pu", "finished_by"},
    PLAN: {"format_version", "model", "config", "recipe"},
}
FIRST_STUDY_TABLES = (
    *("summary", "violations", "vm_pu", "va_degree", "loading_percent"),
    *("p_from_mw", "q_from_mvar", "p_to_mw", "q_to_mvar", "slack_p_mw", "slack_q_mvar"),
)


def is_content(name: str) -> bool:
    """A folder counts as empty with our drafts in it, or what a newly mounted disk has."""
    return not re.fullmatch(r"lost\+found|\..+\.draft(-\w+)?", name.partition("/")[0])


def files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if not path.is_dir())
    return sorted(filter(is_content, (path.relative_to(folder).as_posix() for path in paths)))


def sign(draft: Path, marker: str) -> None:
    """List the files of a finished dataset or study in its marker."""
    if marker in (MANIFEST, STUDY) and (document := _document(draft / marker)) is not None:
        text = json.dumps(document | {WRITTEN: files_in(draft)}, indent=2)
        (draft / marker).write_text(text + "\n", encoding="utf-8")


def own_files(folder: Path, marker: str) -> set[str]:
    """The files that we wrote there: none if the marker is missing, or someone else's."""
    names = _claimed(folder, marker) if (folder / marker).is_file() else set()
    return {name for name in names if _is_file_inside(folder, name)}


def _claimed(folder: Path, marker: str) -> set[str]:
    if marker == SAVED_MODEL:
        graph = (folder / marker).read_bytes()
        has_our_input = any(b"serving_default_" + name in graph for name in EXPORT_INPUTS)
        is_ours = has_our_input and re.search(b"_inference_(serve|unchecked)_", graph)
        return {marker, *EXPORT_FILES} if is_ours else set()
    if marker not in KEYS:  # The caller's own kind of folder, for which the caller vouches.
        return set(files_in(folder))
    document = _document(folder / marker) or {}
    try:
        if WRITTEN in document:
            return {marker, *map(str, document[WRITTEN])}
        if not KEYS[marker] <= document.keys():
            return set()
        if marker == MANIFEST:
            return {marker, *_first_dataset_files(document)}
    except (TypeError, KeyError):
        return set()
    if marker == STUDY:
        return {marker, "overview.png", *(f"{table}.csv" for table in FIRST_STUDY_TABLES)}
    return {marker, *RUN_FILES}


def _first_dataset_files(manifest: dict[str, Any]) -> list[str]:
    splits = manifest["counts"]
    if manifest["problem"] == "alignment":
        return [f"{split}.npz" for split in splits]
    arrays = ("A", "B", "U", *manifest["extras"])
    names = [f"{array}_{split}.npy" for array in arrays for split in splits]
    names += [f"{split}.tfrecords" for split in splits]
    return [*names, "grid.npz"] if manifest["problem"] == "power_flow" else names


def _document(path: Path) -> dict[str, Any] | None:
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _is_file_inside(folder: Path, name: str) -> bool:
    """A name that leaves the folder, or passes through a link, is not one of ours."""
    path = folder.resolve() / name
    return path.is_file() and not Path(name).is_absolute() and path.parent.resolve() == path.parent
