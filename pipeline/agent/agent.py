"""The one `Agent` that evaluation and users' programs both go through."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import safetensors.numpy
from safetensors import SafetensorError

from pipeline.agent.manifest import FILE, Manifest, read_files, read_manifest
from pipeline.agent.policy import Actor, Policy
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import checked
from pipeline.errors import AgentError, PipelineError, describe
from pipeline.usercode import UserCode

_NEEDS_MASKS = (
    "this agent was trained with action masks, and could play an illegal move without them. Call "
    'act(observation, action_masks=env.unwrapped.action_masks()), or pass info["action_mask"].'
)


class Agent:
    """Policies by name, and the mapping from agents to them. Get one from `pipeline.load_agent`."""

    def __init__(self, folder: Path, manifest: Manifest, policies: dict[str, Policy]) -> None:
        self.folder, self.manifest, self.policies = folder, manifest, policies
        self.policy = policies[dict(manifest.mapping)[None]]
        self._actor = Actor(self.policy, rows=1)

    @classmethod
    def load(cls, folder: Path) -> "Agent":
        """Reads an agent folder. It unpickles nothing, and does not import the env."""
        manifest, checksums = read_manifest(folder)
        files = read_files(folder, checksums)
        code = UserCode(manifest.sources, kept=folder)
        try:
            policies = {
                name: Policy(described, safetensors.numpy.load(files[f"{name}.safetensors"]), code)
                for name, described in manifest.policies.items()
            }
        except (PipelineError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise AgentError(f"{folder / FILE}: its network cannot be rebuilt: {describe(error)}") from error
        return cls(folder, manifest, policies)

    @property
    def code(self) -> UserCode:
        return UserCode(self.manifest.sources, kept=self.folder)

    @property
    def observation_space(self) -> gym.Space:
        return self.policy.observations.own_space

    @property
    def action_space(self) -> gym.Space:
        return self.policy.actions.own_space

    def make_env(self, **kwargs: Any) -> gym.Env:
        """The env that the agent was trained on, with its wrappers. `kwargs` are laid over `env.kwargs`."""
        spec = self.manifest.env
        spec = spec.model_copy(update={"kwargs": spec.kwargs | kwargs})
        return EnvFactory(spec, self.code)()

    def reset(self) -> None:
        """Forgets the episode so far. Call it whenever the env is reset."""
        self._actor.reset()

    def act(self, observation: Any, *, deterministic: bool = True, action_masks: Any = None) -> Any:
        """The action for one observation, both in the env's own spaces. MaskablePPO needs `action_masks`."""
        if (action_masks is None) == self.policy.is_masked:
            raise AgentError(_NEEDS_MASKS if self.policy.is_masked else "only a MaskablePPO agent takes action_masks.")
        if self._actor.masks is not None:
            self._actor.masks[0] = checked(action_masks, self.action_space, AgentError)
        try:
            self._actor.observe(0, observation)
        except (LookupError, TypeError, ValueError) as error:
            is_reset_pair = isinstance(observation, tuple) and observation and isinstance(observation[-1], dict)
            fix = " Unpack it first: observation, info = env.reset()." if is_reset_pair else ""
            raise AgentError(
                f"act takes one observation from {self.observation_space}, and this is not one: {error}.{fix}"
            ) from None
        return self._actor.act(deterministic)[0]

    def __repr__(self) -> str:
        return f"<Agent {self.policy.manifest.algo} on {self.manifest.env.id}, step {self.manifest.step}>"
