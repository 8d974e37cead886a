"""How kernels are compiled, and how they are given their state."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

import numba
import numpy as np
from numba.experimental import structref
from numba.extending import overload

from pipeline.engines.fused import cache

Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")
Array = np.ndarray
f32 = np.float32
_njit: Any = partial(numba.njit, error_model="numpy")


def kernel(function: Function, parallel: bool = False) -> Function:
    """Compiles and caches a function. It has no fastmath, so NaN stays visible and cached code gives the same bits."""
    config: Any = numba.config
    theirs, config.CACHE_DIR = config.CACHE_DIR, str(cache.folder())  # the user's own kernels keep their place
    try:
        return cast(Function, _njit(cache=True, no_cfunc_wrapper=True, parallel=parallel)(function))
    finally:
        config.CACHE_DIR = theirs


def subroutine(function: Function) -> Function:
    """Compiles a function that only kernels call. That is quicker, since it needs no entry point from Python."""
    return cast(Function, _njit(no_cfunc_wrapper=True, no_cpython_wrapper=True)(function))


def inlined(function: Function) -> Function:
    """Inlines a subroutine that has one caller, since Numba optimises its code again for each level of calls."""
    return cast(Function, _njit(inline="always")(function))


class _SingleDispatch(Protocol):
    def __call__(self, *arguments: Any) -> Any: ...

    def register(self, kind: type) -> Callable[[Function], Function]: ...


def singledispatch(function: Callable[..., Any]) -> _SingleDispatch:
    """Makes a subroutine with a version for each registered class of its first argument. Only those used compile."""
    versions: dict[type, Callable[..., Any]] = {}

    def version_for(*types: Any) -> Callable[..., Any]:
        return versions.get(types[0].instance_class, function)

    overload(function, jit_options={"error_model": "numpy"}, strict=False)(version_for)
    vars(function)["register"] = lambda kind: partial(versions.setdefault, kind)
    return cast(_SingleDispatch, function)


class Handle(structref.StructRefProxy, Generic[T]):
    """A value that Numba has converted once. Converting a tuple of arrays at each call takes as long as an env step."""

    value: T


@structref.register
class _HandleType(numba.types.StructRef):
    pass


structref.define_proxy(Handle, _HandleType, ["value"])


@kernel
def handle(value: T) -> Handle[T]:
    return Handle(value)
