"""The one `Agent` that evaluation and users' programs both go through."""

import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from pipeline.agent.estimates import unit_of
from pipeline.agent.manifest import FILE, WRAPPER_STATE, Manifest, read_files, read_manifest
from pipeline.agent.mapping import nearest
from pipeline.agent.policy import Policy, PolicyRunner
from pipeline.envs.finite import observation_fault
from pipeline.envs.make import EnvFactory
from pipeline.envs.mask_formats import checked, mask_in
from pipeline.envs.multi_agent.adapter import MultiAgentAdapter
from pipeline.envs.spaces import JointSpace
from pipeline.envs.wrappers.wrapper_state import FrozenStatistics, State
from pipeline.errors import AgentError, PipelineError, describe
from pipeline.spec import AgentId, calls
from pipeline.usercode import UserCode

_NEEDS_MASKS = (
    "this agent was trained with action masks, and could play an illegal move without them. Call "
    'act(observation, action_masks=env.unwrapped.action_masks()), or pass info["action_mask"].'
)
_TAKES_NO_MASKS = "only an agent that was trained with masks takes action_masks. Train it with algo.use_masks=true."


class Agent:
    """Policies by name, and the mapping from agents to them. Get one from `pipeline.load_agent`."""

    def __init__(self, folder: Path, manifest: Manifest, policies: dict[str, Policy], wrapper_state: State) -> None:
        self.folder, self.manifest, self.policies, self.wrapper_state = folder, manifest, policies, wrapper_state
        self.mapping: dict[Any, str] = dict(manifest.mapping)
        self._actors = {agent: PolicyRunner(policies[name], rows=1) for agent, name in self.mapping.items()}
        self.lock = threading.RLock()  # for the actors' buffers, and the distribution that an SB3 policy keeps

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @classmethod
    def load(cls, folder: Path) -> "Agent":
        """Reads an agent folder. It unpickles nothing, and does not import the env."""
        manifest, checksums = read_manifest(folder)
        files = read_files(folder, checksums)
        code = UserCode(manifest.sources, kept=folder)
        try:
            tensors = {name: safetensors.numpy.load(files[f"{name}.safetensors"]) for name in manifest.policies}
            policies = {name: Policy(described, tensors[name], code) for name, described in manifest.policies.items()}
            wrapper_state = safetensors.numpy.load(files[WRAPPER_STATE]) if WRAPPER_STATE in files else {}
        except (PipelineError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise AgentError(f"{folder / FILE}: its network cannot be rebuilt: {describe(error)}") from error
        return cls(folder, manifest, policies, wrapper_state)

    @property
    def code(self) -> UserCode:
        return UserCode(self.manifest.sources, kept=self.folder)

    @property
    def is_multi_agent(self) -> bool:
        return None not in self.mapping

    @property
    def policy(self) -> Policy:
        """Returns the policy, for an env that has only one agent."""
        return self.policy_of(None)

    def policy_of(self, agent_id: AgentId | None) -> Policy:
        return self.policies[self.mapping[agent_id]]

    def mask_size(self, agent_id: AgentId | None) -> int:
        """Returns the number of flags in that agent's action masks, or zero if it was trained without masks."""
        masks = self._actors[agent_id].masks
        return 0 if masks is None else masks.shape[1]

    @property
    def observation_space(self) -> gym.Space:
        return self._space(lambda policy: policy.observations.own_space)

    @property
    def action_space(self) -> gym.Space:
        return self._space(lambda policy: policy.actions.own_space)

    def _space(self, of: Callable[[Policy], gym.Space]) -> gym.Space:
        by_agent = [(agent, of(self.policy_of(agent))) for agent in self.mapping]
        return JointSpace(by_agent) if self.is_multi_agent else by_agent[0][1]

    def make_env(self, **kwargs: Any) -> Any:
        """Builds the env that the agent was trained on, with its wrappers. `kwargs` override `env.kwargs`.

        Wrappers that learn are frozen. With several agents, it has PettingZoo's parallel API.
        """
        env = self.factory(**kwargs)()
        if self.wrapper_state:
            return FrozenStatistics(env, self.wrapper_state)
        return env.unwrapped.inner if isinstance(env.unwrapped, MultiAgentAdapter) else env

    def factory(self, **kwargs: Any) -> EnvFactory:
        spec = self.manifest.env
        return EnvFactory(spec.replace(kwargs=spec.kwargs | kwargs), self.code)

    def reset(self, agent_id: AgentId | None = None) -> None:
        """Forgets the episode so far. Call it whenever the env is reset, or with the id of an agent that has left."""
        if agent_id is not None:
            self._require_known(agent_id)
        with self.lock:
            for actor in self._actors.values() if agent_id is None else [self._actors[agent_id]]:
                actor.reset()

    def act(
        self, observation: Any, agent_id: AgentId | None = None, *, deterministic: bool = True, action_masks: Any = None
    ) -> Any:
        """Returns the action for one observation. Both are in the spaces of `make_env()`, which has `env.wrappers`.

        An agent that was trained with masks needs `action_masks`, unless the observation has an `action_mask`.
        An observation that holds a NaN or an inf is refused.

        With several agents, it maps `{id: observation}` to `{id: action}`, with masks as `{id: mask}`, or serves
        the one of `agent_id`.

        Threads may call it at once, and then take turns. Stacked frames and an LSTM's state are those of one
        episode, though, so such an agent must be loaded once for each episode that is played at the same time.
        """
        if agent_id is not None or not self.is_multi_agent:
            self._require_known(agent_id)
            with self.lock:
                return self._observing(agent_id, observation, action_masks).act(deterministic)[0]
        if not isinstance(observation, Mapping):
            raise AgentError(f"act got a {type(observation).__name__}.{_unpacking(observation)} {self._usage()}")
        if not isinstance(action_masks, Mapping | None):
            raise AgentError("with observations by agent id, action_masks must be a dict by agent id too.")
        for agent in [*observation, *(action_masks or ())]:
            self._require_known(agent)
        with self.lock:
            masks = action_masks or {}
            return {
                agent: self._observing(agent, own, masks.get(agent)).act(deterministic)[0]
                for agent, own in observation.items()
            }

    def action_probabilities(
        self, observation: Any, agent_id: AgentId | None = None, *, action_masks: Any = None
    ) -> np.ndarray:
        """Returns the probability of each discrete action. Several choices follow one another, as in their masks.

        Like `action_values` and `value`, it changes no stacked frames or memory. So call it before `act` in a step.
        """
        return self._estimate("action_probabilities", observation, agent_id, action_masks)

    def action_values(
        self, observation: Any, agent_id: AgentId | None = None, *, action_masks: Any = None
    ) -> np.ndarray:
        """Returns the Q-value of each action, for DQN and QR-DQN. That of an illegal action is minus infinity."""
        return self._estimate("action_values", observation, agent_id, action_masks)

    def value(self, observation: Any, agent_id: AgentId | None = None, *, action_masks: Any = None) -> float:
        """Returns the critic's estimate of the discounted sum of the training rewards to come."""
        return float(self._estimate("value", observation, agent_id, action_masks))

    def _estimate(self, name: str, observation: Any, agent_id: AgentId | None, action_masks: Any) -> Any:
        self._require_known(agent_id)
        policy = self.policy_of(agent_id)
        unit = unit_of(name, policy.network, self.manifest.job, policy.reward_scale)
        with self.lock:
            return unit * self._observing(agent_id, observation, action_masks).estimate(name)[0]

    def _require_known(self, agent_id: Any) -> None:
        if not self.is_multi_agent and agent_id is not None:
            raise AgentError("this agent's env has one agent, so act takes no agent_id. Call act(observation).")
        if not isinstance(agent_id, Hashable) or isinstance(agent_id, bool) or agent_id not in self.mapping:
            hint = "That is a policy." if str(agent_id) in self.policies else nearest(agent_id, list(self.mapping))
            raise AgentError(f"the env has no agent {agent_id!r:.80}. {hint} {self._usage()}")

    def _usage(self) -> str:
        first = next(iter(self.mapping))
        return f"Call act({{{first!r}: observation, ...}}) for several agents, or act(observation, agent_id={first!r})."

    def _observing(self, agent_id: AgentId | None, observation: Any, action_masks: Any) -> PolicyRunner:
        """Checks the observation and the masks, and returns that agent's runner once it has them."""
        actor, policy = self._actors[agent_id], self.policy_of(agent_id)
        if action_masks is None and policy.is_masked:
            action_masks = mask_in(observation)
        if (action_masks is None) == policy.is_masked:
            raise AgentError(_NEEDS_MASKS if policy.is_masked else _TAKES_NO_MASKS)
        if actor.masks is not None:
            actor.masks[0] = checked(action_masks, policy.actions.own_space, AgentError)
        try:
            if fault := observation_fault(observation, policy.observations.parts.values()):
                whose = "" if agent_id is None else f" for agent {agent_id!r}"
                raise AgentError(f"act got {fault}{whose}. Replace that value, since it would decide the action.")
            policy.observations.check_choices(observation)
            actor.observe(0, observation)
        except (LookupError, TypeError, ValueError) as error:
            whose, usage = ("", "") if agent_id is None else (f" for agent {agent_id!r}", f" {self._usage()}")
            is_keyed_by_agent = isinstance(observation, Mapping) and agent_id in observation
            fault = "it has those of all agents" if is_keyed_by_agent else str(error)
            expected = f"act takes one observation{whose} from {policy.observations.own_space}"
            if wrappers := ", ".join(name for name, _ in calls(self.manifest.env.wrappers)):
                usage += f" It is one of make_env(), which has the wrappers {wrappers}."
            raise AgentError(f"{expected}, and this is not one: {fault}.{_unpacking(observation)}{usage}") from None
        return actor

    def __repr__(self) -> str:
        algo = next(iter(self.manifest.policies.values())).algo
        policies = f", policies {', '.join(self.policies)}" if self.is_multi_agent else ""
        return f"<Agent {algo} on {self.manifest.env.id}, step {self.manifest.step}{policies}>"


def _unpacking(observation: Any) -> str:
    is_reset_pair = isinstance(observation, tuple) and observation and isinstance(observation[-1], dict)
    return " Unpack it first: observation, info = env.reset()." if is_reset_pair else ""
