"""Which policy plays which agent, and the scores that follow from that."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline import stats
from pipeline.agent.roles import role_of
from pipeline.envs.spaces import JointSpace, ObservationAdapter, Spaces, is_image, layout
from pipeline.errors import InputError, Problem, suggest
from pipeline.spec import TEAM, AgentId

POLICY = "policy"  # the one policy of a single-agent env, whose agent has the id None
PolicyAgents = dict[str, list[Any]]  # by policy: the ids of its agents


def assign(policies: str | Mapping[str, list[AgentId]], own: Spaces) -> PolicyAgents:
    """Returns each policy's agents, in the env's order, given the `policies` key and the env's spaces."""
    if not isinstance(own[1], JointSpace):
        if policies != "auto":
            raise InputError.of("policies", "applies to an env with several agents, and this one has one. Remove it.")
        return {POLICY: [None]}
    agents: list[Any] = list(own[1])
    if policies == "auto":
        return _by_role(agents, own)
    if policies == "separate":
        return _named([(f"agent_{agent}" if isinstance(agent, int) else agent, [agent]) for agent in agents])
    policy_agents = {"shared": agents} if isinstance(policies, str) else policies
    if problems := [*_misassigned(policy_agents, agents)] or [*_misfits(policy_agents, own)]:
        raise InputError(*(Problem("policies", problem) for problem in problems))
    return {name: [agent for agent in agents if agent in ids] for name, ids in sorted(policy_agents.items())}


def spaces_of(agent: AgentId | None, own: Spaces) -> Spaces:
    return own if agent is None else (own[0][agent], own[1][agent])


def _by_role(agents: list[AgentId], own: Spaces) -> PolicyAgents:
    groups: list[tuple[str, list[AgentId]]] = []
    for agent in agents:
        role = role_of(agent)
        if fitting := [ids for name, ids in groups if name == role and not _difference(agent, ids[0], own)]:
            fitting[0].append(agent)
        else:
            groups.append((role, [agent]))
    return _named(groups)


def _named(groups: list[tuple[str, list[AgentId]]]) -> PolicyAgents:
    """Gives each group of agents a name that is safe as a file's name, and is unique even if case is ignored."""
    policy_agents: PolicyAgents = {}
    for wanted, agents in groups:
        name = stem = re.sub(r"[^\w-]+", "_", wanted)[:40] or "agent"
        taken, number = {TEAM, *map(str.casefold, policy_agents)}, 1
        while name.casefold() in taken:
            name = f"{stem}-{(number := number + 1)}"
        policy_agents[name] = agents
    return policy_agents


def _misassigned(policy_agents: Mapping[str, list[AgentId]], agents: list[AgentId]) -> Iterator[str]:
    uses = Counter(agent for ids in policy_agents.values() for agent in ids)
    for agent, count in uses.items():
        if agent not in agents:
            yield f"the env has no agent {agent!r}. {nearest(agent, agents)}"
        elif count > 1:
            names = " and ".join(name for name, ids in policy_agents.items() if agent in ids)
            yield f"agent {agent!r} is mapped twice, in {names}. Give it one policy."
    for agent in agents:
        if str(agent) not in map(str, uses):
            yield f"agent {agent!r} has no policy. Add it to {' or '.join(policy_agents)}, or give it one of its own."


def nearest(wrong: Any, agents: list[AgentId]) -> str:
    """Returns a sentence that suggests the agent id which was probably meant."""
    if twins := [agent for agent in agents if str(agent) == str(wrong)]:
        return f"Its id is {'the integer' if isinstance(twins[0], int) else 'the text'} {twins[0]!r}."
    return suggest(str(wrong), map(str, agents), otherwise=f"The ids are {agents!r:.200}.")


def _misfits(policy_agents: Mapping[str, list[AgentId]], own: Spaces) -> Iterator[str]:
    for name, (first, *others) in policy_agents.items():
        for agent in others:
            if difference := _difference(agent, first, own):
                fix = "Give them separate policies, or use policies=auto."
                yield f"agent {agent!r} does not fit the policy {name}: {difference}. {fix}"


def _difference(agent: AgentId, other: AgentId, own: Spaces) -> str | None:
    """Says why two agents cannot share a policy, or returns None if they can.

    Their observations may differ in bounds and precision. Their action spaces must match, as actions are clipped.
    """
    (seen, done), (other_seen, other_done) = spaces_of(agent, own), spaces_of(other, own)
    if layout(seen) != layout(other_seen) or _kinds(seen) != _kinds(other_seen):
        return f"its observations are {seen}, and those of {other!r} are {other_seen}"
    return None if done == other_done else f"its actions are {done}, and those of {other!r} are {other_done}"


def _kinds(space: spaces.Space) -> list[Any]:
    """Returns the type that each part is read as. A policy casts every agent's observations to its first agent's."""
    parts = (part.space for part in ObservationAdapter(space).parts.values())
    return [(is_image(part), "float" if np.issubdtype(part.dtype, np.floating) else part.dtype) for part in parts]


def score_key(score: str) -> str:
    return f"mean_per_agent/{score}"


def mean_returns(returns: Mapping[AgentId, float], policy_agents: PolicyAgents) -> dict[str, float]:
    """Returns, for the team and for each policy, the mean return of its agents that took part in the episode."""
    groups = {TEAM: list(returns), **policy_agents}
    own = {name: [returns[agent] for agent in agents if agent in returns] for name, agents in groups.items()}
    return {score_key(name): stats.mean(values) for name, values in own.items() if values}


def check_score(score: str, policy_agents: PolicyAgents) -> None:
    if score != TEAM and None in policy_agents.get(POLICY, ()):
        raise InputError.of("eval.score", "applies to an env with several agents, and this one has one. Remove it.")
    if score != TEAM and score not in policy_agents:
        names = ", ".join([TEAM, *policy_agents])
        raise InputError.of("eval.score", f"there is no policy {score}. Choose from: {names}.")
