"""Instances of one env, in which a block of episodes is played side by side."""

import copy
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.agent.agent import Agent
from pipeline.agent.policy import Policy, PolicyRunner
from pipeline.envs.episode_statistics import EpisodeStatistics, find_statistics
from pipeline.envs.isolated_rng import IsolatedRNG, RNGUsage
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import choices, required_masks, sample_legal
from pipeline.envs.spaces import JointSpace, layout
from pipeline.errors import AgentError, RunError
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult
from pipeline.seeds import derive
from pipeline.spec import EvalSpec, Task

DEFAULT_CAP = 10_000  # steps, for an env with no time limit of its own
_QUICK_TO_BUILD = 1.0  # seconds


class RandomActor:
    def __init__(self, policy: Policy) -> None:
        self._space = copy.deepcopy(policy.actions.own_space)
        self.masks = np.ones((BLOCK, sum(choices(self._space))), bool) if policy.is_masked else None

    def reset(self, row: Any = ...) -> None:
        if row is ...:
            self._space.seed(int(np.random.randint(2**31)))

    def observe(self, row: int, observation: Any) -> None:
        """Random actions need no observations."""

    def act(self, deterministic: bool, observed: Any = ...) -> list[Any]:
        return [sample_legal(self._space, None if self.masks is None else self.masks[row]) for row in range(BLOCK)]


class Arena:
    """Up to `BLOCK` instances of one env."""

    def __init__(self, key: str, factory: EnvFactory, task: Task) -> None:
        self.key, self._factory, self.task = key, factory, task
        self._instances: dict[int, tuple[gym.Env, EpisodeStatistics]] = {}
        self._usage, self._build_seconds = RNGUsage(), math.inf
        env, statistics = self._instance(0)
        self._spaces = env.observation_space, env.action_space
        self.cap = step_cap(task.eval, statistics)

    def _instance(self, row: int) -> tuple[gym.Env, EpisodeStatistics]:
        if row not in self._instances:
            started = time.monotonic()
            env = self._factory(derive(self.task.eval.seed, f"evaluation env {row}"), self._usage)
            self._build_seconds = min(self._build_seconds, time.monotonic() - started)
            statistics = find_statistics(env)
            statistics.whole_episodes = True
            self._instances[row] = env, statistics
        return self._instances[row]

    def check_fit(self, agent: Agent) -> None:
        own = agent.observation_space, agent.action_space
        ids = [sorted(map(repr, each)) if isinstance(each, JointSpace) else [] for each in (own[1], self._spaces[1])]
        if ids[0] != ids[1]:
            ours_, theirs_ = (f"the agents {', '.join(each)}" if each else "one agent" for each in ids)
            raise AgentError(f"it plays {ours_}, but {self.task.id} has {theirs_}.")
        for what, ours, theirs in zip(("observations", "actions"), own, self._spaces, strict=True):
            if layout(ours) != layout(theirs):
                raise AgentError(f"its {what} are {ours}, but those of {self.task.id} are {theirs}.")

    def play(self, actor: PolicyRunner | RandomActor, seeds: Mapping[int, int]) -> list[EpisodeResult]:
        """`seeds` has the seed of each episode of a block, by its number. All are played in step."""
        actor.reset()
        running = []
        for number, seed in seeds.items():
            env, statistics, observation = self.start(row := number % BLOCK, seed)
            actor.observe(row, observation)
            running.append((row, env, statistics))
        outcomes: dict[int, EpisodeResult] = {}
        deterministic, cap, observe = self.task.eval.deterministic, self.cap, actor.observe
        while running:
            if actor.masks is not None:
                for row, env, _ in running:
                    actor.masks[row] = required_masks(env)
            actions = actor.act(deterministic)
            for row, env, statistics in running:
                observation, _, terminated, truncated, info = env.step(actions[row])
                if statistics.completed or statistics.length >= cap:
                    outcomes[row] = self.conclude(row, info)
                    running = [entry for entry in running if entry[0] != row]
                    continue
                if terminated or truncated:  # by a wrapper, as on a lost life: the env itself plays on
                    observation, _ = env.reset()
                    actor.reset(row)
                observe(row, observation)
        return [outcomes[number % BLOCK] for number in seeds]

    def start(self, row: int, seed: int) -> tuple[gym.Env, EpisodeStatistics, Any]:
        env, statistics = self._instance(row)
        statistics.running = False
        observation, _ = env.reset(seed=seed)
        statistics.completed = None
        return env, statistics, observation

    def conclude(self, row: int, info: Mapping[str, Any]) -> EpisodeResult:
        statistics = self._instances[row][1]
        score, length = statistics.completed or (statistics.score, statistics.length)
        if not math.isfinite(score):
            raise RunError(f"the env's rewards came to {score} within {length} steps of an evaluation episode.")
        # A wrapper or a user's env may carry state past a reset, such as running statistics or a curriculum.
        is_own = isinstance(self._instances[row][0], IsolatedRNG)
        if self._factory.spec.wrappers or (is_own and self._build_seconds < _QUICK_TO_BUILD):
            self._instances.pop(row)[0].close()
        return EpisodeResult(score, statistics.completed is None, numbers_in(info, self._factory.spec.info_keys))

    def close(self) -> None:
        for env, _ in self._instances.values():
            env.close()


def step_cap(settings: EvalSpec, statistics: EpisodeStatistics) -> float:
    return settings.max_episode_steps or (math.inf if statistics.has_time_limit else DEFAULT_CAP)


def numbers_in(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """Those of `keys` that hold a finite number."""
    found = {}
    for key in keys:
        with suppress(KeyError, TypeError, ValueError):
            if math.isfinite(value := float(info[key])):
                found[key] = value
    return found
