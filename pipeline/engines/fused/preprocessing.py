"""What `VecFrameStack`, `VecNormalize` and SB3's feature extractors do, for observations that are flat rows."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.agent.preprocessing import LEAST_RETURN_SPREAD, ROUNDING_SPREAD
from pipeline.engines.fused.jit import Array, f32, subroutine

# The rows of a table of running moments. A count of zero scales nothing, and an epsilon of zero is unit-free.
MEAN, VARIANCE, COUNT, CLIP, EPSILON = range(5)


class Preprocessing(NamedTuple):
    """The state of preprocessing. The envs fill the first seven arrays, and `observe` fills the rest.

    The fields before `sources` have a row for each env.
    """

    frames: Array
    final_frames: Array  # where an episode has ended
    raw_rewards: Array
    dones: Array
    masks: Array
    awaiting_reset: Array
    reset_steps: Array
    previous: Array  # the stacked frames before the step
    reached: Array  # those that the step led to
    stacked: Array  # those after any reset
    returns: Array
    observations: Array  # `stacked`, normalised, and then the masks
    rewards: Array
    sources: Array  # for each stacked column: the column that it is shifted from or, as ~column, the new frame's
    paddings: Array  # for each stacked column, the first frame's column that pads it; empty if zeros do
    observation_moments: Array
    return_moments: Array
    gamma: float  # of the returns


@subroutine
def observe(state: Preprocessing) -> bool:
    """Stacks and normalises the envs' results of a step. Returns False if any value is not finite."""
    stacked, reached, observations, width = state.stacked, state.reached, state.observations, len(state.sources)
    checksum = 0.0
    for env in range(len(stacked)):
        for column in range(width):
            source = state.sources[column]
            state.previous[env, column] = stacked[env, column]
            if not state.dones[env]:
                stacked[env, column] = stacked[env, source] if source >= 0 else state.frames[env, ~source]
                reached[env, column] = stacked[env, column]
            else:
                reached[env, column] = stacked[env, source] if source >= 0 else state.final_frames[env, ~source]
                stacked[env, column] = 0.0 if source >= 0 else state.frames[env, ~source]
            checksum += stacked[env, column] + reached[env, column]
        for column in range(len(state.paddings) if state.dones[env] or state.reset_steps[env] else 0):
            stacked[env, column] = state.frames[env, state.paddings[column]]
        state.returns[env, 0] = state.returns[env, 0] * state.gamma + state.raw_rewards[env]
        checksum += state.raw_rewards[env]
    _update_moments(state.observation_moments, stacked, state.awaiting_reset)
    _update_moments(state.return_moments, state.returns, state.reset_steps)
    for env in range(len(stacked)):
        for column in range(width):
            observations[env, column] = normalized(stacked[env, column], state.observation_moments, column)
        for flag in range(state.masks.shape[1]):
            observations[env, width + flag] = state.masks[env, flag]
        state.rewards[env] = normalized_reward(state.raw_rewards[env], state.return_moments)
        if state.dones[env]:
            state.returns[env, 0] = 0
    return math.isfinite(checksum)


@subroutine
def _update_moments(moments: Array, table: Array, skipped: Array) -> None:
    """Merges the moments of `table`'s columns into the running ones (Chan et al., 1979)."""
    rows = 0
    for row in range(len(table)):
        rows += 0 if skipped[row] else 1
    for column in range(moments.shape[1] if rows else 0):
        count = moments[COUNT, column]
        if count == 0:
            continue
        mean = squares = 0.0
        for row in range(len(table)):
            mean += 0.0 if skipped[row] else table[row, column]
        mean /= rows
        for row in range(len(table)):
            squares += 0.0 if skipped[row] else (table[row, column] - mean) ** 2
        delta, total = mean - moments[MEAN, column], count + rows
        squares += moments[VARIANCE, column] * count + delta * delta * count * rows / total
        moments[MEAN, column] += delta * rows / total
        moments[VARIANCE, column], moments[COUNT, column] = squares / total, total


@subroutine
def normalized(value: float, moments: Array, column: int) -> float:
    if moments[COUNT, column] == 0:
        return value
    mean, clip, epsilon = moments[MEAN, column], moments[CLIP, column], moments[EPSILON, column]
    scale = math.sqrt(moments[VARIANCE, column] + epsilon)
    if epsilon == 0 and scale <= ROUNDING_SPREAD * abs(mean):
        return 0.0
    return min(max((value - mean) / scale, -clip), clip)


@subroutine
def normalized_reward(reward: float, moments: Array) -> float:
    """Returns the reward scaled and clipped, but not centred."""
    if moments[COUNT, 0] == 0:
        return reward
    scale = math.sqrt(moments[VARIANCE, 0] + moments[EPSILON, 0])
    if moments[EPSILON, 0] == 0:
        scale = max(scale, LEAST_RETURN_SPREAD * abs(moments[MEAN, 0]))
    return 0.0 if scale == 0 else min(max(reward / scale, -moments[CLIP, 0]), moments[CLIP, 0])


@subroutine
def features(categories: Array, observations: Array) -> Array:
    """One-hot encodes each column that has `categories`, and drops the masks. Empty `categories` change nothing."""
    if len(categories) == 0:
        return observations
    width = 0
    for size in categories:
        width += max(size, 1)
    encoded = np.empty((len(observations), width), f32)
    for row in range(len(observations)):
        start = 0
        for column in range(len(categories)):
            size, value = categories[column], observations[row, column]
            if size == 0:
                encoded[row, start] = value
            elif not 0 <= value < size:
                raise ValueError("the env gave an observation outside its discrete observation_space")
            for category in range(size):
                encoded[row, start + category] = category == int(value)
            start += max(size, 1)
    return encoded
