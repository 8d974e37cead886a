"""What one instance of an env shows by itself: its faults, and what decides its episodes."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline import stats
from pipeline.agent.roles import sides_of
from pipeline.checks.profile import profile_of
from pipeline.checks.rollout import RandomRollout
from pipeline.envs.spaces import JointSpace
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.wrapper_state import initial_state, layers, restore
from pipeline.evaluation.envs import DEFAULT_CAP
from pipeline.spec import REWARDS_CANCEL, TEAM, AgentId, EnvProfile, EvalSpec

SEED, OTHER_SEED = 1, 2
MOST_STEPS = 800
_STEPS_TO_COMPARE = 200
_SECONDS, _SECONDS_TO_AN_ENDING = 0.5, 2.0


@dataclass(frozen=True)
class Survey:
    """What an instance showed. `trace` is its first play with `SEED`. The `same_` flags compare other plays to that."""

    trace: list[str]
    same_when_used: bool
    same_for_other_seed: bool
    same_without_seed: bool
    warnings: list[str]
    mask_fault: str | None
    is_game: bool  # zero-sum, in a form for which `selfplay.enabled=auto` stands for true
    profile: EnvProfile


def survey(env: gym.Env, settings: EvalSpec, reseeds: bool = False) -> Survey:
    started, initial = time.monotonic(), initial_state(env)

    def rollout(seed: int | None) -> RandomRollout:
        restore(env, initial)  # as before each evaluation episode
        return RandomRollout(env, seed, reseeds=reseeds)

    (first := rollout(SEED)).play_for(_SECONDS, MOST_STEPS)
    while not first.ends and first.steps < MOST_STEPS and time.monotonic() < started + _SECONDS_TO_AN_ENDING:
        first.step()
    trace = first.trace[: _STEPS_TO_COMPARE + 1]
    episode = trace[: first.ends[0] + 1] if first.ends else trace
    # Twice, one reset apart, since an env that cycles through its data may have come round to the start.
    same_when_used = _repeats(rollout, SEED, episode) and _repeats(rollout, SEED, episode)
    same_for_other_seed = _repeats(rollout, OTHER_SEED, trace)
    same_without_seed = same_for_other_seed and _repeats(rollout, None, episode) and _repeats(rollout, None, episode)
    flags = same_when_used, same_for_other_seed, same_without_seed
    is_game = _rewards_cancel(first) and env.unwrapped.is_adapted  # type: ignore[attr-defined]
    profile = profile_of(env, first, is_game or bool(settings.opponents))
    return Survey(trace, *flags, list(_warnings(env, first, settings)), first.mask_fault, is_game, profile)


def _rewards_cancel(first: RandomRollout, among: Sequence[AgentId] = ()) -> bool:
    """Returns whether the rewards of the agents in `among`, or by default of all agents, sum to zero."""
    episodes = [[[step[agent] for agent in among or step] for step in episode] for episode in first.rewards]
    steps, returns = list(chain(*episodes)), [np.sum(episode, axis=0) for episode in episodes[:-1]]
    return bool(first.have_acted) and (stats.sum_to_zero(steps) or stats.cancel(returns))


def _repeats(start: Callable[[int | None], RandomRollout], seed: int | None, trace: list[str]) -> bool:
    rollout = start(seed)
    return rollout.trace == trace[:1] and all(rollout.step() == expected for expected in trace[1:])


def _warnings(env: gym.Env, first: RandomRollout, settings: EvalSpec) -> Iterator[str]:
    yield from first.warnings.values()
    statistics = find_statistics(env)
    if first.steps == MOST_STEPS and not (first.ends or statistics.has_time_limit):
        yield (
            f"no episode ended in {first.steps:,} random steps, and it has no time limit. Evaluation "
            f"will stop each at {settings.max_episode_steps or DEFAULT_CAP:,} steps. Set env.max_episode_steps."
        )
    if any(isinstance(layer, gym.wrappers.NormalizeReward) for layer in layers(statistics)):
        yield "it comes wrapped in NormalizeReward, so scores are not in its own units. Move that to env.wrappers."
    if settings.score == TEAM and not settings.opponents and _rewards_cancel(first):
        yield REWARDS_CANCEL
    if isinstance(env.action_space, JointSpace):
        yield from _game_warnings(env.unwrapped, first, settings)


def _game_warnings(game: Any, first: RandomRollout, settings: EvalSpec) -> Iterator[str]:
    if idle := [agent for agent in game.action_space if agent not in first.have_acted and first.ends]:
        played = f"{len(first.ends):,} episodes of random play"
        yield f"{idle[0]!r} never got a turn in {played}. See that the env passes the turn to it, or remove it."
    sides = sides_of(game.action_space) if settings.opponents else []
    if divided := [f"{side!r:.200}" for side in sides if len(side) > 1 and _rewards_cancel(first, side)]:
        yield (
            f"the rewards cancel within the side {', and within the side '.join(divided)}, so a side's return says "
            "nothing about skill. Agents whose ids differ only in the number at the end form a side. Rename the "
            "agents so that only partners do, as with red_0, red_1, blue_0 and blue_1."
        )
    is_paid = any(any(step.values()) for step in chain(*first.rewards))
    if game.is_adapted and not settings.opponents and not is_paid:
        fix = "If they do, set selfplay.enabled=true."
        yield f"random play earned no reward, so it cannot be told whether the agents compete. {fix}"
