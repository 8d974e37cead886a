"""The Python interface. Each function imports what it needs, so that `import pipeline` stays quick."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.errors import InputError

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

    from pipeline.agent.agent import Agent
    from pipeline.sweep.results import Sweep

StrPath = str | os.PathLike[str]


def run(
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    env: Callable[..., Any] | str | None = None,
    config_dir: StrPath | None = None,
    quiet: bool = False,
) -> Sweep:
    """Does what `python -m pipeline -m OVERRIDES...` does. In a dict, a list or a range is swept over.

    `env` is an id, a class or a function, which may be from a notebook's cell.

    Bad input raises `InputError` before anything starts. A failed job raises nothing: it is listed in
    `selection.failed`.
    """
    from pipeline.config.command import Command
    from pipeline.config.python_values import words_of
    from pipeline.launch.session import open_session
    from pipeline.sweep.driver import run_sweep

    words = words_of(overrides, env)
    folders = () if config_dir is None else (os.fspath(config_dir),)
    with open_session(quiet) as session:
        return run_sweep(Command(words, multirun=True, config_dirs=folders), session)


def load_sweep(folder: StrPath) -> Sweep:
    """Returns what `run` returned for that sweep, or the results so far if it is still running or was stopped."""
    from pipeline.sweep.results import Sweep

    return Sweep.load(Path(folder).expanduser().resolve())


def load_agent(source: StrPath, *, task: str | None = None, tracking_uri: str | None = None) -> Agent:
    """Loads the winner of a sweep, the checkpoint that a job picked, or the agent in an agent folder.

    `source` is a path, `runs:/<id>` or `models:/<name>@champion`. `task` says which winner, where a sweep
    has several tasks.
    """
    from pipeline.agent.agent import Agent
    from pipeline.fields import validated
    from pipeline.sources import agent_folder
    from pipeline.spec import SweepSpec

    return Agent.load(agent_folder(source, validated(SweepSpec, tracking={"uri": tracking_uri or None}), task))


def make_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int = 0,
    vec: str = "dummy",
    *,
    kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[str | dict[str, dict[str, Any]]] = (),
    max_episode_steps: int | None = None,
) -> VecEnv:
    """Builds an SB3 `VecEnv` whose envs share no random stream. The arguments mean what the `env.*` keys do."""
    import gymnasium as gym
    import joblib

    from pipeline.envs.make import EnvFactory
    from pipeline.envs.spaces import JointSpace
    from pipeline.envs.vec_env.seeded import make_vec
    from pipeline.fields import validated
    from pipeline.spec import EnvSpec

    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise InputError.of("seed", f"must be a whole number of at least 0, not {seed!r}.")
    spec = validated(EnvSpec, id=env_id, n_envs=n_envs, vec=vec, wrappers=wrappers, max_episode_steps=max_episode_steps)
    spec = spec.replace(kwargs=dict(kwargs or {}))  # never stored, so any object will do
    envs = make_vec(EnvFactory(spec, registered=gym.registry.get(env_id)), int(seed), joblib.cpu_count())
    if isinstance(envs.action_space, JointSpace):
        envs.close()
        raise InputError.of("env_id", f"{env_id} has several agents, which no SB3 VecEnv can hold. Use pipeline.run.")
    if envs.has_reset_steps:
        envs.close()
        fix = "Use pipeline.run."
        raise InputError.of("vec", f"{env_id}'s batch takes a step to reset, which SB3 would train on. {fix}")
    return envs
