"""Write a file or a folder whole, or not at all, and replace only what we wrote."""

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dss_tf._support.files.ownership import files_in, is_content, own_files, sign
from dss_tf.errors import InputError

CHECKPOINT = "checkpoint.npz"  # Beside a resumable draft, which outlives a failure once it has one.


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
        _require_access(path, path.parent)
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
    _require_access(folder, folder)
    if not folder.exists() or not any(is_content(path.name) for path in folder.iterdir()):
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


def _require_access(output: Path, folder: Path) -> None:
    """Only writing a byte finds every cause: a permission, a read-only mount, a full disk."""
    nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}.") from error


def _existing(inputs: Iterable[object]) -> list[Path]:
    return [Path(x) for x in inputs if isinstance(x, str | os.PathLike) and os.path.exists(x)]


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a draft's path, of the same name as `path`, and move it there on success."""
    with _scratch(path, _fresh_scratch(path)) as scratch:
        yield (draft := scratch / "new" / path.name)
        try:
            draft.replace(path)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EXDEV):
                raise
            shutil.copyfile(draft, path)  # A file that is itself mounted can only be rewritten.


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def atomic_folder(folder: Path, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yield an empty draft folder. On success, its files take the place of ours in `folder`."""
    require_free(folder, overwrite, marker)
    with _scratch(folder, _fresh_scratch(_draft_places(folder)[0])) as scratch:
        yield scratch / "new"
        _publish(folder, scratch, overwrite, marker)


@contextmanager
def resumable_folder(
    folder: Path, overwrite: bool, marker: str, resume: bool
) -> Iterator[tuple[Path, Path]]:
    """Like `atomic_folder`. Also yields a place for the `CHECKPOINT` and other working files.

    With `resume`, both are as the last writer left them.
    """
    require_free(folder, overwrite, marker)
    places = [path.with_name(f".{path.name}.draft") for path in _draft_places(folder)]
    with _scratch(folder, next(filter(Path.exists, places), places[0])) as scratch:
        is_unfinished = (scratch / "work" / CHECKPOINT).exists()
        if is_unfinished and not (resume or overwrite):
            raise InputError(
                f"An unfinished result for {folder} is in {scratch}. "
                "Pass --resume to go on with it, or --overwrite to start again."
            )
        for name in ("old",) if is_unfinished and resume else ("work", "new", "old"):
            shutil.rmtree(scratch / name)
            (scratch / name).mkdir()
        yield scratch / "new", scratch / "work"
        _publish(folder, scratch, overwrite, marker)
        (scratch / "work" / CHECKPOINT).unlink(missing_ok=True)


def _draft_places(folder: Path) -> list[Path]:
    """What a folder's draft may lie beside, the best first.

    One that exists may be a mount point, which no file can be moved into from outside.
    """
    target = folder.resolve()
    return [target / "dss", target] if target.exists() else [target]


def _publish(folder: Path, scratch: Path, overwrite: bool, marker: str) -> None:
    sign(scratch / "new", marker)
    require_free(folder, overwrite, marker)  # Files may have appeared in the meantime.
    if folder.exists():
        _exchange(folder.resolve(), scratch / "new", scratch / "old", marker)
    else:
        (scratch / "new").rename(folder.resolve())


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


def _fresh_scratch(path: Path) -> Path:
    """A new hidden folder beside `path`. Those whose writers have died are removed."""
    prefix = f".{path.name[:50]}.draft-"
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in list(path.parent.glob(f"{glob.escape(prefix)}*/old")):
        with suppress(OSError):  # Such as the Timeout that a living writer causes.
            with FileLock(old.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(old.parent)
    return Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))


@contextmanager
def _scratch(output: Path, scratch: Path) -> Iterator[Path]:
    """Holds new, old and working files, and is locked for as long as its writer lives."""
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        (lock := FileLock(scratch / "lock")).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is writing {output}.") from None
    try:
        for name in ("work", "new", "old"):
            (scratch / name).mkdir(exist_ok=True)
        yield scratch
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            error.filename = str(output)  # A failed write names no path, or the draft's.
        raise
    finally:
        lock.release()
        if not (scratch / "work" / CHECKPOINT).exists():
            shutil.rmtree(scratch, ignore_errors=True)
