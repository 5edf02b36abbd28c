"""Compile-time constants that travel as an argument."""

import zlib
from typing import Any

from numba import typeof, types
from numba.core.pythonapi import _UnboxContext
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from dss_tf._support.simd.kinds import Builder, Context, Value


class Constants:
    """Named integers, or records of them, in a Numba type: a kernel compiles once for each set."""

    def __init__(self, **values: "int | Constants | None") -> None:
        self.__dict__.update(values)
        self._numba_type_ = ConstantsType(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


class ConstantsType(types.Dummy):
    def __init__(self, values: dict[str, int | Constants | None]) -> None:
        self.values = {
            name: typeof(x) if x is None or isinstance(x, Constants) else types.literal(int(x))
            for name, x in values.items()
        }
        super().__init__(f"Constants_{zlib.crc32(str(self.key).encode())}")

    @property
    def key(self) -> tuple[tuple[str, types.Type], ...]:
        return tuple(self.values.items())


register_model(ConstantsType)(models.OpaqueModel)


@unbox(ConstantsType)
def _unbox(kind: ConstantsType, value: Value, compiler: _UnboxContext) -> NativeValue:
    return NativeValue(compiler.context.get_dummy_value())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ConstantsType

    def generic_resolve(self, kind: ConstantsType, name: str) -> types.Type | None:
        return kind.values.get(name)


@lower_getattr_generic(ConstantsType)
def _lower_attribute(
    context: Context, builder: Builder, kind: ConstantsType, value: Value, name: str
) -> Value:
    if isinstance(found := kind.values[name], types.Literal):
        return context.get_constant(types.intp, found.literal_value)
    return context.get_dummy_value()
