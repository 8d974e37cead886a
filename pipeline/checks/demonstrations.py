"""Checks `train.demonstrations` against the algorithm and the env, by reading the log or trying the teacher."""

from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np

from pipeline.checks.rollout import StepCount
from pipeline.demonstrations.conversion import Conversion
from pipeline.demonstrations.log import Log, read_log
from pipeline.demonstrations.start import in_one_env
from pipeline.demonstrations.teacher import demonstrate
from pipeline.engines.fused.engine import own_buffer_key
from pipeline.envs import signals
from pipeline.envs.spaces import JointSpace, Spaces
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.errors import InputError, PipelineError, describe
from pipeline.spec import JobSpec, TrainSpec
from pipeline.usercode import UserCode

_KEY = "train.demonstrations"
_TRIAL_STEPS, _RESETS = 10, 3
_FAR = 3  # times the wider of the log's range and that of the env's first observations


def check_demonstrations(spec: JobSpec, envs: SeededVecEnv, code: UserCode) -> list[str]:
    """Raises `InputError` for a mistake, and returns the warnings."""
    _require_fitting_settings(spec, envs)
    if not spec.train.demonstrations:
        return []
    if not (path := spec.train.log_path):
        try:
            in_one_env(partial(demonstrate, spec=spec, code=code, steps=_TRIAL_STEPS, seed=0), spec, envs, code)
        except Exception as error:
            fault = describe(error).removeprefix(f"{_KEY}: ")
            raise InputError.of(
                _KEY, fault if isinstance(error, PipelineError) else f"trying it raised {fault}"
            ) from None
        StepCount.total += _TRIAL_STEPS
        return []
    own, firsts = in_one_env(_first_observations, spec, envs, code)
    log = read_log(path, spec, own)
    if log.rewards is None and spec.algo.traits.has_replay_buffer:
        fix = "Name its column with train.columns.reward, or use algo=ppo or algo=bc, which can do without."
        raise InputError.of(_KEY, f"{spec.algo.name} needs each step's reward, and {path} has none. {fix}")
    if np.count_nonzero(np.diff(log.episodes) == 0) < _TRIAL_STEPS:
        raise InputError.of(_KEY, f"{path} has fewer than {_TRIAL_STEPS} steps that follow another in their episode.")
    Conversion(spec.env, code, own).dataset(Log._make(None if each is None else each[:_TRIAL_STEPS] for each in log))
    return [f"{_KEY}: {each} A log must have the env's own units." for each in _unlike_ranges(log, spec, own, firsts)]


def _require_fitting_settings(spec: JobSpec, envs: SeededVecEnv) -> None:
    train, algo, traits, defaults = spec.train, spec.algo, spec.algo.traits, TrainSpec()
    if traits.is_offline and not train.demonstrations:
        raise InputError.of(_KEY, f"{algo.name} learns from them alone. Name a log, a rule or a stored agent.")
    idle = {
        "columns": not train.log_path or train.log_path.is_dir(),
        "demonstration_steps": bool(train.log_path),
        "cloning_steps": traits.is_offline and bool(train.log_path or traits.has_replay_buffer),
        "critic_warm_up": traits.is_offline,
    }
    for key in (
        key for key in idle if getattr(train, key) != getattr(defaults, key) and (idle[key] or not train.demonstrations)
    ):
        raise InputError.of(
            f"train.{key}", f"it has no effect with {algo.name} and {_KEY}={train.demonstrations}. Remove it."
        )
    obstacles = {
        "several agents": isinstance(envs.action_space, JointSpace),
        f"algo={algo.name}": traits.base in (None, "acktr", "recurrent_ppo"),
        "algo.workers above 1": spec.workers > 1,
        "train.init_from": train.init_from,
        f"algo.{own_buffer_key(spec)}": own_buffer_key(spec),
        "algo.prioritized_replay": "prioritized_replay" in algo.extensions,
        f"the masks of {algo.name}": algo.adds_masks and traits.has_replay_buffer,
        **{f"{key} under {algo.name}": used and traits.is_offline for key, used in _only_in_rl(spec).items()},
    }
    for obstacle in (name for name, applies in obstacles.items() if applies and train.demonstrations):
        raise InputError.of(_KEY, f"they do not work with {obstacle}. Change that, or remove them.")


def _only_in_rl(spec: JobSpec) -> dict[str, object]:
    randomizes_nothing = spec.env.randomize and spec.train.log_path
    return {
        "train.callbacks": spec.train.callbacks,
        "env.curriculum": spec.env.curriculum,
        "env.randomize": randomizes_nothing,
    }


def _first_observations(env: gym.Env) -> tuple[Spaces, np.ndarray]:
    own, bare = signals.own_spaces(env), find_statistics(env)
    return own, np.array([signals.row_of(own[0], bare.reset(seed=seed)[0]) for seed in range(_RESETS)])


def _unlike_ranges(log: Log, spec: JobSpec, own: Spaces, firsts: np.ndarray) -> Iterator[str]:
    columns, (low, high, is_whole) = spec.train.columns, signals.bounds_of(own[0])
    least, most = log.observations.min(axis=0), log.observations.max(axis=0)
    distance = np.maximum(firsts.min(axis=0) - most, least - firsts.max(axis=0))
    width = np.maximum(np.maximum(most - least, np.ptp(firsts, axis=0)), 0.03 * np.abs(firsts).max(axis=0))
    slack = 0.1 * (high - low)
    is_outside = ((log.observations < low - slack) | (log.observations > high + slack)).mean(axis=0) > 0.25
    names = signals.names_of(own[0], columns.observation or spec.env.observation_names, "observation")
    for at in np.flatnonzero(((distance > _FAR * width) | is_outside) & ~is_whole)[:5]:
        starts = (
            f"the env starts at about {np.median(firsts[:, at]):.4g}, with bounds of {low[at]:.4g} to {high[at]:.4g}"
        )
        yield f"{names[at]} goes from {least[at]:.4g} to {most[at]:.4g} in the log, but {starts}."
    (low, high, is_whole), spans = (
        signals.bounds_of(own[1]),
        np.nanmax(log.actions, axis=0) - np.nanmin(log.actions, axis=0),
    )
    names = signals.names_of(own[1], columns.action or spec.env.action_names, "action")
    for at in np.flatnonzero((spans > 0) & (spans < 0.02 * (high - low)) & ~is_whole)[:5]:
        yield f"{names[at]} varies by only {spans[at]:.4g} in the log, but the env takes {low[at]:g} to {high[at]:g}."
