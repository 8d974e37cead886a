"""How this process computes large matrix products: in which precision, and on how many threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from torch import Tensor

NARROWEST = 32  # a product with a shorter side than this gains nothing from bfloat16 or from threads
FEWEST_MULTIPLICATIONS = 2**22  # of a product that is worth waking other threads for


@dataclass
class Settings:
    is_bfloat16: bool = False
    threads: int = 1


settings = Settings()  # a process trains one job, and `build_learner` sets these for it


@cache
def cpu_has_bfloat16() -> bool:
    """Every CPU with AMX has AVX-512 BF16 too."""
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get("avx512bf16"))


def in_bfloat16(product: Callable[[Tensor, Tensor], Tensor], left: Tensor, right: Tensor) -> Tensor:
    """Returns the product of the operands rounded to bfloat16. It is summed in float32, and then rounded too.

    On a CPU without the instructions, float32 computes the same many times as fast as torch's bfloat16 would.
    """
    left, right = left.bfloat16(), right.bfloat16()
    if left.is_cpu and not cpu_has_bfloat16():
        left, right = left.float(), right.float()
    return product(left, right).bfloat16().float()
