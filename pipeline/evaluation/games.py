"""Seats the players of a game, and works out who has won it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline import stats
from pipeline.agent.agent import Agent
from pipeline.envs.mask_formats import sample_legal
from pipeline.envs.spaces import JointSpace
from pipeline.errors import AgentError
from pipeline.evaluation.baseline import RANDOM
from pipeline.evaluation.players import Lineup, MultiAgentPlayer, Player, PolicyPlayer
from pipeline.evaluation.rules import RulePlayer
from pipeline.evaluation.score_cache import BLOCK, OUTCOMES, EpisodeResult, info_means
from pipeline.spec import AgentId
from pipeline.storage import store
from pipeline.usercode import UserCode


class Contestant(NamedTuple):
    """`player` makes a player for any of the env's agents. A rule plays one game at a time."""

    player: Callable[[AgentId], Player]
    is_rule: bool = False

    @classmethod
    def of_agent(cls, stored: Agent, deterministic: bool) -> "Contestant":
        return cls(lambda agent: PolicyPlayer(stored.policy_of(agent), deterministic, agent, samples_in_numpy=True))

    @classmethod
    def named(cls, reference: str, actions: Any, code: UserCode) -> "Contestant":
        if reference == RANDOM:
            return cls(lambda agent: _RandomMoves(actions[agent], agent))
        return cls(lambda agent: RulePlayer(reference, agent, code), is_rule=True)


class _RandomMoves(Player):
    """Plays random legal moves, from a generator for each game."""

    chosen: dict[int, Any]

    def __init__(self, space: Any, agent: AgentId) -> None:
        self._space, self._agent = space, agent

    def reset(self, number: int | None = None) -> None:
        if number is None:
            self._seed, self._spaces, self.chosen = int(np.random.randint(2**31)), dict[int, Any](), dict[int, Any]()

    def observe(self, number: int, observation: Any, env: Any) -> None:
        if (slot := number % BLOCK) not in self._spaces:
            self._spaces[slot] = copy.deepcopy(self._space)
            self._spaces[slot].seed(self._seed + slot)
        self.chosen[slot] = sample_legal(self._spaces[slot], env.unwrapped.masks_of(self._agent))


def require_same_wrappers(agent: Agent, opponent: Agent) -> None:
    """Raises unless the opponent can play in the agent's env."""
    if agent.manifest.wrappers_key != opponent.manifest.wrappers_key:
        raise AgentError(f"{opponent.folder} was trained under other env.wrappers, so the two cannot share a game.")


def seated(own: Contestant, side: Sequence[AgentId], other: Contestant, actions: JointSpace) -> Player:
    lineup: Lineup = {agent: (own if agent in side else other).player(agent) for agent in actions}
    return MultiAgentPlayer([lineup], deterministic=False)


def side_returns(result: EpisodeResult, sides: Sequence[Sequence[AgentId]]) -> list[float]:
    returns = dict(zip(result.agents, result.returns, strict=True))
    return [stats.mean([returns[agent] for agent in side]) for side in sides]


def margin(returns: Sequence[float], side: int) -> float:
    """Returns the side's lead over the mean of the others, which averages zero between equal players."""
    return returns[side] - stats.mean([each for other, each in enumerate(returns) if other != side])


def outcome(returns: Sequence[float], side: int) -> str:
    """Partners who share the highest return have both won."""
    return "draws" if min(returns) == max(returns) else "wins" if returns[side] == max(returns) else "losses"


def combined(every: Sequence[EpisodeResult], names: Sequence[str], sides: Sequence[Sequence[AgentId]]) -> EpisodeResult:
    """Joins an episode's games, which are in order of opponent and then side. The first opponents have the `names`."""
    games = [every[first : first + len(sides)] for first in range(0, len(every), len(sides))]
    returns = [[side_returns(game, sides) for game in own] for own in games]
    scores = [stats.mean([each[side] for side, each in enumerate(own)]) for own in returns]
    margins = tuple(tuple(margin(each, side) for side, each in enumerate(own)) for own in returns)
    info = {key: value for key, value in info_means(every).items() if not key.startswith("mean_per_agent/")}
    for name, score, own in zip(names, scores, returns, strict=False):
        outcomes = [outcome(each, side) for side, each in enumerate(own)]
        info |= {f"{each}/{name}": outcomes.count(each) / len(outcomes) for each in OUTCOMES}
        info[f"return/{name}"] = score
    identities = zip(*(game.identity or () for game in every), strict=True)
    starts, wholes = (store.fingerprint(each)[:12] for each in identities)
    is_capped = any(game.capped for game in every)
    steps = sum(each.steps for each in every)
    return EpisodeResult(stats.mean(scores), is_capped, info, (), (starts, wholes), margins, every[0].agents, steps)
