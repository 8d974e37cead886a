"""Players choose an episode's actions: by a policy, at random, or with a player for each of several agents."""

import copy
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.agent.policy import Policy, PolicyRunner
from pipeline.envs.actions import choices
from pipeline.envs.mask_formats import sample_legal
from pipeline.envs.masks import masks_for
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, TERMINATED, TRUNCATED
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.evaluation.score_cache import BLOCK
from pipeline.spec import AgentId


class Player:
    """A player plays a block of episodes at once. Episode `number` has the slot `number % BLOCK`."""

    # By slot: the actions of a player that chooses as it observes, and so needs no `act` of its own.
    chosen: Mapping[int, Any] = MappingProxyType({})

    def reset(self, number: int | None = None) -> None:
        """Forgets one episode so far, or all."""

    def observe(self, number: int, observation: Any, env: gym.Env) -> None:
        """This comes straight after the env's step, since another instance may reuse the observation's buffer."""

    def act(self, observed: Any = ...) -> Any:
        """Returns an action for each observed episode, by slot. If only some were, `observed` is their mask."""
        return self.chosen


Lineup = dict[AgentId, Player]


class PolicyPlayer(Player):
    def __init__(self, policy: Policy, deterministic: bool, agent: Any = None, samples_in_numpy: bool = False) -> None:
        self._runner = PolicyRunner(policy, BLOCK, samples_in_numpy=samples_in_numpy)
        self._deterministic, self._agent = deterministic, agent

    def reset(self, number: int | None = None) -> None:
        self._runner.reset(... if number is None else number % BLOCK)

    def observe(self, number: int, observation: Any, env: gym.Env) -> None:
        self._runner.observe(number % BLOCK, observation)
        if self._runner.masks is not None:
            self._runner.masks[number % BLOCK] = masks_for(env, self._agent)

    def act(self, observed: Any = ...) -> Any:
        return self._runner.act(self._deterministic, observed)


class RandomPlayer(Player):
    """Takes random actions from the policy's action space, and keeps to the masks if the policy does."""

    def __init__(self, policy: Policy, deterministic: bool, agent: Any = None) -> None:
        self._agent = agent
        self._space, self._is_masked = copy.deepcopy(policy.actions.own_space), policy.is_masked
        self._masks = [np.ones(sum(choices(policy.actions.space)), bool) if self._is_masked else None] * BLOCK

    def reset(self, number: int | None = None) -> None:
        if number is None:
            self._space.seed(int(np.random.randint(2**31)))

    def observe(self, number: int, observation: Any, env: gym.Env) -> None:
        if self._is_masked:
            masks = masks_for(env, self._agent)
            self._masks[number % BLOCK] = None if masks is True else masks

    def act(self, observed: Any = ...) -> list[Any]:
        return [sample_legal(self._space, masks) for masks in self._masks]


class MultiAgentPlayer(Player):
    """`lineups` have a player for each agent. Episode i is played by lineup i modulo their number."""

    def __init__(self, lineups: Sequence[Lineup], deterministic: bool) -> None:
        self._lineups, self._deterministic = lineups, deterministic
        self._observed = {player: np.zeros(BLOCK, bool) for lineup in lineups for player in lineup.values()}
        self._waiting: dict[int, Lineup] = {}  # by slot: those who act next

    def reset(self, number: int | None = None) -> None:
        for player in self._observed:
            player.reset(number)

    def observe(self, number: int, observation: Any, env: Any) -> None:
        lineup, acting = self._lineups[number % len(self._lineups)], self._waiting.setdefault(number % BLOCK, {})
        for agent, turn in env.unwrapped.turn_by_agent(find_statistics(env).latest_info).items():
            if turn[TERMINATED] or turn[TRUNCATED]:
                lineup[agent].reset(number)
            if turn[ACTS_NEXT]:
                lineup[agent].observe(number, observation[agent], env)
                acting[agent], self._observed[lineup[agent]][number % BLOCK] = lineup[agent], True

    def act(self, observed: Any = ...) -> dict[int, dict[AgentId, Any]]:
        """Every sampling player draws at every step, so that an episode's draws do not depend on its neighbours."""
        observed, self._observed = self._observed, {player: np.zeros(BLOCK, bool) for player in self._observed}
        actions = {each: each.act(slots) for each, slots in observed.items() if slots.any() or not self._deterministic}
        waiting, self._waiting = self._waiting, {}
        return {slot: {agent: actions[each][slot] for agent, each in own.items()} for slot, own in waiting.items()}
