"""Splits a float32 product's rows among threads, in a way that changes no bit of it.

BLAS sums an entry in an order that depends on its place in a panel of rows, so its own threads give other bits than one
thread does. A split between two panels keeps them. The order follows from the shapes alone, so each split is first
tried on random numbers, and a product that has no exact split stays whole.
"""

from functools import cache, partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from llvmlite.binding import add_symbol
from numba.extending import get_cython_function_address

from pipeline.engines.fused.jit import Array, f32, kernel

_PANELS = (12, 48, 64)  # rows; each is a multiple of the panel of some of OpenBLAS's kernels
_FEWEST_ROWS = 32  # for each thread
Shape = tuple[int, ...]

add_symbol("pipeline_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))  # as `np.dot` calls it
_sgemm: Any = numba.types.ExternalFunction("pipeline_sgemm", numba.void(*[numba.intp] * 13))


def multiply(
    left: Array, transposes_left: bool, right: Array, transposes_right: bool, product: Array, threads: int
) -> None:
    _run(_exact_calls(left.shape, transposes_left, right.shape, transposes_right, threads), left, right, product)


@cache
def _exact_calls(left: Shape, transposes_left: bool, right: Shape, transposes_right: bool, threads: int) -> Array:
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(1)  # Numba shares its OpenMP, and sets that to all the machine's cores as it starts
    (rows, depth), columns = left[:: -1 if transposes_left else 1], right[0 if transposes_right else 1]

    def calls(bounds: list[int]) -> Array:
        """Returns a row for each part: sgemm's numbers, and two offsets. BLAS computes the transposed product."""
        flags, one = [ord("NT"[transposes_right]), ord("NT"[transposes_left])], f32(1).view(np.int32)
        rest, stride = [depth, one, right[1], left[1], 0, columns], 1 if transposes_left else depth
        table = [[*flags, columns, end - at, *rest, at * stride, at * columns] for at, end in pairwise(bounds)]
        return np.array(table, np.int32)

    def result(table: Array) -> Array:
        _run(table, operands[0], operands[1], product := np.empty((rows, columns), f32))
        return product

    operands = [np.random.default_rng(seed).standard_normal(shape, f32) for seed, shape in enumerate((left, right))]
    whole, parts = calls([0, rows]), max(1, min(threads, rows // _FEWEST_ROWS))
    inner = ({panel * round(rows * part / parts / panel) for part in range(1, parts)} for panel in _PANELS)
    splits, expected = (calls(sorted({0, rows} | {at for at in own if at < rows})) for own in inner), result(whole)
    return next((split for split in splits if np.array_equal(result(split), expected)), whole)


@partial(kernel, parallel=True)
def _run(calls: Array, left: Array, right: Array, product: Array) -> None:
    for part in numba.prange(len(calls)):
        at, a = np.intp(calls.ctypes.data) + np.intp(part) * calls.strides[0], np.intp(right.ctypes.data)
        b, c = np.intp(left.ctypes.data) + 4 * calls[part, 10], np.intp(product.ctypes.data) + 4 * calls[part, 11]
        _sgemm(at, at + 4, at + 8, at + 12, at + 16, at + 20, a, at + 24, b, at + 28, at + 32, c, at + 36)
