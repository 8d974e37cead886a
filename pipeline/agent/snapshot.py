"""Writes SB3 networks, with the preprocessing around them, as an agent folder."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from pipeline.agent import policy_kwargs
from pipeline.agent.manifest import WRAPPER_STATE, Manifest, Normalize, PolicyManifest, Stack, write_manifest
from pipeline.agent.mapping import PolicyAgents
from pipeline.agent.mixed_actions import has_masks
from pipeline.agent.policy import NETWORK, RANGES, REWARD_SCALE, STATISTICS, Tensors, network_tensors, weights_sha256
from pipeline.agent.preprocessing import moments_of
from pipeline.agent.q_policies import DuelingPolicy
from pipeline.agent.space_codec import encode_space
from pipeline.envs.spaces import Spaces
from pipeline.envs.wrappers.wrapper_state import LastNormalizer, Learned
from pipeline.fields import Kwargs
from pipeline.spec import AlgoSpec, EnvSpec, JobSpec
from pipeline.storage.store import staged
from pipeline.usercode import UserCode, split

Preprocessing = list[Stack | VecNormalize]
_TINY_REWARD = 2.0**-60  # which a normaliser scales, and does not clip


@dataclass(frozen=True)
class PolicySnapshot:
    """A copy of a policy as it is at one moment of training."""

    manifest: PolicyManifest
    weights: Tensors
    statistics: Tensors
    reward_scale: float = 1.0  # what the rewards that the network gets are divided by, or 0 if that is unknown
    ranges: Tensors = field(default_factory=dict)  # as `ObservedRanges` gives them

    @classmethod
    def take(
        cls, network: BasePolicy, given: Kwargs, algo: AlgoSpec, own_spaces: Spaces, preprocessing: Preprocessing
    ) -> "PolicySnapshot":
        """Copies the network and its preprocessing. `given` has the kwargs that the network was built with."""
        steps: list[Any] = []
        statistics: Tensors = {}
        normalizer = next((step for step in preprocessing if isinstance(step, VecNormalize)), None)
        scaled = float(normalizer.normalize_reward(np.array([_TINY_REWARD]))[0]) if normalizer else _TINY_REWARD
        for step in preprocessing:
            if isinstance(step, Stack):
                steps.append(step)
            elif step.norm_obs:
                moments = moments_of(step)
                steps.append(Normalize(keys=tuple(moments), clip=step.clip_obs, epsilon=step.epsilon))
                for key, moment in moments.items():
                    statistics |= {f"{n}/{key}": np.array(getattr(moment, n)) for n in ("mean", "var", "count")}
        manifest = PolicyManifest(
            algo=algo.name,
            policy_class=algo.policy if split(algo.policy)[0] else policy_kwargs.class_path(type(network)),
            policy_kwargs=policy_kwargs.written_out(network, given, algo.policy_kwargs),
            observation_space=encode_space(own_spaces[0]),
            action_space=encode_space(own_spaces[1]),
            preprocessing=tuple(steps),
            adds_masks=has_masks(network.observation_space),
            is_dueling=isinstance(network, DuelingPolicy),
        )
        return cls(manifest, network_tensors(network), statistics, _TINY_REWARD / scaled if scaled else 0.0)

    def starting_with(self, wrapper: LastNormalizer) -> "PolicySnapshot":
        """Returns the same policy, with that wrapper's normalisation as its first step of preprocessing."""
        step = Normalize(keys=("",), clip=math.inf, epsilon=wrapper.epsilon, prefix=wrapper.prefix)
        steps, space = (step, *self.manifest.preprocessing), encode_space(wrapper.input_space)
        statistics = self.statistics | {f"{name}/": values for name, values in wrapper.moments.items()}
        manifest = self.manifest.replace(observation_space=space, preprocessing=steps)
        return replace(self, manifest=manifest, statistics=statistics, ranges={})  # which were of its results

    @property
    def tensors(self) -> Tensors:
        weights = {NETWORK + name: tensor for name, tensor in self.weights.items()}
        others = {RANGES + key: each for key, each in self.ranges.items()} | {REWARD_SCALE: np.array(self.reward_scale)}
        return weights | {STATISTICS + name: each for name, each in self.statistics.items()} | others


@dataclass(frozen=True)
class Snapshot:
    policies: dict[str, PolicySnapshot]
    policy_agents: PolicyAgents
    step: int
    learned: Learned = field(default_factory=lambda: Learned({}))

    def with_wrappers(self, learned: Learned) -> "Snapshot":
        last = learned.last_normalizer
        policies = {name: each.starting_with(last) if last else each for name, each in self.policies.items()}
        return replace(self, policies=policies, learned=learned)

    @cached_property
    def weights_sha256(self) -> str:
        prefixes = {name: f"{name}/" if len(self.policies) > 1 else "" for name in self.policies}
        return weights_sha256(
            {prefixes[name] + key: each for name, own in self.policies.items() for key, each in own.weights.items()}
        )

    def save(self, folder: Path, env: EnvSpec, code: UserCode, job: JobSpec | None) -> None:
        if last := self.learned.last_normalizer:
            env = env.replace(wrappers=(*env.wrappers[: last.index], *env.wrappers[last.index + 1 :]))
        manifest = Manifest(
            env=env,
            sources=dict(code.sources),
            policies={name: policy.manifest for name, policy in self.policies.items()},
            mapping=tuple((agent, name) for name, agents in self.policy_agents.items() for agent in agents),
            step=self.step,
            job=job,
            weights_sha256=self.weights_sha256,
        )
        with staged(folder, durable=False) as draft:  # `Job.end` flushes them together
            draft.mkdir()
            for name, policy in self.policies.items():
                (draft / f"{name}.safetensors").write_bytes(safetensors.numpy.save(policy.tensors))
            if self.learned.state:
                (draft / WRAPPER_STATE).parent.mkdir()
                (draft / WRAPPER_STATE).write_bytes(safetensors.numpy.save(self.learned.state))
            code.keep(draft, durable=False)
            write_manifest(draft, manifest)
