"""Types for annotating kernels, and the intrinsics behind them. Numba itself reads none."""

from collections.abc import Callable
from typing import Protocol

from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba.core.base import BaseContext as Context
from numba.core.typing import Context as Typing
from numba.core.typing import Signature

__all__ = ["Builder", "Context", "Signature", "Typing", "Value"]  # Numba's and LLVM's own.

Emit = Callable[..., Value | None]  # Given a builder and operands, it writes instructions.
Lowering = tuple[Signature, Emit]  # What an intrinsic returns.


class Lanes(Protocol):
    """A vector in registers. Arithmetic goes lane by lane, and a number stands for all lanes."""

    def __add__(self, other: "Lanes | float", /) -> "Lanes": ...
    def __sub__(self, other: "Lanes | float", /) -> "Lanes": ...
    def __mul__(self, other: "Lanes | float", /) -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float", /) -> "Lanes": ...
    def __radd__(self, other: float, /) -> "Lanes": ...
    def __rsub__(self, other: float, /) -> "Lanes": ...
    def __rmul__(self, other: float, /) -> "Lanes": ...
    def __rtruediv__(self, other: float, /) -> "Lanes": ...


class View:
    """A float32 matrix inside a kernel, as `view` makes it."""
