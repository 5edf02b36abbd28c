"""Keep BLAS from competing with our own threads."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # Finding them takes longer than a small study.


def one_blas_thread() -> AbstractContextManager[object]:
    """Its idle threads would otherwise spin on the other cores."""
    return _libraries().limit(limits=1, user_api="blas")
