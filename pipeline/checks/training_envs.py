"""Checks the settings that change what the training envs do: the curriculum, the randomisation and the limits."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from pipeline.checks.needs import uses_her
from pipeline.checks.rollout import StepCount
from pipeline.envs import signals
from pipeline.envs.mask_formats import sample_legal
from pipeline.envs.masks import action_masks
from pipeline.envs.spaces import JointSpace
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.training import RandomAttributes
from pipeline.errors import Problem, suggest
from pipeline.spec import JobSpec, calls
from pipeline.spec.env import SENSORS

_NO_BATCH = "it needs single envs. Set env.vec=auto, with an env that is not batched."


def training_env_problems(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    env = spec.env
    if env.curriculum and spec.workers > 1:
        yield Problem("env.curriculum", "asynchronous workers share no count of steps. Set algo.workers=1.")
    named = [(key, name) for key in ("curriculum", "randomize") for name in getattr(env, key)]
    for key, name in (missing := [(key, name) for key, name in named if not envs.has_attr(name)]):
        (known,) = envs.apply(lambda env: [name for name in vars(env.unwrapped) if name[0] != "_"])
        fix = suggest(name, known, otherwise="Set it in its __init__.")
        yield Problem(f"env.{key}.{name}", f"{env.id} has no such attribute. {fix}")
    if env.randomize and not missing:
        yield from _randomize_problems(spec, envs)
    if any(name in SENSORS for name, _ in calls(env.wrappers[len(env.sensors) :])):
        yield Problem("env.wrappers", f"{' and '.join(SENSORS)} work in the env's own units. Put them first.")
    if spec.train.constrained and (why := _why_not_constrained(spec, envs)):
        yield Problem("train.constrained", why)
    if env.observation_names or env.action_names:
        yield from _name_problems(spec, envs)


def _randomize_problems(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    def overwritten(env: gym.Env) -> list[str]:
        (wrapped := RandomAttributes(env, spec.env.randomize)).reset(seed=0)
        return [name for name, value in wrapped.drawn_attributes.items() if env.get_wrapper_attr(name) is not value]

    if spec.env.is_native or spec.workers > 1:
        yield Problem("env.randomize", _NO_BATCH if spec.env.is_native else "it needs algo.workers=1.")
        return
    for name in sorted(spec.env.randomize.keys() & spec.env.curriculum.keys()):
        yield Problem(f"env.randomize.{name}", "env.curriculum sets it too. Keep one of the two.")
    for name in envs.apply(overwritten)[0]:
        fix = "Name an attribute that reset() reads instead."
        yield Problem(f"env.randomize.{name}", f"the env's reset() sets it again, so the drawn value is lost. {fix}")


def _why_not_constrained(spec: JobSpec, envs: SeededVecEnv) -> str | None:
    reasons = {
        "it needs limits, such as eval.constraints.violation.max=0.01.": not spec.eval.constraints,
        "it trains a single agent. Remove it. The limits will still choose the winner.": isinstance(
            envs.action_space, JointSpace
        ),
        _NO_BATCH: spec.env.is_native,
        "it needs algo.workers=1.": spec.workers > 1,
        "HER works out its own rewards, without the penalty. Remove one of the two.": uses_her(spec),
        f"{spec.algo.name} never steps the env to measure the limits. Remove it.": spec.algo.traits.is_offline,
    }
    if not any(reasons.values()) and spec.env.wrappers and envs.apply(_repeats_actions, 0)[0]:
        return "a wrapper repeats actions, so training would miss most values of info. Repeat them inside the env."
    return next((reason for reason, applies in reasons.items() if applies), None)


def _repeats_actions(env: gym.Env) -> bool:
    env.reset(seed=0)
    before, masks = find_statistics(env).length, action_masks(env)
    env.step(sample_legal(env.action_space, masks))
    StepCount.total += 1
    return find_statistics(env).length > before + 1


def _name_problems(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    if isinstance(envs.action_space, JointSpace):
        yield Problem(
            "env.observation_names", "names are for an env with one agent. Remove them, and env.action_names."
        )
        return
    own: Any = envs.apply(signals.own_spaces)[0]
    every = [name.casefold() for name in (*spec.env.observation_names, *spec.env.action_names, *signals.OTHER_COLUMNS)]
    for what, space in zip(("observation", "action"), own, strict=True):
        names, key = getattr(spec.env, f"{what}_names"), f"env.{what}_names"
        if names and len(names) != (width := signals.width(space)):
            yield Problem(
                key, f"it has {len(names)} names, but the env's {what} has {width} values. Give one for each."
            )
        for name in (name for name in dict.fromkeys(names) if every.count(name.casefold()) > 1):
            yield Problem(key, f"{name} would name two columns of a log. Choose another name.")
