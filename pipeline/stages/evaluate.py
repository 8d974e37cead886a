"""Plays a stored agent on seeded episodes. An episode's score depends on the agent, task and number alone."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline import store
from pipeline.agent.agent import Agent
from pipeline.agent.policy import Actor
from pipeline.envs.generators import PrivateGenerators, Probation
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import choices, required_masks, sample_legal
from pipeline.envs.scorer import Scorer, find_scorer
from pipeline.envs.spaces import layout
from pipeline.errors import AgentError, RunError
from pipeline.seeds import derive, env_seed, globals_preserved, seed_globals
from pipeline.spec import EvalSpec, Task
from pipeline.stages.scoreboard import BLOCK, Outcome, Request
from pipeline.usercode import UserCode

DEFAULT_CAP = 10_000  # steps, for an env with no time limit of its own
_QUICK_TO_BUILD = 1.0  # seconds


class Evaluator:
    """Answers requests. It keeps only the latest agent and envs, so its memory stays flat."""

    def __init__(self) -> None:
        self._agent: Agent | None = None
        self._arena: _Arena | None = None

    def __call__(self, request: Request) -> list[Outcome]:
        with globals_preserved():
            if self._agent is None or self._agent.folder != request.candidate.folder:
                self._agent = Agent.load(request.candidate.folder)
            arena = self._arena_for(self._agent, request.task)
            actor = _RandomActor(self._agent) if request.at_random else Actor(self._agent.policy, BLOCK)
            root, wanted = request.task.eval.seed, request.episodes
            outcomes = []
            for first in range(wanted.start - wanted.start % BLOCK, wanted.stop, BLOCK):
                seed_globals(derive(env_seed(request.split, root, first), "actions"))
                rows = (row for row in range(BLOCK) if first + row in wanted)
                outcomes += arena.play(actor, {row: env_seed(request.split, root, first + row) for row in rows})
            return outcomes

    def _arena_for(self, agent: Agent, task: Task) -> "_Arena":
        """The task's env, under the agent's own wrappers."""
        manifest = agent.manifest
        conditions = {"id": task.id, "kwargs": task.kwargs, "max_episode_steps": task.max_episode_steps}
        sources = {key: source for key, source in manifest.sources.items() if key != task.id} | task.sources
        factory = EnvFactory(manifest.env.model_copy(update=conditions), UserCode(sources, kept=agent.folder))
        hashes = sorted(source.sha256 for source in sources.values())
        key = store.fingerprint([task.key, factory.spec.plain(include={"wrappers", "info_keys"}), hashes])
        if self._arena is None or self._arena.key != key:
            self.close()
            self._arena = _Arena(key, factory, task)
        self._arena.check_fit(agent)
        return self._arena

    def close(self) -> None:
        if self._arena:
            self._arena.close()
        self._arena = None


class _RandomActor:
    def __init__(self, agent: Agent) -> None:
        self._space = agent.action_space
        self.masks = np.ones((BLOCK, sum(choices(self._space))), bool) if agent.policy.is_masked else None

    def reset(self, row: Any = ...) -> None:
        if row is ...:
            self._space.seed(int(np.random.randint(2**31)))

    def observe(self, row: int, observation: Any) -> None:
        """Random actions need no observations."""

    def act(self, deterministic: bool) -> list[Any]:
        return [sample_legal(self._space, None if self.masks is None else self.masks[row]) for row in range(BLOCK)]


class _Arena:
    """Up to `BLOCK` instances of one env."""

    def __init__(self, key: str, factory: EnvFactory, task: Task) -> None:
        self.key, self._factory, self._task = key, factory, task
        self._instances: dict[int, tuple[gym.Env, Scorer]] = {}
        self._probation, self._build_seconds = Probation(), math.inf
        env, scorer = self._instance(0)
        self._spaces = env.observation_space, env.action_space
        self._cap = step_cap(task.eval, scorer)

    def _instance(self, row: int) -> tuple[gym.Env, Scorer]:
        if row not in self._instances:
            started = time.monotonic()
            env = self._factory(derive(self._task.eval.seed, f"evaluation env {row}"), self._probation)
            self._build_seconds = min(self._build_seconds, time.monotonic() - started)
            scorer = find_scorer(env)
            scorer.whole_episodes = True
            self._instances[row] = env, scorer
        return self._instances[row]

    def check_fit(self, agent: Agent) -> None:
        own = agent.observation_space, agent.action_space
        for what, ours, theirs in zip(("observations", "actions"), own, self._spaces, strict=True):
            if layout(ours) != layout(theirs):
                raise AgentError(f"its {what} are {ours}, but those of {self._task.id} are {theirs}.")

    def play(self, actor: Actor | _RandomActor, seeds: Mapping[int, int]) -> list[Outcome]:
        """One episode in each row of `seeds`, all in step."""
        actor.reset()
        running = [(row, *self._instance(row)) for row in seeds]
        for row, env, scorer in running:
            scorer.running = False
            actor.observe(row, env.reset(seed=seeds[row])[0])
            scorer.completed = None
        outcomes: dict[int, Outcome] = {}
        deterministic, cap, observe = self._task.eval.deterministic, self._cap, actor.observe
        while running:
            if actor.masks is not None:
                for row, env, _ in running:
                    actor.masks[row] = required_masks(env)
            actions = actor.act(deterministic)
            for row, env, scorer in running:
                observation, _, terminated, truncated, info = env.step(actions[row])
                if scorer.completed or scorer.length >= cap:
                    outcomes[row] = self._conclude(row, scorer, info)
                    running = [entry for entry in running if entry[0] != row]
                    continue
                if terminated or truncated:  # by a wrapper, as on a lost life: the env itself plays on
                    observation, _ = env.reset()
                    actor.reset(row)
                observe(row, observation)
        return [outcomes[row] for row in seeds]

    def _conclude(self, row: int, scorer: Scorer, info: Mapping[str, Any]) -> Outcome:
        score, length = scorer.completed or (scorer.score, scorer.length)
        if not math.isfinite(score):
            raise RunError(f"the env's rewards came to {score} within {length} steps of an evaluation episode.")
        # A wrapper or a user's env may carry state past a reset, such as running statistics or a curriculum.
        is_own = isinstance(self._instances[row][0], PrivateGenerators)
        if self._factory.spec.wrappers or (is_own and self._build_seconds < _QUICK_TO_BUILD):
            self._instances.pop(row)[0].close()
        return Outcome(score, scorer.completed is None, numbers_in(info, self._factory.spec.info_keys))

    def close(self) -> None:
        for env, _ in self._instances.values():
            env.close()


def step_cap(settings: EvalSpec, scorer: Scorer) -> float:
    return settings.max_episode_steps or (math.inf if scorer.has_time_limit else DEFAULT_CAP)


def numbers_in(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """Those of `keys` that hold a finite number."""
    found = {}
    for key in keys:
        with suppress(KeyError, TypeError, ValueError):
            if math.isfinite(value := float(info[key])):
                found[key] = value
    return found
