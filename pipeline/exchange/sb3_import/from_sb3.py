"""Turns a plain SB3 or RL Zoo zip into an agent folder."""

import re
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from pipeline.agent import policy_kwargs
from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Stack
from pipeline.agent.mapping import POLICY
from pipeline.agent.policy import load_tensors
from pipeline.agent.preprocessing import moments_of, parts_of, stack_axis
from pipeline.agent.snapshot import PolicySnapshot, Preprocessing, Snapshot
from pipeline.envs.actions import action_adapter
from pipeline.envs.make import EnvFactory
from pipeline.envs.spaces import ObservationAdapter, Spaces, is_image, layout
from pipeline.errors import AgentError, describe
from pipeline.exchange.sb3_import import old_pickles, old_policies, zip_files, zoo_env
from pipeline.exchange.sb3_import.imported import Imported, ImportRequest
from pipeline.exchange.sb3_import.zip_reader import Zip
from pipeline.learners.build import algorithm_class, references
from pipeline.spec import AlgoSpec, EnvSpec, flattened
from pipeline.usercode import UserCode, find_sources


def import_zip(request: ImportRequest) -> Imported:
    archive, record = Zip(request.file), zip_files.zoo_record(request.file)
    env = zoo_env.env_spec(request.env, record)
    with closing(zoo_env.build(env)) as instance:
        own_spaces = instance.observation_space, instance.action_space
    algo, kwargs, network = _network(archive, request.policy_kwargs)
    normalizer, is_shared = _normalizer(request, archive, record)
    stated_frames = request.env.get("frame_stack") or record.get("frame_stack")
    steps = _preprocessing(network, own_spaces, normalizer, env, stated_frames)
    code = UserCode(find_sources([*references(env, algo), *EnvFactory(env).wrapper_functions()]))
    policy = PolicySnapshot.take(network, kwargs, algo, own_spaces, steps)
    if normalizer and not normalizer.norm_reward:  # which is often switched off before saving, so the scale is unknown
        policy = replace(policy, reward_scale=0.0)
    Snapshot({POLICY: policy}, {POLICY: [None]}, archive["num_timesteps"]).save(request.folder, env, code, None)
    rebuilt = Agent.load(request.folder)  # so that what cannot be rebuilt is blamed on the zip
    _check_inputs(network, rebuilt.policy.network)
    seen = {"n_envs": archive["n_envs"], "normalize": bool(normalizer), "shape": str(layout(network.observation_space))}
    settings = {
        "algo": algo.plain() | archive.hyperparameters(algorithm_class(algo, code)),
        "env": env.plain(include={"id", "kwargs", "wrappers"}) | seen,
    }
    return Imported(flattened(settings), archive["seed"], archive["_total_timesteps"] or 0, is_shared)


def _network(archive: Zip, named: dict[str, Any]) -> tuple[AlgoSpec, dict[str, Any], BasePolicy]:
    """Rebuilds the zip's policy, with its spec and kwargs. `named` says where classes from a script are now."""
    policy_class, code = archive["policy_class"], UserCode()
    name, kwargs = archive.algo, old_policies.current_kwargs(policy_class, archive["policy_kwargs"], archive.weights)
    if archive["use_sde"]:
        kwargs["use_sde"] = True
    typed = {key: value for key, value in kwargs.items() if not key.startswith("optimizer_")}
    for key in typed.keys() & policy_kwargs.CLASS_ARGUMENTS.keys():
        choice = policy_kwargs.CLASS_ARGUMENTS[key]
        typed[key] = choice.name_of(kwargs[key])
        if typed[key].startswith("__main__."):
            if key not in named:
                setting = f"algo.policy_kwargs.{key}=file.py:{kwargs[key].__name__}"
                raise AgentError(f"its {typed[key]} was defined in a script. Say where it is now: {setting}.")
            typed[key] = choice.canonical(named[key], code)
            kwargs[key] = choice.load(typed[key], code)
    if policy_class.__module__ == "__main__":
        raise AgentError(f"its policy, {policy_class.__name__}, must be in a module. It was in a script.")
    try:
        network = policy_class(archive["observation_space"], archive["action_space"], lambda _: 0.0, **kwargs)
    except (TypeError, AssertionError) as error:
        raise AgentError(f"this version of SB3 cannot build its policy: {describe(error)}") from None
    load_tensors(network, old_policies.current_weights(archive.weights, network.state_dict()))
    algo = AlgoSpec(name=name, policy=policy_kwargs.class_path(policy_class), policy_kwargs=typed)
    return algo, kwargs, network


def _check_inputs(network: BasePolicy, rebuilt: BasePolicy) -> None:
    """Raises if the networks order their inputs or scale pixels differently, which the weights would not reveal."""
    saved, own = parts_of(network.observation_space), parts_of(rebuilt.observation_space)
    if list(saved) != list(own):
        raise AgentError(f"it reads its observation's keys as {list(saved)}, but an agent here as {list(own)}.")
    if network.normalize_images and any(is_image(saved[key]) != is_image(own[key]) for key in saved):
        raise AgentError("it and an agent here disagree on which observations are pixels, to be divided by 255.")


def _normalizer(request: ImportRequest, archive: Zip, record: dict[str, Any]) -> tuple[VecNormalize | None, bool]:
    """Returns the normaliser that goes with a zip, or None, and whether it serves the zip's whole folder."""
    file, needed = request.file, archive.had_vec_normalize
    if needed is None and record:
        needed = bool(record.get("normalize")) and not re.search(r"norm_obs\W+False", str(record["normalize"]))
    if needed is False or request.env.get("normalize", True) is None:
        return None, False
    own = zip_files.own_statistics(file)
    if (path := own or zip_files.shared_statistics(file)) is None:
        if needed:
            fix = f"Put them beside it as {file.stem}_vecnormalize.pkl, or add env.normalize=false."
            raise AgentError(f"it was trained with VecNormalize, and would play badly without the statistics. {fix}")
        return None, False
    try:
        normalizer = old_pickles.loads(path.read_bytes())
    except Exception as error:
        raise AgentError(f"its statistics, {path}, cannot be read: {describe(error)}") from None
    if not isinstance(normalizer, VecNormalize):
        raise AgentError(f"{path} should hold its statistics, but is not a saved VecNormalize.")
    is_theirs = normalizer.norm_obs and (own or needed or archive.fits(normalizer))
    return (normalizer, own is None) if is_theirs else (None, False)


def _preprocessing(
    network: BasePolicy, own_spaces: Spaces, normalizer: VecNormalize | None, env: EnvSpec, stated_frames: int | None
) -> Preprocessing:
    """Works out from the shapes how many frames were stacked, and whether before or after normalising."""
    actions, wanted = action_adapter(own_spaces[1]).space, parts_of(network.observation_space)
    parts = parts_of(ObservationAdapter(own_spaces[0]).space)
    frames = _frames(parts, wanted, stated_frames)
    if frames is None or actions != network.action_space:
        ours = f"{_brief(network.observation_space)} to {network.action_space}"
        theirs = f"{env.id} maps {_brief(own_spaces[0])} to {own_spaces[1]}"
        raise AgentError(f"it maps {ours}, but {theirs}. Check env.id, env.kwargs and env.wrappers.")
    stack: Preprocessing = [Stack(frames=frames)] if frames > 1 else []
    if normalizer is None:
        return stack
    moments = moments_of(normalizer)
    for seen, steps in ((parts, [normalizer, *stack]), (wanted, [*stack, normalizer])):
        if all(key in seen and np.shape(moment.mean) == seen[key].shape for key, moment in moments.items()):
            return steps
    raise AgentError("the normalisation statistics beside it are for observations of another shape.")


def _frames(parts: dict[str, spaces.Space], wanted: dict[str, spaces.Space], stated: int | None) -> int | None:
    if {key: layout(part) for key, part in parts.items()} == {key: layout(p) for key, p in wanted.items()}:
        return 1
    if parts.keys() != wanted.keys():
        return None
    counts = set()
    for key, part in parts.items():
        stacked, axis = wanted[key], stack_axis(part)
        if not (isinstance(part, spaces.Box) and isinstance(stacked, spaces.Box)):
            return None
        count = stacked.shape[axis] // part.shape[axis]
        # Shapes alone could match by chance, between two unrelated envs. But an env's bounds change with its version.
        repeats = (np.repeat(part.low, count, axis), np.concatenate([part.low] * max(count, 1), axis))
        is_stated = count == stated and stacked.shape == repeats[0].shape
        counts.add(count if is_stated or any(np.array_equal(stacked.low, low) for low in repeats) else None)
    return counts.pop() if len(counts) == 1 else None


def _brief(space: spaces.Space) -> str:
    return f"Box{space.shape}" if isinstance(space, spaces.Box) else str(space)
