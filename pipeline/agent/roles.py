"""What the agents' ids say about their roles, and about who plays together in a game."""

import re
from collections.abc import Iterable

from pipeline.spec import AgentId


def role_of(agent: AgentId) -> str:
    """Returns the agent's role, which is its id without the number at the end."""
    return re.sub(r"[\W_]*\d+$", "", str(agent)) or "agent"


def sides_of(agents: Iterable[AgentId]) -> list[list[AgentId]]:
    """Groups the agents into one side for each role. If all have the same role, each agent is a side by itself."""
    roles: dict[str, list[AgentId]] = {}
    for agent in (agents := list(agents)):
        roles.setdefault(role_of(agent), []).append(agent)
    return list(roles.values()) if len(roles) > 1 else [[agent] for agent in agents]
