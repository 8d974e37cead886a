"""Turns a job's spec, which is plain data, into an SB3 model on its vec env."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers, noise
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from pipeline.agent.manifest import Stack
from pipeline.agent.mapping import POLICY, assign, spaces_of
from pipeline.agent.mixed_actions import has_masks, masked_space, space_without_masks
from pipeline.agent.policy_kwargs import (
    CLASS_ARGUMENTS,
    ClassChoice,
    subclass_named_as,
    subclasses_in,
    with_classes,
    with_layer_norm,
)
from pipeline.agent.preprocessing import moments_of, parts_of, space_of, stack_axis
from pipeline.agent.q_policies import extended_policy
from pipeline.agent.snapshot import Preprocessing, Snapshot
from pipeline.algos.double_q import DoubleQ
from pipeline.engines import products
from pipeline.engines.choice import ENGINES
from pipeline.engines.devices import uses_gpu
from pipeline.engines.torch.products import use_bfloat16
from pipeline.envs.actions import action_adapter, choices
from pipeline.envs.spaces import JointSpace, ObservationAdapter, Spaces, is_image
from pipeline.envs.vec_env.frame_stack import VecFrameStackResetPadding
from pipeline.envs.vec_env.seeded import SeededVecEnv, spaces_only_env
from pipeline.errors import InputError, describe, suggest
from pipeline.learners.critic_warm_up import CriticWarmUp
from pipeline.learners.frame_buffer import frame_buffer_arguments
from pipeline.learners.lagrangian import Lagrangian
from pipeline.learners.multi_agent.central_critic import critic_space, critic_spec
from pipeline.learners.multi_agent.learner import MultiAgentLearner
from pipeline.learners.policy_learner import PolicyLearner
from pipeline.learners.reset_steps import VecNormalizeRealSteps, skip_reset_steps
from pipeline.learners.unit_free import VecNormalizeUnitFree
from pipeline.learners.vec_masks import VecActionMasks
from pipeline.secrets import revealed
from pipeline.seeds import derive, seed_globals
from pipeline.spec import AlgoSpec, EnvSpec, JobSpec, calls
from pipeline.usercode import UserCode, split

SMALLEST_CNN_INPUT = 36  # pixels; below it, the convolutions of SB3's CNN leave nothing

_BUFFERS = subclasses_in(buffers, buffers.BaseBuffer) | {"stable_baselines3.HerReplayBuffer": HerReplayBuffer}
BUFFER_CLASSES = ClassChoice(buffers.BaseBuffer, _BUFFERS)
_NOISES = {"normal": noise.NormalActionNoise, "ornstein-uhlenbeck": noise.OrnsteinUhlenbeckActionNoise}


@dataclass(frozen=True)
class Learner:
    """`model` is a `MultiAgentLearner` if the env has several agents, whose policies have the `preprocessing`."""

    spec: JobSpec
    model: BaseAlgorithm
    envs: SeededVecEnv
    preprocessing: Preprocessing
    callbacks: list[BaseCallback]
    code: UserCode

    @property
    def learners(self) -> dict[str, PolicyLearner]:
        if isinstance(self.model, MultiAgentLearner):
            return self.model.learners
        own, rescales = self.envs.own_spaces, self.spec.env.rescale_actions
        return {POLICY: PolicyLearner(self.model, [None], own, self.preprocessing, rescales_actions=rescales)}

    def snapshot(self) -> Snapshot:
        ranges = self.envs.ranges.so_far()
        policies = {name: replace(each.snapshot(self.spec.algo), ranges=ranges) for name, each in self.learners.items()}
        agents = {name: each.agents for name, each in self.learners.items()}
        return Snapshot(policies, agents, self.model.num_timesteps).with_wrappers(self.envs.learned_by_wrappers())


def prepare_process(seed: int) -> None:
    """Sets up torch and the global random generators in a process that will train."""
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True  # or a seed would not give the same weights twice on a GPU
    torch.distributions.Distribution.set_default_validate_args(False)  # a tenth of the time, and NaN is caught anyway
    seed_globals(derive(seed, "imports"))  # a user's module may draw numbers as it is imported


def build_learner(spec: JobSpec, envs: SeededVecEnv, code: UserCode) -> Learner:
    products.settings.is_bfloat16, products.settings.threads = spec.train.precision == "bfloat16", envs.cores
    if isinstance(envs.action_space, JointSpace):
        policy_agents = assign(spec.policies, envs.own_spaces).items()
        learners = {name: _policy_learner(spec, envs, code, name, agents) for name, agents in policy_agents}
        model, preprocessing = _silenced(MultiAgentLearner(without_transpose(envs), learners, spec, code)), list[Any]()
    else:
        model, preprocessing = _build_model(spec, envs, code, derive(spec.seed, "learner"))
    envs.seed(spec.seed)  # building the model has just seeded them from its own seed
    ours: list[BaseCallback] = [Lagrangian(spec.eval)] if spec.train.constrained else []
    ours += [CriticWarmUp(spec.train.critic_warm_up)] if spec.train.demonstrations else []
    return Learner(spec, model, envs, preprocessing, [*ours, *build_callbacks(spec, code)], code)


def _policy_learner(spec: JobSpec, envs: SeededVecEnv, code: UserCode, name: str, agents: list[Any]) -> PolicyLearner:
    own, slots, critic = spaces_of(agents[0], envs.own_spaces), len(agents) * envs.num_envs, None
    stand_in = spaces_only_env(*_adapted(own, spec.env), slots)
    model, preprocessing = _build_model(spec, stand_in, code, derive(spec.seed, f"learner {name}"))
    if spec.algo.has_central_critic:
        stand_in = spaces_only_env(critic_space(envs, model.observation_space, len(agents)), spaces.Discrete(2), slots)
        critic, _ = _build_model(critic_spec(spec), stand_in, code, derive(spec.seed, f"critic {name}"))
    return PolicyLearner(model, agents, own, preprocessing, critic, spec.env.rescale_actions)


def _build_model(spec: JobSpec, envs: VecEnv, code: UserCode, seed: int) -> tuple[Any, Preprocessing]:
    venv, preprocessing = _preprocess(envs, spec)
    venv = VecActionMasks(venv) if spec.algo.adds_masks and choices(venv.action_space) else venv
    stock = policy_class(spec.algo, envs.observation_space, code)
    algorithm, extensions = algorithm_class(spec.algo, code), spec.algo.extensions
    if "double_q" in extensions and spec.train.engine not in ("fused", "torch"):  # those two have it themselves
        algorithm = subclass_named_as(algorithm, DoubleQ, algorithm)
    extended = extended_policy(stock, venv.observation_space, venv.action_space, extensions.pop("dueling", False))
    model = ENGINES[spec.train.engine].model_class(spec.algo, algorithm)(
        policy=with_layer_norm(extended, spec.algo.policy_kwargs),
        env=without_transpose(venv),
        policy_kwargs=with_classes(spec.algo.policy_kwargs, code),
        seed=seed,
        device="cuda" if uses_gpu(spec, envs.observation_space) else "cpu",
        **constructor_arguments(spec.algo, envs.action_space, code)
        | frame_buffer_arguments(spec, envs.observation_space),
        **extensions,
        **({"cuda_graphs": True} if spec.train.cuda_graphs else {}),
    )
    if products.settings.is_bfloat16 and spec.train.engine != "fused":
        use_bfloat16(model.policy)
    _store_normalized_as_floats(model)
    if _has_reset_steps(envs):
        skip_reset_steps(model)
    return _silenced(model), preprocessing


def _store_normalized_as_floats(model: Any) -> None:
    """SB3's rollout buffer has the dtypes of the env's space, in which a normalised integer would be rounded."""
    normalizer, buffer = model.get_vec_normalize_env(), getattr(model, "rollout_buffer", None)
    if buffer is not None and normalizer and normalizer.norm_obs:
        parts = parts_of(space_without_masks(buffer.observation_space))
        for key in (key for key in moments_of(normalizer) if parts[key].dtype not in (np.float32, np.float64)):
            parts[key] = spaces.Box(-np.inf, np.inf, parts[key].shape)
        is_masked = has_masks(buffer.observation_space)
        buffer.observation_space = masked_space(space_of(parts), model.action_space) if is_masked else space_of(parts)


def _has_reset_steps(envs: VecEnv) -> bool:
    return isinstance(envs, SeededVecEnv) and envs.has_reset_steps


def _silenced(model: BaseAlgorithm) -> BaseAlgorithm:
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model


def without_transpose(venv: VecEnv) -> VecEnv:
    """Stops SB3 from guessing the order of an image's axes, since its channels are first already."""
    has_images = is_image(venv.observation_space) or isinstance(venv.observation_space, spaces.Dict)
    return VecTransposeImage(venv, skip=True) if has_images else venv


def policy_spaces(spec: JobSpec, envs: SeededVecEnv) -> list[Spaces]:
    """Returns the observation and action spaces of each policy's network, before preprocessing."""
    policy_agents = assign(spec.policies, envs.own_spaces).values()
    return [_adapted(spaces_of(agents[0], envs.own_spaces), spec.env) for agents in policy_agents]


def _adapted(own: Spaces, env: EnvSpec) -> Spaces:
    return ObservationAdapter(own[0]).space, action_adapter(own[1], env.rescale_actions).space


def build_callbacks(spec: JobSpec, code: UserCode) -> list[BaseCallback]:
    callbacks = []
    for reference, kwargs in calls(spec.train.callbacks):
        try:
            path = reference if split(reference)[0] else f"stable_baselines3.common.callbacks:{reference}"
            callbacks.append(code.load_class(path, BaseCallback)(**revealed(kwargs)))  # type: ignore[type-abstract]
        except Exception as error:
            raise InputError.of("train.callbacks", describe(error)) from error
    return callbacks


def references(env: EnvSpec, algo: AlgoSpec) -> list[str | None]:
    """Returns every setting that may name code of the user's own."""
    classes = [algo.policy_kwargs.get(key) for key in CLASS_ARGUMENTS]
    classes += [value for name, value in algo.arguments.items() if name.endswith("_buffer_class")]
    return [env.id if ":" in env.id else None, *dict(calls(env.wrappers)), algo.name, algo.policy, *classes]


def algorithm_class(algo: AlgoSpec, code: UserCode) -> Any:
    return code.load_class(algo.traits.reference, BaseAlgorithm)


def policy_class(algo: AlgoSpec, observation_space: spaces.Space, code: UserCode) -> type[BasePolicy]:
    if split(algo.policy)[0]:
        return code.load_class(algo.policy, BasePolicy)  # type: ignore[type-abstract]
    aliases = algorithm_class(algo, code).policy_aliases
    return aliases[policy_name(algo, observation_space, code)]


def policy_name(algo: AlgoSpec, observation_space: spaces.Space, code: UserCode) -> str:
    """Returns `algo.policy`, with `auto` settled by the observation space."""
    if split(algo.policy)[0]:
        return algo.policy
    aliases = algorithm_class(algo, code).policy_aliases
    is_dict = isinstance(observation_space, spaces.Dict)
    is_large = len(shape := observation_space.shape or ()) == 3 and min(shape[1:]) >= SMALLEST_CNN_INPUT
    is_picture = is_large and is_image(observation_space)
    kind = "MultiInput" if is_dict else "Cnn" if is_picture else "Mlp"
    fitting = next((name for name in aliases if name.startswith(kind)), None)
    if fitting is None:
        raise InputError.of("algo.policy", f"{algo.name} has no {kind}Policy. Name a policy class by its import path.")
    if algo.policy == "auto":
        return fitting
    if algo.policy not in aliases:
        raise InputError.of("algo.policy", f"{algo.name} has no {algo.policy}. {suggest(algo.policy, aliases)}")
    needs_picture = algo.policy.startswith("Cnn") and "features_extractor_class" not in algo.policy_kwargs
    is_scaled_picture = is_large and algo.policy_kwargs.get("normalize_images") is False
    if algo.policy.startswith("MultiInput") != is_dict or (needs_picture and not (is_picture or is_scaled_picture)):
        scaled = " If it is an image that is scaled already, add algo.policy_kwargs.normalize_images=false."
        fix = f"Use {fitting}, or auto.{scaled if is_large and needs_picture else ''}"
        raise InputError.of("algo.policy", f"{algo.policy} cannot read {observation_space}. {fix}")
    return algo.policy


def constructor_arguments(algo: AlgoSpec, action_space: spaces.Space, code: UserCode) -> dict[str, Any]:
    arguments = revealed(algo.arguments)
    noise_std = arguments.pop("noise_std", 0.1)
    for name, value in arguments.items():
        if isinstance(value, str) and value.startswith("lin_"):
            # Unlike `start * progress`, it stays at zero while the last rollout overshoots the budget.
            arguments[name] = LinearSchedule(float(value.removeprefix("lin_")), end=0.0, end_fraction=1.0)
        elif name.endswith("_buffer_class") and value:
            arguments[name] = BUFFER_CLASSES.load(value, code)
        elif name == "action_noise" and value:
            shape = action_space.shape or ()
            arguments[name] = _NOISES[value](np.zeros(shape), np.full(shape, noise_std))
        elif name == "train_freq" and isinstance(value, list | tuple):
            arguments[name] = tuple(value)
    return arguments


def _preprocess(envs: VecEnv, spec: JobSpec) -> tuple[VecEnv, Preprocessing]:
    """Stacks before it normalises: the other way round, replay buffers get unstacked observations."""
    space = envs.observation_space
    is_dict = isinstance(space, spaces.Dict)
    parts = parts_of(space)
    venv: VecEnv = envs
    steps: Preprocessing = []
    if (frames := spec.env.frame_stack) > 1:
        if not all(isinstance(part, spaces.Box) for part in parts.values()):
            raise InputError.of("env.frame_stack", f"only Box observations can be stacked, not {space}. Set it to 1.")
        orders = {key: "first" if stack_axis(part) == 0 else "last" for key, part in parts.items()}
        stack = VecFrameStack if spec.env.frame_stack_padding == "zero" else VecFrameStackResetPadding
        venv = stack(venv, frames, channels_order=orders if is_dict else orders[""])
        steps.append(Stack(frames=frames, padding=spec.env.frame_stack_padding))
    if settings := spec.env.normalize:
        keys = [key for key, part in parts.items() if isinstance(part, spaces.Box) and not is_image(part)]
        if settings.norm_obs_keys and not (is_dict and keys):
            raise InputError.of("env.normalize.norm_obs_keys", f"{space} has no parts to choose from. Remove it.")
        if unknown := set(settings.norm_obs_keys or ()) - set(keys):
            raise InputError.of("env.normalize.norm_obs_keys", suggest(min(unknown), keys))
        keys = list(settings.norm_obs_keys or keys)
        with_prior = VecNormalizeRealSteps if _has_reset_steps(envs) else VecNormalize
        venv = normalizer = (VecNormalizeUnitFree if settings.unit_free else with_prior)(
            venv,
            norm_obs=settings.norm_obs and bool(keys),
            norm_obs_keys=keys if is_dict else None,
            norm_reward=settings.norm_reward,
            clip_obs=settings.clip_obs,
            clip_reward=settings.clip_reward,
            gamma=spec.algo.arguments.get("gamma", 0.99) if settings.gamma is None else settings.gamma,
        )
        steps.append(normalizer)
    return venv, steps
