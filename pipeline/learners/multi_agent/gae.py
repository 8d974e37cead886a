"""Generalised advantage estimates (Schulman et al., 2016) for agents that come, go, and wait for their turn."""

from typing import NamedTuple

import numpy as np


class Trajectories(NamedTuple):
    """A rollout's arrays, each by step and slot. `final_values` are zero except where an agent was truncated."""

    acted: np.ndarray
    values: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    final_values: np.ndarray


def compute_gae(
    trajectories: Trajectories, next_values: np.ndarray, gamma: float, gae_lambda: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the advantages, and flags for where they are known. Time is counted in an agent's own actions.

    An action earns every reward until the agent's next one. `next_values` is NaN for a slot that does not act
    right after the rollout: unless it has ended, the outcome of its last action is not in yet.
    """
    advantages, is_known = np.zeros(trajectories.acted.shape, np.float32), np.zeros(trajectories.acted.shape, bool)
    has_next = ~np.isnan(next_values)
    next_value = np.nan_to_num(next_values)
    advantage, reward_sum = np.zeros(len(next_values)), np.zeros(len(next_values))
    for step in reversed(range(len(advantages))):
        acted, value, reward, ended, final_value = (column[step] for column in trajectories)
        next_value[ended], advantage[ended], reward_sum[ended], has_next[ended] = final_value[ended], 0, 0, True
        reward_sum += reward
        is_known[step] = acted & has_next
        advantages[step] = (reward_sum + gamma * (next_value + gae_lambda * advantage) - value) * is_known[step]
        next_value[acted], advantage[acted] = value[acted], advantages[step, acted]
        reward_sum[acted], has_next[acted] = 0, True
    return advantages, is_known
