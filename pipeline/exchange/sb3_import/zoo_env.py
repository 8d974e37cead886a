"""Works out a zip's env from what the user gave and, failing that, what RL Zoo recorded, under today's names."""

import re
from typing import Any

import gymnasium as gym

from pipeline.envs.ids import successor
from pipeline.envs.make import EnvFactory
from pipeline.errors import AgentError, InputError
from pipeline.spec import EnvSpec, calls

_ZOO_WRAPPERS = "ActionNoise|ActionSmoothing|DelayedReward|DoneOnSuccess|History|MaskVelocity"
# Of the old gym's wrappers, only those that Gymnasium has with the same arguments and effect.
_MOVED = {
    r"(utils|rl_zoo3?)\.wrappers\.TimeFeatureWrapper": "sb3_contrib.common.wrappers.TimeFeatureWrapper",
    rf"(utils|rl_zoo)\.wrappers\.(({_ZOO_WRAPPERS})Wrapper(ObsDict)?|FrameSkip)": r"rl_zoo3.wrappers.\2",
    r"gym\.wrappers\.(\w+\.)?(FilterObservation|FlattenObservation|TimeLimit)": r"gymnasium.wrappers.\2",
    r"gym(nasium)?\.wrappers\.(\w+\.)?GrayScaleObservation": "gymnasium.wrappers.GrayscaleObservation",
}
_KNOWN_VEC_WRAPPERS = ("VecCheckNan", "VecFrameStack", "VecMonitor", "VecTransposeImage")
_OWN_WRAPPERS = "Give the whole list for today's Gymnasium as env.wrappers=[...]."


def env_spec(given: dict[str, Any], record: dict[str, Any]) -> EnvSpec:
    if "id" not in given and "env" not in record:
        raise InputError.of("env.id", "a plain zip does not say which env it plays. Add env.id=...")
    values = {"id": record.get("env")} | ({} if "wrappers" in given else {"wrappers": _wrappers(record)}) | given
    kept = {key: values[key] for key in ("id", "wrappers", "max_episode_steps") if key in values}
    return EnvSpec.model_validate(kept | {"kwargs": _kwargs(str(values["id"]), record) | given.get("kwargs", {})})


def build(env: EnvSpec) -> gym.Env:
    """Builds the env. A retired id is refused rather than replaced, since its successor may score differently."""
    try:
        return EnvFactory(env)(0)
    except InputError as error:
        advice = successor(env.id)
        if not (advice and advice in str(error) and (nearest := _next_version(env.id))):
            raise
        fix = f"Add env.id={nearest} to play the nearest version, where scores may differ."
        raise InputError.of("env.id", f"{env.id} is retired. {fix}") from None


def _next_version(env_id: str) -> str | None:
    name, _, version = env_id.rpartition("-v")
    # Gymnasium keeps some retired ids, with a function that raises in place of a class.
    usable = (spec for spec in gym.registry.values() if spec.name == name and isinstance(spec.entry_point, str))
    later = [spec.version for spec in usable if spec.version and version.isdigit() and spec.version > int(version)]
    return f"{name}-v{min(later)}" if later else None


def _unversioned(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id.rpartition(":")[2])


def _kwargs(env_id: str, record: dict[str, Any]) -> dict[str, Any]:
    """Returns the env kwargs that the run recorded, if `env_id` is any version of the run's env."""
    name, recorded = _unversioned(env_id), _unversioned(str(record.get("env", "")))
    if recorded.endswith("NoFrameskip") and name == f"ALE/{recorded.removesuffix('NoFrameskip')}":
        return {"frameskip": 1} | record["env_kwargs"]  # or the env would skip frames as well as its wrapper
    return record["env_kwargs"] if name == recorded else {}


def _wrappers(record: dict[str, Any]) -> list[Any]:
    for name, _ in _calls(record.get("vec_env_wrapper")):
        if name.rpartition(".")[2] not in _KNOWN_VEC_WRAPPERS:
            raise AgentError(f"it was trained under {name}, and vec env wrappers cannot be applied. {_OWN_WRAPPERS}")
    named = [(_current_name(name), kwargs) for name, kwargs in _calls(record.get("env_wrapper"))]
    return [{name: kwargs} if kwargs else name for name, kwargs in named]


def _calls(recorded: Any) -> list[tuple[str, dict[str, Any]]]:
    return calls(EnvSpec(wrappers=recorded).wrappers)


def _current_name(wrapper: str) -> str:
    for old, new in _MOVED.items():
        if match := re.fullmatch(old, wrapper):
            return match.expand(new)
    if wrapper.startswith("gym."):
        raise AgentError(f"it was trained under the old gym's {wrapper}, which Gymnasium has changed. {_OWN_WRAPPERS}")
    return wrapper
