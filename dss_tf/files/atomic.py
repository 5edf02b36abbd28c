"""Write a file or a folder whole, or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dss_tf.errors import InputError


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a draft's path, of the same name as `path`, and move it there on success."""
    with _scratch_beside(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def require_free(folder: Path, overwrite: bool, marker: str) -> None:
    """Refuse a folder with files in it.

    Even when asked, replace only a folder of the same kind, known by its `marker` file:
    a mistyped `--out . --overwrite` must not delete someone's work.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but a folder is needed.")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if not (folder / marker).is_file():
        raise InputError(
            f"{folder} is not empty, and is never overwritten because it has no {marker}. "
            "Choose another folder."
        )
    if not overwrite:
        raise InputError(f"{folder} is not empty. Choose another folder, or pass --overwrite.")


@contextmanager
def atomic_folder(folder: Path, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yield an empty draft folder, and move it to `folder` on success."""
    require_free(folder, overwrite, marker)
    target = folder.resolve()
    with _scratch_beside(target) as scratch:
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        require_free(folder, overwrite, marker)  # Files may have appeared in the meantime.
        if target.exists() and target == Path.cwd():
            _move_contents(target, scratch / "old")  # A shell would stay in the replaced folder.
            _move_contents(draft, target)
            return
        if target.exists():
            target.rename(scratch / "old")
        draft.rename(target)


def _move_contents(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for entry in list(source.iterdir()):
        entry.rename(target / entry.name)


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
