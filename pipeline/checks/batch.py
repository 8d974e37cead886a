"""Settles the config of a batched env, and tries the batch itself. The other checks see one row of it."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from pipeline.checks.needs import uses_her
from pipeline.checks.rollout import StepCount
from pipeline.envs.actions import choices
from pipeline.envs.batched.atari import AtariAdapter
from pipeline.envs.batched.row import BatchRow
from pipeline.envs.make import EnvFactory
from pipeline.envs.spaces import Spaces, layout
from pipeline.envs.vec_env.seeded import TOO_MANY_ENVS, SeededVecEnv
from pipeline.errors import InputError, PipelineError, Problem, describe
from pipeline.learners.build import algorithm_class
from pipeline.seeds import MAX_BATCH, MAX_ENVS
from pipeline.spec import JobSpec
from pipeline.usercode import UserCode

_SECONDS, _MOST_STEPS = 1.0, 200
_FEWEST_STEPS = 4  # in a rollout, of which half may be reset steps


class _Batch(NamedTuple):
    size: int
    is_resizable: bool
    may_clip_rewards: bool


def _described(env: gym.Env) -> _Batch | None:
    if not isinstance(row := env.unwrapped, BatchRow):
        return None
    is_ale = type(row.inner.unwrapped) is getattr(sys.modules.get("ale_py"), "AtariVectorEnv", None)
    return _Batch(row.batch.num_envs, row.batch.is_resizable, is_ale and not isinstance(row.batch, AtariAdapter))


def settle_batch(spec: JobSpec, envs: SeededVecEnv) -> tuple[JobSpec, list[str]]:
    """Returns the spec with `env.vec` and `env.n_envs` set for a batched env, and warnings. `envs` is not batched."""
    env, (batch,) = spec.env, envs.apply(_described)
    if batch is None:
        if env.n_envs > MAX_ENVS and not env.is_native:
            raise InputError.of("env.n_envs", TOO_MANY_ENVS)
        return spec, []
    if env.vec not in ("auto", "native"):
        raise InputError.of("env.vec", f"{env.id} is batched, and steps its envs itself. Set it to auto.")
    if batch.size > MAX_BATCH:
        raise InputError.of("env", f"{env.id} has {batch.size:,} envs, over the limit of {MAX_BATCH:,}.")
    warnings, n_envs = [], batch.size if env.n_envs == 1 else env.n_envs
    if batch.size > 1:
        fix = "Give its constructor a num_envs argument, for env.n_envs to set."
        warnings.append(f"{env.id} always has {batch.size} envs, of which an evaluation episode uses one. {fix}")
    elif n_envs == 1 and batch.is_resizable:
        warnings.append(f"{env.id} is batched, but env.n_envs is 1. Raise it, for speed.")
    if batch.may_clip_rewards:
        fix = "For whole games with their own scores, use env.id=ALE/<Game>-v5 env.vec=native."
        warnings.append(f"{env.id} is scored as ALE's vector env pays, and that clips rewards by default. {fix}")
    return spec.replace(env=env.replace(vec="native", n_envs=n_envs)), warnings


def batch_problems(spec: JobSpec, code: UserCode, single: Spaces) -> list[Problem]:
    try:
        with closing(SeededVecEnv(EnvFactory(spec.env.replace(curriculum={}), code), seed=0)) as envs:
            problems = [*_unlike_spaces(single, envs.own_spaces), *_lacking_attributes(spec, envs)]
            problems += _reset_step_problems(spec, code, envs)
            if not problems:
                _play(envs, needs_masks=spec.algo.reads_masks)
    except InputError as error:
        problems = list(error.problems)
    except Exception as error:
        problems = [Problem("env", f"the batch of {spec.env.id} failed under random actions: {describe(error)}")]
    return problems


def _unlike_spaces(single: Spaces, batched: Spaces) -> Iterator[Problem]:
    for own, other in zip(single, batched, strict=True):
        if layout(own) != layout(other):
            fault = f"the batched form has the space {other}, and the single one, which is evaluated, {own}"
            yield Problem("env.vec", f"{fault}. Make them agree, or set env.vec=auto.")


def _lacking_attributes(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    """Yields a problem for each attribute that the job needs and that the env's batched form lacks."""
    needed = {name: f"env.curriculum.{name}" for name in spec.env.curriculum}
    for name, key in (needed | ({"compute_reward": "algo.replay_buffer_class"} if uses_her(spec) else {})).items():
        if not envs.has_attr(name):
            yield Problem(key, f"the batched form of {spec.env.id} has no {name}. Add it, or set env.vec=auto.")


def _reset_step_problems(spec: JobSpec, code: UserCode, envs: SeededVecEnv) -> Iterator[Problem]:
    if not envs.has_reset_steps:
        return
    kind, why = algorithm_class(spec.algo, code), f"{spec.env.id} takes a step to reset (autoreset mode NextStep)"
    is_on_policy = issubclass(kind, OnPolicyAlgorithm)
    is_recurrent = issubclass(kind, getattr(sys.modules.get("sb3_contrib"), "RecurrentPPO", ()))
    if is_recurrent or not (is_on_policy or issubclass(kind, OffPolicyAlgorithm)):
        fix = "Use another algorithm, single envs, or the mode SameStep."
        yield Problem("algo", f"{why}, which {spec.algo.name} cannot leave out. {fix}")
    elif is_on_policy and spec.algo.all_arguments.get("n_steps", _FEWEST_STEPS) < _FEWEST_STEPS:
        fix = f"Set it to {_FEWEST_STEPS} or more."
        yield Problem("algo.n_steps", f"{why}, so a rollout might hold nothing else. {fix}")
    elif spec.algo.all_arguments.get("buffer_size", np.inf) < (fewest := _FEWEST_STEPS * envs.num_envs):
        yield Problem("algo.buffer_size", f"{why}, so the buffer might hold nothing else. Set it to {fewest} or more.")
    if is_on_policy and spec.train.cuda_graphs:
        yield Problem("train.cuda_graphs", f"{why}, so rollouts differ in size. Use the mode SameStep, or remove it.")


def _play(envs: SeededVecEnv, needs_masks: bool) -> None:
    """Plays random legal actions briefly, so that with luck an episode ends and its env is reset."""
    space, deadline = envs.action_space, time.monotonic() + _SECONDS
    generator, sizes = np.random.default_rng(0), choices(space)
    space.seed(0)
    envs.reset()
    is_masked = needs_masks
    with suppress(PipelineError):
        is_masked = is_masked or bool(sizes and len(envs.env_method("action_masks")))
    actions = np.array([space.sample() for _ in range(envs.num_envs)])
    for _ in range(_MOST_STEPS):
        actions = np.concatenate([actions[1:], [space.sample()]])
        if is_masked:
            scores = np.array(envs.env_method("action_masks")) + generator.random((envs.num_envs, sum(sizes)))
            picks = [part.argmax(1) for part in np.split(scores, np.cumsum(sizes)[:-1], axis=1)]
            actions.reshape(envs.num_envs, -1)[:, : len(sizes)] = np.transpose(picks)
        envs.step(actions)
        StepCount.total += envs.num_envs
        if time.monotonic() > deadline:
            break
