"""Writes an agent's exported files and their card, once the files have been seen to act as the agent does."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from pipeline import secrets
from pipeline.agent.agent import Agent
from pipeline.agent.manifest import WRAPPER_STATE, Normalize
from pipeline.data import DataHasher
from pipeline.envs.closing import close_all
from pipeline.envs.wrappers.wrapper_state import FrozenStatistics
from pipeline.errors import InputError, PipelineError, describe
from pipeline.exchange.export import card, to_onnx, to_sb3
from pipeline.exchange.export.verification import EnvFailed, verify
from pipeline.exchange.export.wrappers import Absorbed, absorb, built_in
from pipeline.spec import calls, short_id
from pipeline.storage import store

_STATISTICS = "wrappers.safetensors"


def export(agent: Agent, kind: str, folder: Path) -> list[str]:
    """Exports the agent into `folder` in the format `kind`, and returns the lines to show the user."""
    exporter: Any = to_sb3 if kind == "sb3" else to_onnx
    if folder.exists() and not folder.is_dir():
        raise InputError.of("--out", f"{folder} is a file. Name a folder.")
    places = {name: Path(name if agent.is_multi_agent else "") for name in agent.policies}
    # A leftover vecnormalize.pkl would pass for the new model's.
    files = (folder / place / name for place in places.values() for name in (*exporter.FILES, card.FILE))
    if taken := [file for file in (*files, folder / _STATISTICS) if file.exists()]:
        raise InputError.of("--out", f"{taken[0]} exists. Remove it, or choose another folder.")
    with ExitStack() as stack:
        draft = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pipeline-")))
        env, verdict = _env_of(agent, stack)
        absorbed = Absorbed(env, env, remaining=agent.manifest.env.wrappers)
        if env and exporter is to_onnx and not agent.is_multi_agent:
            absorbed = absorb(env, agent.manifest.env.wrappers)
        usages = {name: exporter.export(agent, agent.policies[name], draft / places[name], absorbed) for name in places}
        if env:
            runners = {
                n: partial(exporter.Runner, agent, agent.policies[n], draft / places[n], absorbed) for n in places
            }
            verdict = _verdict(agent, env, absorbed, runners)
        notes = [*_about_wrappers(agent, env, absorbed, draft), secrets.masked(verdict)]
        for name, usage in usages.items():
            store.write_text(draft / places[name] / card.FILE, card.model_card(agent, name, usage, notes))
        lines = [line for name in places for line in _written(agent, name, draft, folder, places[name], usages[name])]
        for file in (each for each in draft.rglob("*") if each.is_file()):
            with store.staged(folder / file.relative_to(draft)) as target:
                shutil.copyfile(file, target)
    return [*lines, *notes]


def _env_of(agent: Agent, stack: ExitStack) -> tuple[gym.Env | None, str]:
    """Builds the agent's env. On a machine that lacks the simulator or its data, returns None and a warning."""
    try:
        env = agent.factory()(seed=0)
    except PipelineError as error:
        return None, f"Warning: it is not verified, and holds no wrapper, since the env cannot be built: {error}"
    stack.callback(close_all, [env])
    return FrozenStatistics(env, agent.wrapper_state), ""


def _verdict(agent: Agent, env: gym.Env, absorbed: Absorbed, runners: Any) -> str:
    try:
        steps, differing = verify(agent, env, absorbed, runners)
    except EnvFailed as error:
        return f"Warning: it is not verified, since the env failed: {describe(error.__cause__ or error)}"
    agreement = f"it acted as the agent does in {steps - differing} of {steps} steps"
    return f"Verified on {short_id(agent.manifest.env.id)}: {agreement}."


def _about_wrappers(agent: Agent, env: gym.Env | None, absorbed: Absorbed, draft: Path) -> Iterator[str]:
    steps = (step for policy in agent.manifest.policies.values() for step in policy.preprocessing)
    taken_over = ["NormalizeObservation" for step in steps if isinstance(step, Normalize) and step.prefix]
    if inside := [*absorbed.names, *taken_over]:
        yield f"Inside these files, so not to be applied again: {', '.join(inside)}."
    if own := ", ".join(built_in(env) if env else ()):
        fix = "To have standard ones inside an ONNX file, train with them in env.wrappers."
        yield f"Warning: the env is built with wrappers, which the model lacks and needs. Innermost first: {own}. {fix}"
    if absorbed.remaining:
        spelt = (
            f"{name}({', '.join(['env', *(f'{key}={value!r}' for key, value in kwargs.items())])})"
            for name, kwargs in calls(absorbed.remaining)
        )
        yield f"Warning: the model lacks these wrappers. Apply them to the env, in this order: {', '.join(spelt)}."
    learners = Counter(path.partition("#")[0] for path in {each.partition("/")[0] for each in agent.wrapper_state})
    if outside := sorted(learners - Counter(absorbed.names)):
        shutil.copy(agent.folder / WRAPPER_STATE, draft / _STATISTICS)
        yield f"{_STATISTICS} has what {' and '.join(outside)} learned, by attribute. Set those, and freeze them."
    if (job := agent.manifest.job) and absorbed.names:
        for name in DataHasher().changed(job.data.training, job.env):
            yield f"Warning: {name} has changed since training. If the env's bounds follow from it, so do the model's."


def _written(agent: Agent, policy: str, draft: Path, folder: Path, place: Path, usage: card.Usage) -> Iterator[str]:
    whose = f", for the agents {agent.manifest.policy_agents[policy]}" if agent.is_multi_agent else ""
    yield f"Wrote {', '.join(str(folder / place / file.name) for file in sorted((draft / place).iterdir()))}{whose}"
    yield f"Inputs: {'; '.join(usage.inputs)}"
    yield f"Outputs: {'; '.join(usage.outputs)}"
    yield from usage.notes
