"""Run another library's file reader in a process of its own, with limits on time and memory.

On a damaged file such a reader may loop for ever, allocate gigabytes, crash, print or exit. In a
child process none of that reaches the caller. The result comes back as JSON and `.npy` arrays.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, TypeVar

import numpy as np

from dss_tf.errors import DssError, InputError

MAX_BYTES = 4_000_000_000
# A reader gets a fixed allowance, and more for each byte of the file.
SECONDS, SECONDS_A_BYTE = 1.5, 1e-6
MEMORY, MEMORY_A_BYTE = 500_000_000, 100
PATIENCE = 20  # Seconds on the clock for each second of work: a busy machine is no bad file.
ARRAY = "\0array"
CHILD = (
    "import json, sys; job = json.load(sys.stdin); sys.path[:] = job.pop('imports'); "
    "from dss_tf._support.files.foreign import _serve; _serve(**job)"
)
Result = TypeVar("Result")


def read_isolated(
    reader: Callable[..., Result],
    path: Path,
    kind: str,
    *arguments: object,
    size: int | None = None,
    memory: int | None = None,
) -> Result:
    """What `reader(path, *arguments)` returns, or an `InputError` that names the file.

    Parameters:
        reader: a function at the top of a module. It takes and returns what JSON holds, and may
            return NumPy arrays too. A tuple comes back as a list.
            Importing its module is not charged to it.
        kind: completes "cannot be read as", such as "a mesh".
        size: the bytes that set the allowances, if not the file's own: its unpacked size, say.
        memory: the bytes that it may allocate, in place of the allowance. Linux enforces it.
    """
    _require_file(path)
    size = path.stat().st_size if size is None else size
    seconds = SECONDS + SECONDS_A_BYTE * size
    job = dict(
        imports=list(map(str, sys.path)),
        reader=f"{reader.__module__}:{reader.__qualname__}",
        arguments=[str(path), *arguments],
        kind=kind,
        seconds=seconds,
        memory=memory or MEMORY + MEMORY_A_BYTE * size,
    )
    with tempfile.TemporaryFile(buffering=0) as answer:
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-X", "utf8", "-c", CHILD],
                input=json.dumps(job).encode(),
                stdout=answer,
                stderr=subprocess.PIPE,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
                timeout=PATIENCE * (seconds + 2),
            )
        except subprocess.TimeoutExpired:
            child = None
        if child and child.returncode == 1:
            cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise DssError(f"The reader of {path} could not run: {cause}")
        if not child or child.returncode:
            raise InputError(
                f"{path} cannot be read as {kind}: its reader crashed or did not finish. "
                "The file is probably cut short or damaged."
            )
        answer.seek(0)
        outcome = _load(answer)
    if "refusal" in outcome:
        raise InputError(outcome["refusal"])
    return outcome["value"]


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises about a bad file into one message."""
    _require_file(path)
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(
            f"{path} cannot be read as {kind}: it declares or unpacks to more data than the "
            "memory limit for a file of its size allows."
        ) from error
    except (Exception, SystemExit) as error:  # The parsers raise any kind, and some exit.
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{path} cannot be read as {kind}: {cause}") from error


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size:,} bytes, and the limit is {MAX_BYTES:,}.")


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is missing, or not a file.")
    check_size(path, path.stat().st_size)


def _serve(reader: str, arguments: list[str], kind: str, seconds: float, memory: int) -> None:
    """The child's side."""
    with open(os.dup(1), "wb", buffering=0) as answer:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        function, path = resolve_name(reader), Path(arguments[0])
        os.dup2(1, 2)  # Only now, so that the caller hears of a failed import.
        _limit(seconds, memory)
        try:
            with reading(path, kind):
                _dump({"value": function(path, *arguments[1:])}, answer)
        except InputError as error:
            answer.seek(0)
            _dump({"refusal": str(error)}, answer)
    os._exit(0)  # Tidying up the interpreter would take a tenth of the time.


def _limit(seconds: float, memory: int) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # It ends the process, even in C code.
    if sys.platform == "linux":
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[0])
        memory = min(memory, os.sysconf("SC_PHYS_PAGES") * resource.getpagesize())
        wanted = pages * resource.getpagesize() + memory
        given = [x for x in resource.getrlimit(resource.RLIMIT_AS) if x != resource.RLIM_INFINITY]
        resource.setrlimit(resource.RLIMIT_AS, (min([wanted, *given]),) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _dump(value: object, file: IO[bytes]) -> None:
    """The JSON text as an array of bytes, and then the arrays in the order that it names them."""
    arrays: list[np.ndarray] = []

    def set_aside(item: object) -> object:
        if isinstance(item, np.generic) or (isinstance(item, np.ndarray) and item.dtype.hasobject):
            return item.tolist()
        if not isinstance(item, np.ndarray):
            raise TypeError(f"it holds an unsupported value: {type(item).__name__}")
        arrays.append(item)
        return {ARRAY: None}

    text = json.dumps(value, default=set_aside).encode()
    for array in (np.frombuffer(text, np.uint8), *arrays):
        np.save(file, array, allow_pickle=False)


def _load(file: IO[bytes]) -> Any:
    def restore(item: dict[str, object]) -> object:
        return np.load(file) if item == {ARRAY: None} else item

    return json.loads(np.load(file).tobytes(), object_hook=restore)
