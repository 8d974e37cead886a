"""What the parallel envs show after a step, and each agent's part of it."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from pipeline.envs.multi_agent.adapter import MASKS
from pipeline.envs.spaces import Batch, ObservationAdapter
from pipeline.envs.vec_env.group import Info


class Observed(NamedTuple):
    """The envs' joint observations. `infos` has, for each env, the info that came with its observations."""

    batch: Batch
    infos: list[Info]

    def masks(self, agents: list[Any], width: int) -> np.ndarray:
        """Returns action masks with a row for each env and agent. An agent that does not act next may do anything."""
        masks = np.ones((len(self.infos), len(agents), width), np.int8)
        for env, info in enumerate(self.infos):
            for agent, own in info[MASKS].items():
                if own is not None and agent in agents:
                    masks[env, agents.index(agent)] = own
        return masks.reshape(-1, width)


def keys_of(agent: Any, joint_space: spaces.Dict) -> dict[str, str]:
    """Returns, for each part of the agent's observation, its key in a joint batch."""
    by_path = {part.path: key for key, part in ObservationAdapter(joint_space).parts.items()}
    return {key: by_path[(agent, *part.path)] for key, part in ObservationAdapter(joint_space[agent]).parts.items()}
