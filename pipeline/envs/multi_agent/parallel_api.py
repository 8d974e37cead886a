"""Adapts any env with several agents to PettingZoo's parallel API, and keeps each agent's own score."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from gymnasium.utils import seeding

from pipeline.envs.multi_agent.agent_spaces import AgentSpaces, first_observations
from pipeline.envs.multi_agent.dict_style import ALL, Forwarding, reset_arguments
from pipeline.envs.wrappers.gym_compatibility import one_number
from pipeline.errors import RunError
from pipeline.spec import AgentId

try:
    from pettingzoo import ParallelEnv
except ImportError:  # a dict-style env needs no extra
    ParallelEnv = object

ByAgent = dict[AgentId, Any]


class ParallelEnvAdapter(Forwarding, ParallelEnv):  # type: ignore[misc]
    """An env with the parallel API. `agents` act next, while in a dict-style env others may be waiting their turn.

    `returns` has the sum of the rewards of each agent that has been observed or paid in this episode.
    """

    def __init__(self, inner: Any, agent_spaces: AgentSpaces, limit: int | None) -> None:
        self.inner, self.agent_spaces, self.limit = inner, agent_spaces, limit
        self.possible_agents = list(agent_spaces)
        self.metadata = dict(getattr(inner, "metadata", {}))
        self.render_mode = getattr(inner, "render_mode", None)
        self._lists_agents = callable(getattr(inner, "observation_space", None))
        self._takes = reset_arguments(inner)
        self._start({})

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self.agent_spaces[agent][0]

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self.agent_spaces[agent][1]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None and "seed" not in self._takes:
            self.inner.np_random = seeding.np_random(seed)[0]
            if callable(old_way := getattr(self.inner, "seed", None)):
                old_way(seed)
        given: dict[str, Any] = {"seed": seed, "options": options}
        observations, infos = first_observations(self.inner.reset(**{name: given[name] for name in self._takes}))
        self._start(self._by_agent(observations, "reset", "observations"))
        return observations, infos

    def _start(self, observations: ByAgent) -> None:
        listed = getattr(self.inner, "agents", observations) if self._lists_agents and observations else observations
        self.agents = [agent for agent in self.agent_spaces if agent in observations and agent in listed]
        if observations and not self.agents:
            fix = "Set it there, to a new list of the agents that start: self.agents = list(self.possible_agents)."
            raise RunError(f"the env's reset() left self.agents empty, so nobody can act. {fix}")
        self.returns = dict.fromkeys(self.agents, 0.0)
        self._reported = set(observations)
        self.is_over, self._steps = False, 0
        self._alive = set(self.agents)

    def step(self, actions: Mapping[AgentId, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Steps the env. Actions for agents that have left are ignored, and each agent's ending is flagged once."""
        try:
            actions = {agent: actions[agent] for agent in self.agents}
        except (LookupError, TypeError):
            raise RunError(f"step takes a dict with an action for each of {self.agents!r:.200}.") from None
        observations, rewards, ends, cuts, infos = self._answer(actions)
        self._steps += 1
        is_dict_style = ALL in ends or ALL in cuts
        listed = getattr(self.inner, "agents", None) if self._lists_agents and not is_dict_style else None
        all_end, all_cut = ends.get(ALL), cuts.get(ALL) or self._steps == self.limit
        for agent in observations:
            if listed is not None:
                is_joining = agent in listed
            else:  # one that has left may go on being reported, and is back only after a gap or if its flags say so
                is_back = (agent in ends or agent not in self._reported) and not (ends.get(agent) or cuts.get(agent))
                is_joining = agent not in self.returns or is_back
            if is_joining and agent not in self._alive:
                self._alive.add(agent)
                self.returns.setdefault(agent, 0.0)
        self._reported = set(observations)
        rewards = {agent: r if type(r) is float else one_number(r) for agent, r in rewards.items()}
        for agent, reward in rewards.items():
            if reward or agent in self.returns:  # a zero may only stand for an agent that has yet to appear
                self.returns[agent] = self.returns.get(agent, 0.0) + reward
        terminations, truncations = {}, {}
        for agent in [agent for agent in self.agent_spaces if agent in self._alive]:
            has_gone = all_end or (listed is not None and agent not in listed)
            terminations[agent] = bool(ends.get(agent) or (has_gone and not cuts.get(agent)))
            truncations[agent] = bool(not terminations[agent] and (cuts.get(agent) or all_cut))
            if terminations[agent] or truncations[agent]:
                self._alive.remove(agent)
        self.agents = [agent for agent in self.agent_spaces if agent in self._alive and agent in observations]
        self.is_over = bool(all_end or all_cut or not (self._alive or is_dict_style))
        return observations, rewards, terminations, truncations, infos

    def _answer(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        match result := self.inner.step(actions):
            case observations, rewards, Mapping() as ends, Mapping() as cuts, infos:
                pass
            case observations, rewards, Mapping() as dones, infos:
                late = {key for key, info in (infos or {}).items() if _says_time_is_up(info)}
                cuts = {key: done and (key in late or (key == ALL and bool(late))) for key, done in dones.items()}
                ends = {key: done and not cuts[key] for key, done in dones.items()}
            case _:
                parts = "observations, rewards, terminations, truncations and infos, each a dict by agent id"
                raise RunError(f"the env's step() returned {result!r:.80}. It must return {parts}.")
        observations = self._by_agent(observations, "step", "observations")
        return observations, self._by_agent(rewards, "step", "rewards"), dict(ends), dict(cuts), infos or {}

    def _by_agent(self, values: Any, method: str, what: str) -> ByAgent:
        if not isinstance(values, Mapping):
            raise RunError(f"the env's {method}() returned the {what} {values!r:.80}. They must be a dict by agent id.")
        if not values.keys() <= self.agent_spaces.keys():
            unknown = next(key for key in values if key not in self.agent_spaces)
            fault = f"has {what} for {unknown!r}, but its agents are {self.possible_agents!r:.200}"
            raise RunError(f"the env's {method}() {fault}. List every agent's id in self.possible_agents.")
        return dict(values)

    def render(self) -> Any:
        return self.inner.render()

    def state(self) -> Any:
        return self.inner.state()

    def close(self) -> None:
        if hasattr(self.inner, "close"):
            self.inner.close()


def _says_time_is_up(info: Any) -> bool:
    return isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
