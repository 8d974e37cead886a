"""Holds all that differs in how a single agent, a team and a game are played and scored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.agent.agent import Agent
from pipeline.agent.mapping import PolicyAgents, mean_returns, score_key
from pipeline.agent.roles import sides_of
from pipeline.envs.multi_agent.adapter import RETURNS, MultiAgentAdapter
from pipeline.evaluation.baseline import RANDOM, pinned_folder
from pipeline.evaluation.games import Contestant, combined, require_same_wrappers, seated
from pipeline.evaluation.players import Lineup, MultiAgentPlayer, Player, PolicyPlayer, RandomPlayer
from pipeline.evaluation.rules import RulePlayer
from pipeline.evaluation.score_cache import EpisodeResult, RandomRequest, Request, RuleRequest
from pipeline.spec import AgentId, EvalSpec
from pipeline.usercode import UserCode


class Seating(NamedTuple):
    player: Player
    has_rule: bool = False
    stream: str = "actions"  # names the random numbers that the player draws


class Ending(NamedTuple):
    score: float  # the return that counts
    info: Mapping[str, Any]  # where `env.info_keys` are looked up
    values: Mapping[str, float] = {}  # of info keys, where the steps' own infos do not give them
    means: Mapping[str, float] = {}  # the mean return of the team and of each policy
    returns: Mapping[AgentId, float] = {}


class Scoring:
    """An episode is played once in each of the `seatings`. `ending` measures each play, and `result` joins the plays.

    This class scores a single agent. `agents` has the candidate, and then the stored agents among its opponents.
    """

    players_add_chance: bool = False  # and then episodes may repeat even in an env that draws each anew

    def player(self, agents: Sequence[Agent], settings: EvalSpec, kind: Any = PolicyPlayer) -> Player:
        """Returns a player for the whole env, in which a `kind` of player acts for each agent that is scored."""
        return kind(agents[0].policy, settings.deterministic)

    def ending(self, env: Any, own: Ending, keys: Sequence[str], score: str, policy_agents: PolicyAgents) -> Ending:
        """Returns what counts of a finished episode. `own` is what the env reported, and `score` is `eval.score`."""
        return own

    def seatings(self, request: Request, agents: Sequence[Agent], env: Any, code: UserCode) -> Iterator[Seating]:
        if isinstance(request, RuleRequest):
            yield Seating(RulePlayer(request.rule), has_rule=True)
        else:
            kind = RandomPlayer if isinstance(request, RandomRequest) else PolicyPlayer
            yield Seating(self.player(agents, request.task.eval, kind))

    def result(self, plays: Sequence[EpisodeResult], request: Request, env: Any) -> EpisodeResult:
        return plays[0]


class Team(Scoring):
    """The score is the mean return of the agents that `eval.score` names. Opponents take turns to play the rest."""

    def player(self, agents: Sequence[Agent], settings: EvalSpec, kind: Any = PolicyPlayer) -> Player:
        (agent, *others), deterministic = agents, settings.deterministic
        scored = agent.manifest.policy_agents.get(settings.score, agent.mapping)
        own = {each: kind(agent.policy_of(each), deterministic, each) for each in scored}
        lineups: list[Lineup] = [
            {each: own.get(each) or PolicyPlayer(other.policy_of(each), deterministic, each) for each in agent.mapping}
            for other in others or [agent]
        ]
        return MultiAgentPlayer(lineups, deterministic)

    def ending(self, env: Any, own: Ending, keys: Sequence[str], score: str, policy_agents: PolicyAgents) -> Ending:
        info, values = env.unwrapped.summary(), env.unwrapped.info_means(keys, policy_agents.get(score))
        means = mean_returns(info[RETURNS], policy_agents)
        returns = {agent: info[RETURNS].get(agent, 0.0) for agent in env.unwrapped.inner.possible_agents}
        return Ending(means.get(score_key(score), 0.0), info, values, means, returns)


class Game(Team):
    """An episode is one seed, which the candidate plays on every side against every opponent."""

    players_add_chance = True

    def seatings(self, request: Request, agents: Sequence[Agent], env: Any, code: UserCode) -> Iterator[Seating]:
        stored = {each.folder: Contestant.of_agent(each, request.task.eval.deterministic) for each in agents}
        for each in agents[1:]:
            require_same_wrappers(agents[0], each)

        def named(reference: str) -> Contestant:
            folder = pinned_folder(reference, request.candidate.folder)
            return stored[folder] if folder else Contestant.named(reference, env.action_space, code)

        own = named(RANDOM) if isinstance(request, RandomRequest) else stored[agents[0].folder]
        own = named(request.rule) if isinstance(request, RuleRequest) else own
        others = [*map(named, request.named_opponents.values()), *(stored[each.folder] for each in request.opponents)]
        for number, other in enumerate(others):
            for seat, side in enumerate(sides_of(actions := env.action_space)):
                yield Seating(seated(own, side, other, actions), own.is_rule or other.is_rule, f"game {number} {seat}")

    def result(self, plays: Sequence[EpisodeResult], request: Request, env: Any) -> EpisodeResult:
        return combined(plays, list(request.named_opponents), sides_of(env.action_space))


def scoring_for(settings: EvalSpec, env: Any) -> Scoring:
    return Game() if settings.opponents else Team() if isinstance(env.unwrapped, MultiAgentAdapter) else Scoring()
