"""What one export is made from, and the signals that it takes and gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.agent.agent import Agent
from pipeline.agent.policy import Policy
from pipeline.envs import signals
from pipeline.envs.actions import choices
from pipeline.envs.spaces import Part, readable_parts
from pipeline.exchange.export.wrappers import Absorbed


@dataclass(frozen=True)
class Subject:
    """One policy of an agent, with the wrappers that go into its files, and the folder for those.

    `outputs` has the optional outputs of an ONNX file, each with the factor that gives it the env's units.
    """

    agent: Agent
    policy: Policy
    folder: Path
    absorbed: Absorbed
    outputs: Mapping[str, float] = field(default_factory=dict)
    opset: int | None = None

    @cached_property
    def _parts(self) -> list[tuple[Part, spaces.Space]]:
        whole = self.absorbed.observation_space(self.policy)
        return [(part, reduce(getitem, part.path, whole)) for part in readable_parts(whole).values()]

    @property
    def observation_space(self) -> spaces.Space:
        """The parts of the observation that the files read, in the order of `row_of`."""
        return spaces.Tuple(space for _, space in self._parts)

    @property
    def action_space(self) -> spaces.Space:
        return self.absorbed.action_space(self.policy)

    def row_of(self, observation: Any) -> np.ndarray:
        parts = [np.ravel(reduce(getitem, part.path, observation)) for part, _ in self._parts]
        return np.concatenate(parts, dtype=np.float64)

    @cached_property
    def observation_names(self) -> list[str]:
        return self._names(self.observation_space, self.agent.manifest.env.observation_names, "observation")

    @cached_property
    def action_names(self) -> list[str]:
        return self._names(self.action_space, self.agent.manifest.env.action_names, "action")

    def _names(self, space: spaces.Space, given: tuple[str, ...], stem: str) -> list[str]:
        """The user's names are those of the env's own signals, which a wrapper outside the files may have changed."""
        is_own = len(given) == signals.width(space) and not self.absorbed.remaining
        return signals.names_of(space, given if is_own else (), stem)

    @property
    def mask_sizes(self) -> list[int]:
        return choices(self.policy.actions.space) if self.policy.is_masked else []

    @property
    def mask_size(self) -> int:
        return sum(self.mask_sizes)

    def ranges_seen(self) -> Iterator[tuple[float, float] | None]:
        """Yields the range that each observation had in training, if that is known in the units of the files."""
        known = {} if self.absorbed.observation_steps else self.policy.ranges
        by_path = {part.path: known.get(key) for key, part in self.policy.observations.parts.items()}
        for part, space in self._parts:
            own = by_path.get(part.path)
            yield from [None] * signals.width(space) if own is None else zip(*own.reshape(2, -1).tolist(), strict=True)
