"""An env with several agents as one Gymnasium env, so that the vec env, its workers and the probe can run it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from pipeline import stats
from pipeline.envs.mask_formats import checked, mask_in
from pipeline.envs.multi_agent.dict_style import TupleAgents, TurnBased
from pipeline.envs.spaces import JointSpace
from pipeline.errors import InputError, RunError

if TYPE_CHECKING:
    from pipeline.envs.multi_agent.parallel_api import ByAgent, ParallelEnvAdapter

TURN, RETURNS = "turn", "returns"  # in every info; in that of an episode's last step
MASKS, STATE = "masks", "state"  # in every info, once `share` has asked for them
INFOS = "infos"  # once `share` has asked for it, a step's info also has each agent's own, under the agent's id
REWARD, TERMINATED, TRUNCATED, ACTS_NEXT = range(4)  # the rows of a turn, which has a column for each agent


class MultiAgentAdapter(gym.Env):
    """An env whose observation holds each agent's latest one. Actions for agents that do not act next are ignored.

    Each agent's reward and flags are in the info. `inner` has the user's wrappers, and `unshaped` lies beneath them.
    """

    _shared: Sequence[str] = ()
    latest_infos: Mapping[Any, Any] = {}

    def __init__(self, inner: ParallelEnvAdapter, unshaped: ParallelEnvAdapter, info_keys: Sequence[str]) -> None:
        self.inner, self.unshaped, self._info_keys = inner, unshaped, info_keys
        self.observation_space = JointSpace([(agent, own[0]) for agent, own in inner.agent_spaces.items()])  # type: ignore[misc]
        self.action_space = JointSpace([(agent, copy.deepcopy(own[1])) for agent, own in inner.agent_spaces.items()])  # type: ignore[misc]
        self.metadata, self.render_mode = inner.metadata, inner.render_mode
        self.has_time_limit = bool(unshaped.limit or getattr(unshaped.unwrapped, "max_cycles", None))
        (blanks := copy.deepcopy(self.observation_space)).seed(0)
        self._blanks: dict[Any, Any] = dict(blanks.sample())  # they stand in for agents that have yet to appear
        self._latest, self._infos = self._blanks, dict[Any, Any]()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, self.latest_infos = self.inner.reset(seed=seed, options=options)
        self._latest, self._infos = self._blanks | observations, {}
        return self._latest, {TURN: self._turn({}, {}, {})} | self._shared_now()

    def step(self, action: Any) -> Any:
        observations, rewards, terminations, truncations, infos = self.inner.step(action)
        self._latest = self._latest | observations
        self._infos |= infos
        self.latest_infos = infos
        info = {TURN: self._turn(rewards, terminations, truncations)} | self._shared_now()
        if self.inner.is_over:
            info = self.summary() | info
        if INFOS in self._shared:
            info = {**infos, **info}  # type: ignore[dict-item]
        return self._latest, sum(rewards.values()), self.inner.is_over, False, info

    @property
    def is_adapted(self) -> bool:
        """Returns whether the env is turn-based, or has its agents in Tuple spaces."""
        return isinstance(self.unshaped.inner, TurnBased | TupleAgents)

    def turn_by_agent(self, info: Mapping[str, Any]) -> dict[Any, np.ndarray]:
        """Returns each agent's column of `info[TURN]`. The info must come from this instance."""
        return dict(zip(self.inner.possible_agents, info[TURN].T, strict=True))

    def order_agents(self, agents: Sequence[Any]) -> None:
        """Sets the order of a turn's columns. Instances that are trained on together must agree on it."""
        if set(agents) != set(own := self.inner.possible_agents):
            fault = f"one instance has the agents {agents!r:.200}, and another {own!r:.200}"
            raise InputError.of("env", f"{fault}. List every agent's id in self.possible_agents.")
        self.inner.possible_agents = list(agents)

    def share(self, keys: Sequence[str]) -> None:
        self._shared = keys

    def _shared_now(self) -> dict[str, Any]:
        shared: dict[str, Any] = {STATE: self.state()} if STATE in self._shared else {}
        if MASKS in self._shared:
            shared[MASKS] = {each: self.masks_of(each) for each in self.inner.agents}
        return shared

    def state(self) -> np.ndarray | None:
        """Returns the env's global state as a flat array, or None if the env has no `state()`."""
        if not callable(getattr(self.unshaped.unwrapped, "state", None)):
            return None
        with suppress(NotImplementedError):
            return np.array(self.unshaped.unwrapped.state(), np.float32).ravel()
        return None

    def masks_of(self, agent: Any) -> np.ndarray | None:
        """Returns the masks of an agent that acts next, from its info or its observation, or None if it has none."""
        masks, space = mask_in(self.latest_infos.get(agent)), self.inner.agent_spaces[agent][1]
        if (masks := mask_in(self._latest[agent]) if masks is None else masks) is None:
            return None
        if isinstance(space, gym.spaces.Discrete) and np.shape(masks) == (space.n,) and np.count_nonzero(masks):
            return np.array(masks, bool)
        return checked(masks, space, lambda fault: RunError(f"on {agent!r}'s turn, {fault}"))

    def summary(self) -> dict[str, Any]:
        """Returns each agent's return so far, and each info key's mean over the agents that gave it."""
        return self.info_means(self._info_keys) | {RETURNS: dict(self.unshaped.returns)}

    def info_means(self, keys: Sequence[str], agents: Sequence[Any] | None = None) -> dict[str, Any]:
        """Returns each key's mean over the latest infos of those agents, or by default of all agents."""
        own = self._infos.values() if agents is None else [self._infos.get(agent) for agent in agents]
        found, infos = {}, [info for info in (self._infos, *own) if isinstance(info, Mapping)]
        for key in keys:
            with suppress(TypeError, ValueError, ZeroDivisionError):
                found[key] = stats.mean([float(info[key]) for info in infos if key in info])
        return found

    def _turn(self, *rows: ByAgent) -> np.ndarray:
        agents, acting = self.inner.possible_agents, set(self.inner.agents)
        return np.array([*([row.get(a, 0) for a in agents] for row in rows), [a in acting for a in agents]], float)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.inner, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self.inner, name)

    def set_wrapper_attr(self, name: str, value: Any, **_: Any) -> bool:
        setattr(self.inner.unwrapped, name, value)
        return True

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        self.inner.close()
