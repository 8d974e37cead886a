"""What a vec env needs of the envs that one process steps."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from pipeline.envs.spaces import Batch
from pipeline.envs.wrappers.wrapper_state import Learned

Info = dict[str, Any]
RESET_STEP = "reset_step"  # in the info of a step that ignored its action, and only reset that env


class StepArrays(NamedTuple):
    """What `step_into` fills. Unless it `keeps_infos`, it returns only those of ended episodes."""

    batch: Batch
    rewards: np.ndarray
    masks: np.ndarray | None = None
    keeps_infos: bool = False


class EnvGroup(Protocol):
    """It takes the network's actions and gives the network's observations, with a row for each env."""

    def own_spaces(self) -> tuple[gym.Space, gym.Space]: ...

    def awaiting_reset(self) -> np.ndarray | None:
        """The envs whose next step will only reset them. None if all are reset in the step that ends an episode."""

    def new_batch(self) -> Batch: ...

    def reset(self, seeds: Sequence[int | None], options: Sequence[Info]) -> tuple[Batch, list[Info]]: ...

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, list[Info], dict[int, Info]]:
        """Resets the envs that end. Returns what SB3's `step` does, and then the infos of those resets."""

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        """The same with no copies. An episode has ended if its info has a `terminal_observation`."""

    def action_masks(self) -> Sequence[np.ndarray] | np.ndarray: ...

    def dump(self) -> list[bytes | None]:
        """Each env's state or the batch's, or None where it cannot be saved."""

    def load(self, states: Sequence[bytes]) -> None: ...

    def apply(self, function: Callable[[gym.Env], Any], rows: Sequence[int]) -> list[Any]: ...

    def learned_by_wrappers(self) -> Learned: ...

    def close(self) -> str | None:
        """What went wrong, if anything."""
