"""Writes an agent as the files that stock SB3 loads, with nothing of this package inside."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from pipeline import store
from pipeline.agent.agent import Agent
from pipeline.agent.droq_policies import DroQPolicy
from pipeline.agent.manifest import Normalize, Stack
from pipeline.agent.policy import Policy, load_tensors, network_tensors, under
from pipeline.agent.policy_kwargs import with_classes
from pipeline.agent.preprocessing import Parts, load_statistics, space_of
from pipeline.algos.build import algorithm_class, constructor_arguments, without_transpose
from pipeline.algos.registry import find_algorithm
from pipeline.envs.actions import MixedSpace, is_composite
from pipeline.envs.vec import spaces_only_env
from pipeline.errors import InputError
from pipeline.spec import AlgoSpec

FILES = ("model.zip", "vecnormalize.pkl", "vecnormalize_2.pkl")
_LIBRARIES = ("torch.", "stable_baselines3.", "sb3_contrib.")


def export(agent: Agent, policy: Policy, folder: Path) -> list[str]:
    """Returns notes on how to use the files."""
    if policy.manifest.adds_masks or isinstance(policy.actions.space, MixedSpace):
        what = "algo.use_masks" if policy.manifest.adds_masks else "actions that mix discrete and continuous parts"
        raise InputError.of("--format", f"SB3 has no {policy.manifest.algo} with {what}. Use --format onnx.")
    wrappers, names = [], iter(FILES[1:])
    network_code = [reference for reference in agent.manifest.sources if reference != agent.manifest.env.id]
    with store.staged(folder / "model.zip") as draft, agent.code.active(*network_code):
        algorithm = _save_model(agent, policy, draft)
    for step, parts in zip(policy.manifest.preprocessing, policy.inputs, strict=False):
        if isinstance(step, Stack):
            wrappers.append(f"VecFrameStack(venv, {step.frames})")
        else:
            with store.staged(folder / (name := next(names))) as draft:
                _normalizer(step, parts, policy).save(str(draft))
            wrappers.append(f'VecNormalize.load("{name}", venv)')
    notes = [f'Load it with {algorithm}.load("model.zip").']
    if _is_droq(policy):
        notes.append("It has DroQ's actor. Its critics are untrained, since SB3's have no dropout.")
    if wrappers:
        notes.append(f"Wrap the env in {', then '.join(wrappers)}.")
    if not all(part.is_native for part in policy.observations.parts.values()):
        notes.append(f"SB3 cannot read the env's own observations, so the model takes {policy.observations.space}.")
    if is_composite(own := policy.actions.own_space):
        notes.append(f"Its actions are in {policy.actions.space}: the parts of {own} in order, each shifted or scaled.")
    elif policy.actions.space != own and not isinstance(policy.actions.space, spaces.Box):
        notes.append(f"Its actions are in {policy.actions.space}, and the env's in {own}.")
    return notes


def _is_droq(policy: Policy) -> bool:
    """SB3 has no such critics, so the actor goes into its own SAC policy."""
    return isinstance(policy.network, DroQPolicy)


def _save_model(agent: Agent, policy: Policy, file: Path) -> str:
    network: Any = policy.network
    job, kind = agent.manifest.job, type(network)
    algo = job.algo if job else AlgoSpec(name=policy.manifest.algo)
    if stock := find_algorithm(algo.name).exported_as:
        algo = AlgoSpec.model_validate({"name": stock, **algo.plain(include={"gamma", "gae_lambda", "ent_coef"})})
    kwargs = with_classes(policy.manifest.policy_kwargs, agent.code)
    arguments = constructor_arguments(algo, policy.actions.space, agent.code)
    for key in ("replay_buffer_class", "replay_buffer_kwargs"):  # HER's would make load() demand an env
        arguments.pop(key, None)
    if kwargs.pop("use_sde", False):
        arguments["use_sde"] = True
    if is_droq := _is_droq(policy):
        kind = next(base for base in kind.__mro__ if base.__module__.startswith(_LIBRARIES))
        del kwargs["dropout_rate"]
    with warnings.catch_warnings(), _users_classes_by_value(agent, policy):
        warnings.simplefilter("ignore")
        model = algorithm_class(algo, agent.code)(
            kind,
            without_transpose(spaces_only_env(space_of(policy.inputs[-1]), policy.actions.space)),
            policy_kwargs=kwargs,
            device="cpu",
            **arguments,
        )
        target, source = (model.policy.actor, network.actor) if is_droq else (model.policy, network)
        load_tensors(target, network_tensors(source))
        model.num_timesteps = agent.manifest.step
        model.save(file)
    return next(kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith(_LIBRARIES))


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
    return normalizer


@contextmanager
def _users_classes_by_value(agent: Agent, policy: Policy) -> Iterator[None]:
    """Pickled by name, a class from the user's file could not be found again."""
    classes = [type(policy.network), *with_classes(policy.manifest.policy_kwargs, agent.code).values()]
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
