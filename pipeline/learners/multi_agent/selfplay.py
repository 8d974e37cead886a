"""Self-play: in some episodes the learner has one side, and a past version of itself has the others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline.agent.policy import Policy, PolicyRunner
from pipeline.agent.roles import sides_of
from pipeline.envs.spaces import Spaces
from pipeline.learners.multi_agent.observed import Observed, keys_of
from pipeline.seeds import derive
from pipeline.spec import JobSpec

Version = dict[Any, Policy]  # by agent
_SAVES = 40  # in a whole training, unless `selfplay.save_every` is set


class _Opponent:
    """A past version of the learner. `games` flags the envs that it is playing in."""

    def __init__(self, version: Version, n_envs: int) -> None:
        self.runners = [PolicyRunner(policy, n_envs, samples_in_numpy=True) for policy in version.values()]
        self.games = np.zeros(n_envs, bool)


class SelfPlay:
    """A pool of past versions. `is_learner` is by env and agent. For speed, one version is drawn for each rollout."""

    def __init__(self, spec: JobSpec, own_spaces: Spaces, n_envs: int) -> None:
        self._settings, self._agents = spec.selfplay, list(own_spaces[1])
        self._save_every = spec.selfplay.save_every or -(-spec.train.total_timesteps // _SAVES)
        self._sides = np.array([[agent in side for agent in self._agents] for side in sides_of(self._agents)])
        self._keys = [keys_of(agent, own_spaces[0]) for agent in self._agents]
        self._generator, self._next_save = np.random.default_rng(derive(spec.seed, "self-play")), 0
        self.pool: list[Version] = []
        self._opponents: list[_Opponent] = []  # new episodes go to the last
        self.is_learner = np.ones((n_envs, len(self._agents)), bool)

    def start_rollout(self, step: int, freeze: Callable[[], Version]) -> None:
        """Saves a version if due, and draws an opponent. A full pool drops one at random, so some old ones remain."""
        if step >= self._next_save:
            if len(self.pool) == self._settings.pool_size:
                del self.pool[self._generator.integers(len(self.pool))]
            version = freeze()
            self.pool.append({agent: version[agent] for agent in self._agents})
            self._next_save = (step // self._save_every + 1) * self._save_every
        drawn = _Opponent(self.pool[self._generator.integers(len(self.pool))], len(self.is_learner))
        self._opponents = [*(each for each in self._opponents if each.games.any()), drawn]

    def start_episode(self, env: int) -> None:
        for opponent in self._opponents:
            opponent.games[env] = False
        self.is_learner[env] = True
        if self._opponents and self._generator.random() < self._settings.past_share:
            self.is_learner[env] = self._sides[self._generator.integers(len(self._sides))]
            self._opponents[-1].games[env] = True
            for runner in self._opponents[-1].runners:
                runner.reset(env)

    def act(self, joint_actions: np.ndarray, observed: Observed, acting: np.ndarray) -> None:
        """Overwrites the actions of the agents that past versions play. `acting` is by env and agent."""
        theirs = acting & ~self.is_learner
        for opponent in self._opponents:
            for column, (agent, runner) in enumerate(zip(self._agents, opponent.runners, strict=True)):
                if not (rows := theirs[:, column] & opponent.games).any():
                    continue
                runner.observe_all({key: observed.batch[joint] for key, joint in self._keys[column].items()})
                if runner.masks is not None:
                    runner.masks[:] = observed.masks([agent], runner.masks.shape[1])
                actions = runner.act(False, rows)
                for env in np.flatnonzero(rows):
                    joint_actions[env][agent] = actions[env]
