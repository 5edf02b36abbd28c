"""Compile-time constants that travel as an argument, and the two kinds of compiled function."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point: cached on disk, and free to run beside other threads."""
    return njit(cache=True, nogil=True, error_model="numpy")(function)


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel. It cannot allocate, and so pays for no reference counts."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(forceinline=True, error_model="numpy", **options)(function)


class Constants:
    """Named integers held in a Numba type: a kernel compiles once for each set of values."""

    def __init__(self, **values: int) -> None:
        self.__dict__.update(values)
        self._numba_type_ = ConstantsType(values, _source_checksum())

    def __getattr__(self, name: str) -> int:
        raise AttributeError(name)


@cache
def _source_checksum() -> int:
    """Numba's cache notices a change to a kernel's own file only, not to what it calls."""
    package = Path(__file__).parents[1]
    files = sorted([*package.glob("simd/*.py"), *package.glob("kernels/*.py")])
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


class ConstantsType(types.Dummy):
    def __init__(self, values: dict[str, int], checksum: int) -> None:
        self.values = {name: int(value) for name, value in values.items()}
        super().__init__(f"Constants_{checksum}_" + "_".join(map(str, self.values.values())))


register_model(ConstantsType)(models.OpaqueModel)


@unbox(ConstantsType)
def _unbox(kind: Any, value: Any, compiler: Any) -> Any:
    return NativeValue(compiler.context.get_dummy_value())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ConstantsType

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return types.literal(kind.values[name]) if name in kind.values else None


@lower_getattr_generic(ConstantsType)
def _lower_attribute(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    return context.get_constant(types.intp, kind.values[name])
