"""The kinds of compiled function, and a disk cache that never serves stale code."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from numba import njit
from numba.core.dispatcher import Dispatcher

IMPORT = re.compile(r"^ *from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
NO_WRAPPERS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., object]) -> Dispatcher:
    """An entry point: cached on disk, and free to run beside other threads."""
    compiled = njit(cache=True, nogil=True, error_model="numpy")(function)
    if hasattr(compiled, "_cache"):  # NUMBA_DISABLE_JIT leaves the plain function.
        # Numba's own stamp is of the kernel's file alone, and misses a change to what it calls.
        # The version is compared first, before stale signatures could name a class that has gone.
        index = compiled._cache._cache_file
        index._source_stamp = _checksum(function.__module__)
        index._version = f"{index._version} {index._source_stamp}"
    return compiled


def inline(function: Callable[..., object]) -> Dispatcher:
    """A part of a kernel. It cannot allocate, and so pays for no reference counts."""
    return njit(forceinline=True, error_model="numpy", **NO_WRAPPERS)(function)


def routine(function: Callable[..., object]) -> Dispatcher:
    """Like `inline`, but called, so that the caller keeps its arrays alive for any views."""
    return njit(error_model="numpy", **NO_WRAPPERS)(function)


@cache
def _checksum(module: str) -> str:
    """Of a module's source, and of all that it imports from this package or from its own."""
    roots = {name: _folder_above(name) for name in ("dss_tf", module.partition(".")[0])}
    waiting, sources = [Path(str(sys.modules[module].__file__))], dict[Path, str]()
    while waiting:
        if (file := waiting.pop()) in sources:
            continue
        sources[file], imported = _read(file)
        for parts in imported:
            if parts[0] in roots:
                place = roots[parts[0]].joinpath(*parts)
                waiting += filter(Path.is_file, [place.with_suffix(".py"), place / "__init__.py"])
    return hashlib.sha256("".join(sorted(sources.values())).encode()).hexdigest()


def _folder_above(package: str) -> Path:
    file = Path(str(sys.modules[package].__file__))
    return file.parents[1] if file.name == "__init__.py" else file.parent


@cache
def _read(file: Path) -> tuple[str, list[list[str]]]:
    """A file's text, and every dotted path that its `from` statements may name as a module."""
    text, paths = file.read_text(encoding="utf-8"), []
    for module, names in IMPORT.findall(text):
        parts = module.split(".")
        paths += [parts, *([*parts, name] for name in re.findall(r"\w+", names))]
    return text, paths
