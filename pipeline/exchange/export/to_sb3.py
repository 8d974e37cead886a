"""Writes an agent as the files that stock SB3 loads, with nothing of this package inside."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecNormalize

from pipeline import secrets
from pipeline.agent.agent import Agent
from pipeline.agent.droq_policies import DroQPolicy
from pipeline.agent.layer_norm import LayerNormPolicy
from pipeline.agent.manifest import Normalize, Stack
from pipeline.agent.policy import Policy, Tensors, load_tensors, network_tensors, under
from pipeline.agent.policy_kwargs import with_classes, with_layer_norm
from pipeline.agent.preprocessing import FrameStacker, Normalizer, Parts, load_statistics, moments_of, space_of
from pipeline.agent.q_policies import DuelingHead
from pipeline.envs.actions import MixedSpace, RescaledActionAdapter, action_adapter, is_composite
from pipeline.envs.spaces import Batch, unbatch
from pipeline.envs.vec_env.seeded import spaces_only_env
from pipeline.errors import InputError
from pipeline.exchange.export.card import Usage
from pipeline.exchange.export.subject import Subject
from pipeline.learners.build import algorithm_class, constructor_arguments, without_transpose
from pipeline.spec import AlgoSpec
from pipeline.storage import store

FILES = ("model.zip", "vecnormalize.pkl", "vecnormalize_2.pkl")
_LIBRARIES = ("torch.", "stable_baselines3.", "sb3_contrib.")


def export(subject: Subject) -> Usage:
    agent, policy, folder = subject.agent, subject.policy, subject.folder
    if what := _lacking_in_sb3(policy):
        raise InputError.of("--format", f"SB3 has no {policy.manifest.algo} with {what}. Use --format onnx.")
    wrappers, names = [], iter(FILES[1:])
    network_code = [reference for reference in agent.manifest.sources if reference != agent.manifest.env.id]
    with store.staged(folder / "model.zip") as draft, agent.code.active(*network_code):
        _save_model(agent, policy, draft)
        algorithm = _stock_class(agent, policy)
    for step, parts in zip(policy.manifest.preprocessing, policy.inputs, strict=False):
        if isinstance(step, Stack):
            wrappers.append(f"VecFrameStack(venv, {step.frames})")
        else:
            with store.staged(folder / (name := next(names))) as draft:
                _normalizer(step, parts, policy).save(str(draft))
            wrappers.append(f'VecNormalize.load("{name}", venv)')
    notes = [f'Load it with {algorithm.__name__}.load("model.zip").']
    if secret_names := secrets.names_in(policy.manifest.policy_kwargs):
        whose = " and ".join(secret_names)
        notes.append(f"Warning: the zip holds the value of {whose}, since SB3 builds the network with it.")
    if _is_droq(policy):
        notes.append("It has DroQ's actor. Its critics are untrained, since SB3's have no dropout.")
    if isinstance(policy.network, LayerNormPolicy):
        notes.append("The zip holds the code that adds its layer normalisation, so load it with this Python version.")
    if wrappers:
        notes.append(f"Wrap the env in {', then '.join(wrappers)}.")
    if not all(part.is_native for part in policy.observations.parts.values()):
        notes.append(f"SB3 cannot read the env's own observations, so the model takes {policy.observations.space}.")
    if is_composite(own := policy.actions.own_space):
        notes.append(f"Its actions are in {policy.actions.space}: the parts of {own} in order, each shifted or scaled.")
    elif policy.actions.space != own and not isinstance(policy.actions.space, spaces.Box):
        notes.append(f"Its actions are in {policy.actions.space}, and the env's in {own}.")
    inputs = [f"an observation from {space_of(policy.inputs[0])}"]
    return Usage(inputs, [f"an action from {action_adapter(own).space}"], notes, _example(algorithm, wrappers, policy))


def _lacking_in_sb3(policy: Policy) -> str | None:
    """Returns a feature of the policy that stock SB3 cannot reproduce, or None."""
    manifest, kwargs = policy.manifest, policy.manifest.policy_kwargs
    has_log_stds = hasattr(policy.network, "log_std") and kwargs.get("full_std", True) and not kwargs.get("use_expln")
    features = {
        "algo.use_masks": manifest.adds_masks,
        "actions that mix discrete and continuous parts": isinstance(policy.actions.space, MixedSpace),
        "env.frame_stack_padding=reset": any(
            isinstance(s, Stack) and s.padding != "zero" for s in manifest.preprocessing
        ),
        "env.rescale_actions and this kind of action noise": _needs_unscaling(policy) and not has_log_stds,
    }
    return next((name for name, applies in features.items() if applies), None)


def _needs_unscaling(policy: Policy) -> bool:
    """Tells whether the network's outputs must be changed to the env's units. SB3 does that for squashed ones."""
    return isinstance(policy.actions, RescaledActionAdapter) and not policy.network.squash_output


@torch.no_grad()
def _unscale(network: Any, actions: Any) -> None:
    """Folds `env.rescale_actions` into a Gaussian policy's last layer, so that it acts in the env's own units."""
    middle, radius = (torch.tensor(values).ravel() for values in (actions.middle, actions.radius))
    network.action_net.weight.mul_(radius[:, None])
    network.action_net.bias.mul_(radius).add_(middle)
    network.log_std.add_(radius.clamp(min=1e-15).log())  # torch refuses a deviation of zero


def _example(algorithm: type, wrappers: list[str], policy: Policy) -> str:
    options = ", state=state, episode_start=dones" * policy.is_recurrent
    options += ', action_masks=np.array(venv.env_method("action_masks"))' * policy.is_masked
    return "\n".join(
        [
            *(["import numpy as np"] if policy.is_masked else []),
            f"from {algorithm.__module__.partition('.')[0]} import {algorithm.__name__}",
            "from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize\n",
            "def play(make_env, steps=100):",
            f'    model, venv = {algorithm.__name__}.load("model.zip"), DummyVecEnv([make_env])',
            *(f"    venv = {each}" for each in wrappers),
            "    observations, state, dones = venv.reset(), None, None",
            "    for _ in range(steps):",
            f"        actions, state = model.predict(observations, deterministic=True{options})",
            "        observations, rewards, dones, infos = venv.step(actions)",
        ]
    )


class Runner:
    """The files under stock SB3, for one episode. Spaces that SB3 cannot read are translated, as the notes ask."""

    def __init__(self, subject: Subject) -> None:
        agent, policy, folder = subject.agent, subject.policy, subject.folder
        self._policy, self._model, self._state = policy, _loaded(folder, _stock_class(agent, policy)), None
        self._steps: list[Callable[[Batch], Batch]] = []
        names = iter(FILES[1:])
        for step, parts in zip(policy.manifest.preprocessing, policy.inputs, strict=False):
            if isinstance(step, Stack):
                self._steps.append(FrameStacker(step, parts, 1))
            else:
                self._steps.append(partial(_normalized, load_from_pkl(folder / next(names))))

    def __call__(self, observation: Any, masks: Any) -> Any:
        self._policy.observations.write(batch := self._policy.observations.new_batch(1), 0, observation)
        for step in self._steps:
            batch = step(batch)
        options = {} if masks is None else {"action_masks": masks}
        actions, self._state = self._model.predict(unbatch(batch), self._state, deterministic=True, **options)
        return action_adapter(self._policy.actions.own_space).to_env(actions)[0]


def _normalized(normalizer: VecNormalize, batch: Batch) -> Batch:
    scaled = normalizer.normalize_obs(unbatch(batch))
    return scaled if isinstance(scaled, dict) else {"": scaled}


@lru_cache(maxsize=8)
def _loaded(folder: Path, algorithm: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return algorithm.load(folder / "model.zip", device="cpu")


def _stock_class(agent: Agent, policy: Policy) -> Any:
    algo = agent.manifest.job.algo if agent.manifest.job else AlgoSpec(name=policy.manifest.algo)
    own = algorithm_class(AlgoSpec(name=algo.traits.exported_as or algo.name), agent.code)
    return next(kind for kind in own.__mro__ if kind.__module__.startswith(_LIBRARIES))


def _is_droq(policy: Policy) -> bool:
    """SB3 has no such critics, so the actor goes into its own SAC policy."""
    return isinstance(policy.network, DroQPolicy)


def _save_model(agent: Agent, policy: Policy, file: Path) -> None:
    network: Any = policy.network
    job, kind = agent.manifest.job, type(network)
    algo = job.algo if job else AlgoSpec(name=policy.manifest.algo)
    if stock := algo.traits.exported_as:
        algo = AlgoSpec.model_validate({"name": stock, **algo.plain(include={"gamma", "gae_lambda", "ent_coef"})})
    kwargs = with_classes(policy.manifest.policy_kwargs, agent.code)
    action_space = action_adapter(policy.actions.own_space).space
    arguments = constructor_arguments(algo, action_space, agent.code)
    for key in ("replay_buffer_class", "replay_buffer_kwargs"):  # HER's would make load() demand an env
        arguments.pop(key, None)
    if kwargs.pop("use_sde", False):
        arguments["use_sde"] = True
    if is_droq := _is_droq(policy):
        kind = with_layer_norm(next(base for base in kind.__mro__ if base.__module__.startswith(_LIBRARIES)), kwargs)
        del kwargs["dropout_rate"]
    if policy.manifest.is_dueling:
        plain = agent.code.load_class(policy.manifest.policy_class, BasePolicy)  # type: ignore[type-abstract]
        kind = with_layer_norm(plain, kwargs)
    with warnings.catch_warnings(), _users_classes_by_value(agent, policy):
        warnings.simplefilter("ignore")
        model = algorithm_class(algo, agent.code)(
            kind,
            without_transpose(spaces_only_env(space_of(policy.inputs[-1]), action_space)),
            policy_kwargs=kwargs,
            device="cpu",
            **arguments,
        )
        target, source = (model.policy.actor, network.actor) if is_droq else (model.policy, network)
        load_tensors(target, _plain_tensors(source))
        if _needs_unscaling(policy):
            _unscale(model.policy, policy.actions)
        model.num_timesteps = agent.manifest.step
        model.save(file)


def _plain_tensors(network: Any) -> Tensors:
    """Returns the network's tensors, with each dueling head as the plain layer that gives the same Q-values."""
    tensors = network_tensors(network)
    for path, module in network.named_modules():
        if isinstance(module, DuelingHead):
            tensors |= {f"{path}.{name}": each for name, each in network_tensors(module.as_linear()).items()}
    return tensors


def _normalizer(step: Normalize, parts: Parts, policy: Policy) -> VecNormalize:
    normalizer = VecNormalize(
        spaces_only_env(space_of(parts), policy.actions.space),
        training=False,
        norm_reward=False,
        clip_obs=step.clip,
        epsilon=step.epsilon,
        norm_obs_keys=None if "" in parts else list(step.keys),
    )
    load_statistics(normalizer, under(step.prefix, policy.statistics))
    for key, scale in () if step.epsilon else Normalizer(step, policy.statistics).scales.items():
        moments_of(normalizer)[key].var = scale**2  # infinite for a constant feature, where SB3 would divide by zero
    return normalizer


@contextmanager
def _users_classes_by_value(agent: Agent, policy: Policy) -> Iterator[None]:
    """Pickled by name, a class from the user's file could not be found again."""
    classes = [type(policy.network), LayerNormPolicy, *with_classes(policy.manifest.policy_kwargs, agent.code).values()]
    names = {found.__module__ for found in classes if isinstance(found, type)}
    names |= {name for source in agent.manifest.sources.values() for name in source.imports}
    modules = [sys.modules[name] for name in names & sys.modules.keys() if not name.startswith(_LIBRARIES)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
