"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from pipeline.algos.fused import cache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """No fastmath: strict arithmetic keeps NaN visible, and gives the same bits from the cache as fresh."""
    config: Any = numba.config
    theirs, config.CACHE_DIR = config.CACHE_DIR, str(cache.folder())  # the user's own kernels keep their place
    try:
        return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
    finally:
        config.CACHE_DIR = theirs
