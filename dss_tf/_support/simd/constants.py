"""Compile-time constants that travel as an argument."""

from numba import types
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
    """Named integers held in a Numba type: a kernel compiles once for each set of values."""

    def __init__(self, **values: int) -> None:
        self.__dict__.update(values)
        self._numba_type_ = ConstantsType(values)

    def __getattr__(self, name: str) -> int:
        raise AttributeError(name)


class ConstantsType(types.Dummy):
    def __init__(self, values: dict[str, int]) -> None:
        self.values = {name: int(value) for name, value in values.items()}
        super().__init__("Constants_" + "_".join(map(str, self.values.values())))

    @property
    def key(self) -> tuple[tuple[str, int], ...]:
        return tuple(self.values.items())


register_model(ConstantsType)(models.OpaqueModel)


@unbox(ConstantsType)
def _unbox(kind: ConstantsType, value: Value, compiler: _UnboxContext) -> NativeValue:
    return NativeValue(compiler.context.get_dummy_value())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ConstantsType

    def generic_resolve(self, kind: ConstantsType, name: str) -> types.Literal | None:
        return types.literal(kind.values[name]) if name in kind.values else None


@lower_getattr_generic(ConstantsType)
def _lower_attribute(
    context: Context, builder: Builder, kind: ConstantsType, value: Value, name: str
) -> Value:
    return context.get_constant(types.intp, kind.values[name])
