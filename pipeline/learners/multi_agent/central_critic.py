"""MAPPO's critic (Yu et al., 2022), which sees the env's state. It is a second model, and no part of a stored agent."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd

from pipeline.agent.mixed_actions import space_without_masks
from pipeline.agent.mlp import flat_features
from pipeline.agent.preprocessing import parts_of
from pipeline.engines.samples import Samples
from pipeline.envs.multi_agent.adapter import STATE
from pipeline.envs.spaces import Batch, ObservationAdapter
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.learners.multi_agent.actor_critic import ActorCritic, Context, actor_critic_of, take_out
from pipeline.learners.multi_agent.observed import Observed
from pipeline.learners.policy_learner import PolicyLearner
from pipeline.spec import JobSpec

_INPUT = "critic's input"
_KEPT_KWARGS = ("activation_fn", "layer_norm", "ortho_init", "optimizer_class", "optimizer_kwargs")
_OFF_FOR_THE_CRITIC = {"ent_coef": 0.0, "normalize_advantage": False, "use_sde": False, "target_kl": None}


def critic_spec(spec: JobSpec) -> JobSpec:
    """Returns the spec of the central critic's model, whose actor has nothing to learn."""
    kwargs, arguments = spec.algo.policy_kwargs, spec.algo.arguments
    widths = arch.get("vf", []) if isinstance(arch := kwargs.get("net_arch", [64, 64]), dict) else arch
    kwargs = {key: kwargs[key] for key in _KEPT_KWARGS if key in kwargs} | {"net_arch": {"pi": [], "vf": widths}}
    off = {key: value for key, value in _OFF_FOR_THE_CRITIC.items() if key in arguments}
    algo = spec.algo.replace(policy="MlpPolicy", policy_kwargs=kwargs, use_masks=False, **off)
    return spec.replace(algo=algo, env=spec.env.replace(frame_stack=1, normalize=None))


def models_with(hyperparameter: str, learner: PolicyLearner) -> list[Any]:
    """Returns which of the policy's own model and its central critic's a hyperparameter applies to."""
    if learner.critic is None or hyperparameter in _OFF_FOR_THE_CRITIC:
        return [learner.model]
    return [learner.critic] if hyperparameter == "vf_coef" else [learner.model, learner.critic]


def critic_space(envs: SeededVecEnv, actor_space: spaces.Space, agents: int) -> spaces.Box:
    """Returns the critic's input space: the state or else all observations, the actor's input, and a one-hot id."""
    (state,) = envs.apply(lambda env: (env.reset(seed=0), env.unwrapped.state())[1], 0)  # type: ignore[attr-defined]
    shared = spaces.flatdim(envs.observation_space) if state is None else state.size
    return spaces.Box(-np.inf, np.inf, (shared + spaces.flatdim(space_without_masks(actor_space)) + agents,))


class CentralCritic(Context):
    """Pairs an actor with a central critic. The actor learns from this critic, and its own value head is untrained."""

    def __init__(self, learner: PolicyLearner, joint_space: spaces.Dict) -> None:
        self._models, self._agents = (learner.model, learner.critic), len(learner.agents)
        self._actor: ActorCritic = actor_critic_of(learner.model)
        self._critic: ActorCritic = actor_critic_of(learner.critic)
        self._joint_parts = {key: part.space for key, part in ObservationAdapter(joint_space).parts.items()}
        self._own_parts = parts_of(space_without_masks(learner.model.observation_space))
        self._normalizer = learner.normalizer if learner.normalizer and learner.normalizer.norm_obs else None
        self._moments: RunningMeanStd | None = None
        learner.model.vf_coef = 0.0
        if hooks := getattr(learner.critic, "overridden", None):  # the critic's model has no policy to train
            learner.critic.overridden = hooks - {"policy_loss"}

    def extras(self, observed: Observed, seen: Batch, is_new: bool) -> Batch:
        states = [info[STATE] for info in observed.infos]
        state = flat_features(self._joint_parts)(observed.batch) if states[0] is None else np.array(states)
        if normalizer := self._normalizer:
            self._moments = self._moments or type(normalizer.ret_rms)(shape=state.shape[1:])
            if is_new:
                self._moments.update(state)
            state = normalizer._normalize_obs(state, self._moments)
        which = np.tile(np.eye(self._agents), (len(state), 1))
        columns = [state.repeat(self._agents, axis=0), flat_features(self._own_parts)(seen), which]
        return {_INPUT: np.concatenate(columns, axis=1, dtype=np.float32)}

    def reset_noise(self, rows: int) -> None:
        self._actor.reset_noise(rows)

    def sample_actions(self, observations: Batch) -> np.ndarray:
        return self._actor.sample_actions(take_out(observations, _INPUT)[0])

    def values_of(self, observations: Batch) -> np.ndarray:
        return self._critic.values_of({"": observations[_INPUT]})

    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray:
        return self._actor.log_probs_of(take_out(observations, _INPUT)[0], actions)

    def take(self, samples: Samples) -> None:
        own, inputs = take_out(samples.observations, _INPUT)
        self._actor.take(samples._replace(observations=own.get("", own)))
        zeros = np.zeros_like(samples.returns)
        self._critic.take(Samples(inputs, zeros[:, None], samples.values, zeros - math.log(2), zeros, samples.returns))
        actor, critic = self._models
        critic._current_progress_remaining = actor._current_progress_remaining
        critic.train()

    def metrics(self) -> dict[str, Any]:
        return {key: value for key, value in self._models[1].logger.name_to_value.items() if key == "train/value_loss"}
