"""Episodes with several agents. The candidate plays those that are scored, and opponents take turns at the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.agent.agent import Agent
from pipeline.agent.mapping import mean_returns, score_key
from pipeline.agent.policy import PolicyRunner
from pipeline.envs.multi_agent import ACTS_NEXT, RETURNS, TERMINATED, TRUNCATED, TURN
from pipeline.errors import AgentError
from pipeline.evaluation.envs import Arena, RandomActor
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult
from pipeline.spec import AgentId

Seats = dict[AgentId, PolicyRunner | RandomActor]


class Match:
    """Episode i is against opponent i modulo their number. With none, the candidate plays every agent."""

    def __init__(self, arena: Arena, agent: Agent, opponents: Sequence[Agent], at_random: bool) -> None:
        self._arena, self._policy_agents, self._score = arena, agent.manifest.policy_agents, arena.task.eval.score
        scored = self._policy_agents.get(self._score, list(agent.mapping))
        for opponent in opponents:
            try:
                arena.check_fit(opponent)
            except AgentError as error:
                raise AgentError(f"its opponent {opponent.folder} cannot play under its wrappers: {error}") from None
        own: Seats = {
            a: RandomActor(agent.policy_of(a)) if at_random else PolicyRunner(agent.policy_of(a), BLOCK) for a in scored
        }
        self._lineups: list[Seats] = [
            {each: own.get(each) or PolicyRunner(other.policy_of(each), BLOCK) for each in agent.mapping}
            for other in opponents or [agent]
        ]

    def play(self, seeds: Mapping[int, int]) -> list[EpisodeResult]:
        """As `Arena.play`."""
        arena, deterministic = self._arena, self._arena.task.eval.deterministic
        seats = {number % BLOCK: self._lineups[number % len(self._lineups)] for number in seeds}
        actors = list(dict.fromkeys(actor for lineup in self._lineups for actor in lineup.values()))
        for actor in actors:
            actor.reset()
        running = {number % BLOCK: arena.start(number % BLOCK, seed) for number, seed in seeds.items()}
        outcomes = {}
        while running:
            observed = {actor: np.zeros(BLOCK, bool) for actor in actors}
            for row, (_, statistics, observations) in running.items():
                for agent, turn in zip(statistics.action_space, statistics.latest_info[TURN].T, strict=True):  # type: ignore[call-overload]
                    if turn[TERMINATED] or turn[TRUNCATED]:
                        seats[row][agent].reset(row)
                    if turn[ACTS_NEXT]:
                        seats[row][agent].observe(row, observations[agent])
                        observed[seats[row][agent]][row] = True
            # Every actor draws at every step, so that an episode's draws do not depend on its neighbours.
            actions = {a: a.act(deterministic, rows) for a, rows in observed.items() if rows.any() or not deterministic}
            for row, (env, statistics, _) in list(running.items()):
                joint = {agent: actions[actor][row] for agent, actor in seats[row].items() if observed[actor][row]}
                running[row] = env, statistics, env.step(joint)[0]
                if statistics.completed or statistics.length >= arena.cap:
                    outcomes[row] = self._conclude(row, running.pop(row)[0].unwrapped)
        return [outcomes[number % BLOCK] for number in seeds]

    def _conclude(self, row: int, game: Any) -> EpisodeResult:
        info = game.summary()
        outcome, means = self._arena.conclude(row, info), mean_returns(info[RETURNS], self._policy_agents)
        returns = tuple(info[RETURNS].get(agent, 0.0) for agent in game.action_space)
        return EpisodeResult(means.get(score_key(self._score), 0.0), outcome.capped, outcome.info | means, returns)
