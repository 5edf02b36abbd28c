"""Write a file or a folder whole, or not at all, and replace only what we wrote."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from dss_tf._support.files.ownership import files_in, own_files, sign
from dss_tf.errors import InputError


def require_writable(
    outputs: Iterable[Path | None], overwrite: bool, inputs: Iterable[object] = ()
) -> None:
    """Refuse files that must not be written. `inputs` that are not paths are ignored."""
    paths, sources = [path for path in outputs if path], _existing(inputs)
    for path in paths:
        if path.exists() and any(map(path.samefile, sources)):
            raise InputError(f"{path} is an input, and is never replaced. Choose another name.")
        if path.is_dir() or any(parent.is_file() for parent in path.parents):
            raise InputError(f"{path} cannot be a file: it is a folder, or lies under a file.")
        if sum(path.resolve() == other.resolve() for other in paths) > 1:
            raise InputError(f"{path} is named for two results. Choose another name for one.")
    existing = next(filter(Path.exists, paths), None)
    if existing and not overwrite:
        raise InputError(f"{existing} exists. Choose another name, or pass --overwrite.")


def require_free(folder: Path, overwrite: bool, marker: str, inputs: Iterable[object] = ()) -> None:
    """Refuse a folder with files in it.

    Even when asked, replace only a folder that we wrote, known by what its `marker` file says,
    and never one that holds any of `inputs`.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but a folder is needed.")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if not own_files(folder, marker):
        is_marked = (folder / marker).exists()
        cause = f"dss-tf did not write its {marker}" if is_marked else f"it has no {marker}"
        raise InputError(
            f"{folder} is not empty, and is never overwritten because {cause}. "
            "Choose another folder."
        )
    for path in _existing(inputs):
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{path} is an input, so {folder} is never overwritten. Choose another folder."
            )
    if not overwrite:
        raise InputError(f"{folder} is not empty. Choose another folder, or pass --overwrite.")


def _existing(inputs: Iterable[object]) -> list[Path]:
    return [Path(x) for x in inputs if isinstance(x, str | os.PathLike) and os.path.exists(x)]


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a draft's path, of the same name as `path`, and move it there on success."""
    with _scratch_beside(path) as (new, _):
        yield new / path.name
        (new / path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def atomic_folder(folder: Path, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yield an empty draft folder. On success, its files take the place of ours in `folder`."""
    require_free(folder, overwrite, marker)
    target = folder.resolve()
    with _scratch_beside(target) as (new, old):
        yield new
        sign(new, marker)
        require_free(folder, overwrite, marker)  # Files may have appeared in the meantime.
        if target.exists():
            _exchange(target, new, old, marker)
        else:
            new.rename(target)


def _exchange(folder: Path, new: Path, old: Path, marker: str) -> None:
    """The user's files never move, and ours go back if anything fails."""
    leaving, arriving = own_files(folder, marker), files_in(new)
    for name in arriving:
        if name not in leaving and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not a file that dss-tf wrote, and a new one needs its name. "
                "Move it, or choose another folder."
            )
    # The marker leaves last and arrives first, so that even a kill cannot mix two results.
    moves = [(folder / x, old / x) for x in sorted(leaving, key=lambda name: name == marker)]
    moves += [(new / x, folder / x) for x in sorted(arriving, key=lambda name: name != marker)]
    started = []
    for path in filter(Path.is_dir, new.iterdir()):  # A SavedModel has an empty one.
        (folder / path.name).mkdir(exist_ok=True)
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if os.path.lexists(target):
                target.rename(source)
        raise


@contextmanager
def _scratch_beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """Hidden folders for new and old files. They are locked for as long as their writer lives."""
    prefix = f".{path.name[:50]}.draft-"
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in list(path.parent.glob(f"{glob.escape(prefix)}*/old")):
        with suppress(OSError):  # Such as the Timeout that a living writer causes.
            with FileLock(old.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(old.parent)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))
    try:
        with FileLock(scratch / "lock"):
            (scratch / "old").mkdir()
            (scratch / "new").mkdir()
            yield scratch / "new", scratch / "old"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
