"""Vector instructions for Numba, as LLVM vector types that lower on any processor.

Nothing here checks a bound. Sizes and strides are compile-time constants, so that addresses
are plain offsets and short loops unroll.
"""

# ruff: noqa: F401
from dss_tf._support.simd.compiled import inline, kernel, routine
from dss_tf._support.simd.constants import Constants
from dss_tf._support.simd.kinds import Lanes, View
from dss_tf._support.simd.lane_math import larger, tanh
from dss_tf._support.simd.product import multiply
from dss_tf._support.simd.vectors import LANES, full, if_above, whole_vectors
from dss_tf._support.simd.views import (
    aligned_empty,
    aligned_zeros,
    at,
    copy_matrix,
    entry,
    load,
    repeated,
    store,
    transposed,
    view,
)
