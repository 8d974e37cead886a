"""Turns a plain SB3 or RL Zoo zip into an agent folder."""

import pickle
import re
from contextlib import closing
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
from pipeline.algos.build import algorithm_class, references
from pipeline.envs.make import EnvFactory
from pipeline.envs.spaces import ActionAdapter, ObservationAdapter, Spaces, layout
from pipeline.errors import AgentError, InputError, describe
from pipeline.exchange import zip_files
from pipeline.exchange.imported import Imported, ImportRequest
from pipeline.exchange.zip_reader import Zip
from pipeline.spec import AlgoSpec, EnvSpec, flattened
from pipeline.usercode import UserCode, find_sources


def import_zip(request: ImportRequest) -> Imported:
    archive, record = Zip(request.file), zip_files.zoo_record(request.file)
    env = _env_spec(request.env, record)
    with closing(EnvFactory(env)()) as instance:
        own_spaces = instance.observation_space, instance.action_space
    algo, kwargs, network = _network(archive, request.policy_kwargs)
    normalizer, is_shared = _normalizer(request, archive, record)
    steps = _preprocessing(network, own_spaces, normalizer, env)
    code = UserCode(find_sources(references(env, algo)))
    policy = PolicySnapshot.take(network, kwargs, algo, own_spaces, steps)
    Snapshot({POLICY: policy}, {POLICY: [None]}, archive["num_timesteps"]).save(request.folder, env, code, None)
    Agent.load(request.folder)  # so that what cannot be rebuilt is blamed on the zip
    seen = {"n_envs": archive["n_envs"], "normalize": bool(normalizer), "shape": str(layout(network.observation_space))}
    settings = {
        "algo": algo.plain() | archive.hyperparameters(algorithm_class(algo, code)),
        "env": env.plain(include={"id", "kwargs", "wrappers"}) | seen,
    }
    return Imported(flattened(settings), archive["seed"], archive["_total_timesteps"] or 0, is_shared)


def _env_spec(given: dict[str, Any], record: dict[str, Any]) -> EnvSpec:
    if "id" not in given and "env" not in record:
        raise InputError.of("env.id", "a plain zip does not say which env it plays. Add env.id=...")
    values = {"id": record.get("env"), "wrappers": record.get("env_wrapper")} | given
    own_kwargs = record["env_kwargs"] if record.get("env") == str(values["id"]).rpartition(":")[2] else {}
    kept = {key: values[key] for key in ("id", "wrappers", "max_episode_steps") if key in values}
    return EnvSpec.model_validate(kept | {"kwargs": own_kwargs | given.get("kwargs", {})})


def _network(archive: Zip, named: dict[str, Any]) -> tuple[AlgoSpec, dict[str, Any], BasePolicy]:
    """`named` stands in for the classes that the zip holds only as pickles."""
    policy_class, code = archive["policy_class"], UserCode()
    kwargs = {key: value for key, value in archive["policy_kwargs"].items() if key != "device"}
    if isinstance(arch := kwargs.get("net_arch"), list) and arch and isinstance(arch[0], dict):
        kwargs["net_arch"] = arch[0]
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
    network = policy_class(archive["observation_space"], archive["action_space"], lambda _: 0.0, **kwargs)
    load_tensors(network, archive.weights)
    algo = AlgoSpec(name=archive.algo, policy=policy_kwargs.class_path(policy_class), policy_kwargs=typed)
    return algo, kwargs, network


def _normalizer(request: ImportRequest, archive: Zip, record: dict[str, Any]) -> tuple[VecNormalize | None, bool]:
    """The statistics that go with a zip, and whether they serve its whole folder."""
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
        normalizer = pickle.loads(path.read_bytes())
    except Exception as error:
        raise AgentError(f"its statistics, {path}, cannot be read: {describe(error)}") from None
    if not isinstance(normalizer, VecNormalize):
        raise AgentError(f"{path} should hold its statistics, but is not a saved VecNormalize.")
    is_theirs = normalizer.norm_obs and (own or needed or archive.fits(normalizer))
    return (normalizer, own is None) if is_theirs else (None, False)


def _preprocessing(
    network: BasePolicy, own_spaces: Spaces, normalizer: VecNormalize | None, env: EnvSpec
) -> Preprocessing:
    """Works out from the shapes how many frames were stacked, and whether before or after normalising."""
    actions, wanted = ActionAdapter(own_spaces[1]).space, parts_of(network.observation_space)
    parts = parts_of(ObservationAdapter(own_spaces[0]).space)
    frames = _frames(parts, wanted)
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


def _frames(parts: dict[str, spaces.Space], wanted: dict[str, spaces.Space]) -> int | None:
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
        # Shapes alone could match by chance, between two unrelated envs.
        repeats = (np.repeat(part.low, count, axis), np.concatenate([part.low] * max(count, 1), axis))
        counts.add(count if any(np.array_equal(stacked.low, low) for low in repeats) else None)
    return counts.pop() if len(counts) == 1 else None


def _brief(space: spaces.Space) -> str:
    return f"Box{space.shape}" if isinstance(space, spaces.Box) else str(space)
