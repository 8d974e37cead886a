"""What a vec env needs of the envs that one process steps."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from pipeline.envs.spaces import Batch
from pipeline.envs.wrappers.wrapper_state import Learned

Info = dict[str, Any]
RESET_STEP = "reset_step"  # in the info of a step that ignored its action, and only reset that env
FINAL_MASKS = "final_action_masks"  # in the last info of a truncated episode, if the group can tell them


class StepArrays(NamedTuple):
    """The arrays that `step_into` fills. Without `keeps_infos`, it returns only the infos of ended episodes."""

    batch: Batch
    rewards: np.ndarray
    masks: np.ndarray | None = None
    keeps_infos: bool = False
    keeps_final_masks: bool = False


class EnvGroup(Protocol):
    """A group of envs that takes the network's actions and gives the network's observations, with a row for each."""

    def own_spaces(self) -> tuple[gym.Space, gym.Space]: ...

    def awaiting_reset(self) -> np.ndarray | None:
        """Flags the envs whose next step only resets them. Returns None if envs reset in an episode's last step."""

    def new_batch(self) -> Batch: ...

    def reset(self, seeds: Sequence[int | None], options: Sequence[Info]) -> tuple[Batch, list[Info]]: ...

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, list[Info], dict[int, Info]]:
        """Steps the envs and resets those that end. Returns what SB3's `step` does, and then the resets' infos."""

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        """Steps the envs into `arrays`, with no copies. An ended episode's info has a `terminal_observation`."""

    def action_masks(self) -> Sequence[np.ndarray] | np.ndarray: ...

    def dump(self) -> list[bytes | None]:
        """Returns the pickled state of each env, or of the batch, with None for one that cannot be saved."""

    def load(self, states: Sequence[bytes]) -> None: ...

    def apply(self, function: Callable[[gym.Env], Any], rows: Sequence[int]) -> list[Any]: ...

    def learned_by_wrappers(self) -> Learned: ...

    def close(self) -> str | None:
        """Closes the envs, and returns what went wrong, or None."""
