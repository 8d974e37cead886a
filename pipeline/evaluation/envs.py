"""Keeps the env instances that evaluation episodes are played in, and reads each episode's result from them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.agent.agent import Agent
from pipeline.agent.mapping import PolicyAgents
from pipeline.envs.closing import close_all
from pipeline.envs.finite import is_short_and_finite, not_finite, observation_fault
from pipeline.envs.make import EnvFactory
from pipeline.envs.spaces import JointSpace, layout, readable_parts
from pipeline.envs.wrappers.episode_statistics import EpisodeStatistics, find_statistics
from pipeline.envs.wrappers.isolated_rng import RNGUsage
from pipeline.envs.wrappers.wrapper_state import FrozenStatistics, State, initial_state, restore
from pipeline.errors import AgentError, NotFinite
from pipeline.evaluation.episode_log import EpisodeLog
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult
from pipeline.evaluation.scoring import Ending, scoring_for
from pipeline.seeds import derive
from pipeline.spec import EvalSpec
from pipeline.storage.workspace import with_relocated_paths

DEFAULT_CAP = 10_000  # steps, for an env with no time limit of its own
SAME_ACTION = 0.005  # two actions count as the same if they differ by less than this share of their range
_OWN_INSTANCES = 3  # of a user's env, which may take seconds to build; more would share a forward pass more widely


class RunningEpisode(NamedTuple):
    env: gym.Env
    statistics: EpisodeStatistics
    log: EpisodeLog | None
    first_observation: Any
    name: str  # for errors
    actions: list[Any]


class EvaluationEnvs:
    """Holds `width` instances, which are built when first needed and reused. Scores do not depend on `width`.

    Set `wrapper_state` and `is_sampled` for the agent that is to play.
    """

    def __init__(
        self, factory: EnvFactory, settings: EvalSpec, policy_agents: PolicyAgents, just_one: bool = False
    ) -> None:
        self._factory, self._settings, self._policy_agents = factory, settings, policy_agents
        just_one = just_one or factory.spec.needs_own_process or settings.is_sequential
        is_own = not factory.is_from_known_libraries  # theirs draw each episode anew, even where two coincide
        self.code = factory.code
        self.width = 1 if just_one else _OWN_INSTANCES if is_own else BLOCK
        self.wrapper_state: State = {}
        self.is_sampled = not settings.deterministic
        self._instances: list[gym.Env] = []
        self._usage, self._is_seeded = RNGUsage(), False
        self.scoring = scoring_for(settings, env := self.instance(0))
        self._tells_repeats = is_own or self.scoring.players_add_chance
        self._spaces, self._initial_state = (env.observation_space, env.action_space), initial_state(env)
        self._parts = list(readable_parts(env.observation_space).values())
        self.cap = settings.max_episode_steps or (math.inf if find_statistics(env).has_time_limit else DEFAULT_CAP)

    def instance(self, index: int) -> gym.Env:
        """All are built from one seed, so that it is no matter which of them plays an episode."""
        while len(self._instances) <= index:
            self._instances.append(self._factory(derive(self._settings.seed, "evaluation env 0"), self._usage))
        return self._instances[index]

    def check_fit(self, agent: Agent, preface: str = "") -> None:
        own = agent.observation_space, agent.action_space
        ids = [sorted(map(repr, each)) if isinstance(each, JointSpace) else [] for each in (own[1], self._spaces[1])]
        if ids[0] != ids[1]:
            ours_, theirs_ = (f"the agents {', '.join(each)}" if each else "one agent" for each in ids)
            raise AgentError(f"{preface}it plays {ours_}, but {self._factory.spec.id} has {theirs_}.")
        for what, ours, theirs in zip(("observations", "actions"), own, self._spaces, strict=True):
            if layout(ours) != layout(theirs):
                raise AgentError(f"{preface}its {what} are {ours}, but those of {self._factory.spec.id} are {theirs}.")

    def start(self, index: int, seed: int, options: dict[str, Any] | None, name: str = "an episode") -> RunningEpisode:
        statistics = find_statistics(env := self.instance(index))
        restore(env, self._initial_state)
        if self.wrapper_state:
            env = FrozenStatistics(env, self.wrapper_state)
        statistics.whole_episodes, statistics.running = True, False
        log = EpisodeLog(self._settings, statistics) if self._tells_repeats or self._settings.info_keys else None
        statistics.report_steps_to(log.add_own_step if log else None)
        is_unseeded = self._is_seeded and self._settings.order == "seeded_once"
        observation, _ = env.reset(seed=None if is_unseeded else seed, options=with_relocated_paths(deepcopy(options)))
        statistics.completed, self._is_seeded = None, True
        if log:
            log.start(env, observation)
        return RunningEpisode(env, statistics, log, observation, name, [])

    def require_finite(self, episode: RunningEpisode, observation: Any, action: Any = None) -> None:
        """Raises if the latest reset or step gave a NaN or an inf. `action` is the one that it was given."""
        score = episode.statistics.score
        if is_short_and_finite(observation) and math.isfinite(score):
            return
        if not math.isfinite(score):
            fault = f"{not_finite(score)} as its reward"
        elif not (fault := observation_fault(observation, self._parts) or ""):
            return
        if value := not_finite(action):
            fault = f"{fault}, after it was given an action that holds {value},"
        raise self._not_finite(fault, episode, episode.statistics.length)

    def _not_finite(self, what: str, episode: RunningEpisode, step: int) -> NotFinite:
        when = f"at step {step}" if step else "from the reset()"
        return NotFinite(f"{self._factory.spec.id}: the env returned {what} {when} of {episode.name}.")

    def finish(self, episode: RunningEpisode, observation: Any, info: Mapping[str, Any]) -> EpisodeResult:
        """`observation` and `info` are those of its last step."""
        (env, statistics, log, _, _, actions), settings = episode, self._settings
        score, length = statistics.completed or (statistics.score, statistics.length)
        ending = self.scoring.ending(env, Ending(score, info), settings.info_keys, settings.score, self._policy_agents)
        score, extras, returns = ending.score, dict(ending.means), ending.returns
        if log:
            log.add_own_step(0, ending.values)
        for name, series in log.series.items() if log else ():
            if fault := series.fault():
                raise self._not_finite(f"{fault[1]} in info[{series.key!r}], the {series.setting},", episode, fault[0])
            extras[name] = series.reduced([*map(str, ending.info), *(() if name else ("return", "length"))], length)
        if settings.metric != "return":
            extras["return"], score = score, extras.pop("", float(length))
        is_sampled, outcome = self.is_sampled or self.scoring.players_add_chance, (length, score, *returns.values())
        identity = log.identity(env, is_sampled, observation, *outcome) if log and self._tells_repeats else None
        reported = numbers_in(ending.info, self._factory.spec.info_keys) | extras
        is_capped = statistics.completed is None
        result = EpisodeResult(score, is_capped, reported, tuple(returns.values()), identity, agents=tuple(returns))
        return result._replace(steps=length, constant_action=self._constant(actions) if actions else ())

    @cached_property
    def _action_ranges(self) -> np.ndarray:
        flat: Any = spaces.flatten_space(self._spaces[1])
        return (flat.high.astype(float) - flat.low).clip(1e-12)

    def _constant(self, actions: Sequence[Any]) -> tuple[float, ...]:
        """Returns the first action in shares of its range if all the others are the same, and otherwise nothing."""
        shares = (spaces.flatten(self._spaces[1], action) / self._action_ranges for action in actions)
        with suppress(Exception):  # agents may take turns, and a rule may act in any space
            first = next(shares)
            if all(np.abs(each - first).max() <= SAME_ACTION for each in shares):
                return tuple(first.round(4).tolist())
        return ()

    def close(self) -> str | None:
        return close_all(self._instances)


def numbers_in(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """Returns the values of those `keys` that hold a finite number."""
    found = {}
    for key in keys:
        with suppress(KeyError, TypeError, ValueError):
            if math.isfinite(value := float(info[key])):
                found[key] = value
    return found
