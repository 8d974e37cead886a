"""How a kernel calls Python in the middle of an update, so that torch can differentiate a user's loss."""

from collections.abc import Callable, Mapping
from typing import Any

import numba

from pipeline.engines.fused.jit import Array, subroutine

# A kernel's `hooks` has a bit for each of the first four stages that the user's class overrides.
ON_POLICY_LOSS, TARGET, CRITIC_LOSS, ACTOR_LOSS, PARAMETER_GRADIENT = (1 << bit for bit in range(5))
answers: list[Mapping[int, Callable[..., float | None]]] = [{}]  # its one item is that of the model that is training


@subroutine
def call(stage: int, arguments: tuple[Any, ...]) -> float:
    """Returns the stage's loss, if it has one. Python gets views of the arrays, and writes gradients into them."""
    with numba.objmode(loss="float64"):
        loss = _answer(stage, arguments)
    return loss  # noqa: RET504 (Numba cannot return from inside the block)


@subroutine
def add_parameter_gradient(is_hooked: int, parameters: Array, gradient: Array) -> None:
    if is_hooked:
        call(PARAMETER_GRADIENT, (parameters, gradient))


def _answer(stage: int, arguments: tuple[Any, ...]) -> float:
    return answers[0][stage](*arguments) or 0.0
