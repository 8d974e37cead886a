"""The env instances that evaluation episodes are played in, and the result that each episode leaves there."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym

from pipeline.agent.agent import Agent
from pipeline.agent.mapping import PolicyAgents, mean_returns, score_key
from pipeline.envs.episode_statistics import EpisodeStatistics, find_statistics
from pipeline.envs.isolated_rng import IsolatedRNG, RNGUsage
from pipeline.envs.make import EnvFactory
from pipeline.envs.multi_agent import RETURNS, MultiAgentAdapter
from pipeline.envs.spaces import JointSpace, layout
from pipeline.errors import AgentError, RunError
from pipeline.evaluation.score_cache import EpisodeResult
from pipeline.seeds import derive
from pipeline.spec import EvalSpec

DEFAULT_CAP = 10_000  # steps, for an env with no time limit of its own
_QUICK_TO_BUILD = 1.0  # seconds


class EvaluationEnvs:
    """An instance for each slot of a block. With `just_one`, as for a window, it plays every episode in turn."""

    def __init__(
        self, factory: EnvFactory, settings: EvalSpec, policy_agents: PolicyAgents, just_one: bool = False
    ) -> None:
        self._factory, self._settings, self._policy_agents, self._just_one = factory, settings, policy_agents, just_one
        self._instances: dict[int, gym.Env] = {}
        self._usage, self._build_seconds = RNGUsage(), math.inf
        env = self.instance(0)
        self._spaces = env.observation_space, env.action_space
        self.cap = settings.max_episode_steps or (math.inf if find_statistics(env).has_time_limit else DEFAULT_CAP)

    def instance(self, slot: int) -> gym.Env:
        if (slot := 0 if self._just_one else slot) not in self._instances:
            started = time.monotonic()
            self._instances[slot] = self._factory(derive(self._settings.seed, f"evaluation env {slot}"), self._usage)
            self._build_seconds = min(self._build_seconds, time.monotonic() - started)
        return self._instances[slot]

    def check_fit(self, agent: Agent) -> None:
        own = agent.observation_space, agent.action_space
        ids = [sorted(map(repr, each)) if isinstance(each, JointSpace) else [] for each in (own[1], self._spaces[1])]
        if ids[0] != ids[1]:
            ours_, theirs_ = (f"the agents {', '.join(each)}" if each else "one agent" for each in ids)
            raise AgentError(f"it plays {ours_}, but {self._factory.spec.id} has {theirs_}.")
        for what, ours, theirs in zip(("observations", "actions"), own, self._spaces, strict=True):
            if layout(ours) != layout(theirs):
                raise AgentError(f"its {what} are {ours}, but those of {self._factory.spec.id} are {theirs}.")

    def start(self, slot: int, seed: int, options: dict[str, Any] | None) -> tuple[gym.Env, EpisodeStatistics, Any]:
        statistics = find_statistics(env := self.instance(slot))
        statistics.whole_episodes, statistics.running = True, False
        observation, _ = env.reset(seed=seed, options=options)
        statistics.completed = None
        return env, statistics, observation

    def finish(self, slot: int, info: Mapping[str, Any]) -> EpisodeResult:
        """`info` is that of the episode's last step."""
        statistics, spec = find_statistics(env := self.instance(slot)), self._factory.spec
        score, length = statistics.completed or (statistics.score, statistics.length)
        if not math.isfinite(score):
            raise RunError(f"the env's rewards came to {score} within {length} steps of an evaluation episode.")
        means, returns = {}, tuple[float, ...]()
        if isinstance(env.unwrapped, MultiAgentAdapter):
            info = env.unwrapped.summary()
            means = mean_returns(info[RETURNS], self._policy_agents)
            score = means.get(score_key(self._settings.score), 0.0)
            returns = tuple(info[RETURNS].get(agent, 0.0) for agent in env.unwrapped.inner.possible_agents)
        # A wrapper or a user's env may carry state past a reset, such as running statistics or a curriculum.
        may_have_state = spec.wrappers or (isinstance(env, IsolatedRNG) and self._build_seconds < _QUICK_TO_BUILD)
        if may_have_state and not self._just_one:
            self._instances.pop(slot).close()
        return EpisodeResult(score, statistics.completed is None, numbers_in(info, spec.info_keys) | means, returns)

    def close(self) -> None:
        for env in self._instances.values():
            env.close()


def numbers_in(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """Those of `keys` that hold a finite number."""
    found = {}
    for key in keys:
        with suppress(KeyError, TypeError, ValueError):
            if math.isfinite(value := float(info[key])):
                found[key] = value
    return found
