"""Writes an agent's exported files and their card, once the files have been seen to act as the agent does."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym

from pipeline import secrets
from pipeline.agent.agent import Agent
from pipeline.agent.estimates import ESTIMATES, unit_of
from pipeline.agent.manifest import WRAPPER_STATE, Normalize
from pipeline.agent.policy import Policy
from pipeline.data import DataHasher
from pipeline.envs import signals
from pipeline.envs.closing import close_all
from pipeline.envs.wrappers.wrapper_state import FrozenStatistics
from pipeline.errors import InputError, PipelineError, describe, suggest
from pipeline.exchange.export import card, to_onnx, to_sb3
from pipeline.exchange.export.c import export as to_c
from pipeline.exchange.export.graph import UNFAMILIAR
from pipeline.exchange.export.subject import Subject
from pipeline.exchange.export.verification import EnvFailed, Step, drawn_steps, verify
from pipeline.exchange.export.wrappers import Absorbed, absorb, built_in
from pipeline.spec import calls, short_id
from pipeline.storage import store

_STATISTICS, _VECTORS = "wrappers.safetensors", "test_vectors.csv"
_MOST_VALUES = 20_000  # of the observations in the test vectors
Episodes = list[list[Step]]


def export(agent: Agent, kind: str, folder: Path, outputs: Sequence[str] = (), opset: int | None = None) -> list[str]:
    """Exports the agent into `folder` in the format `kind`, and returns the lines to show the user."""
    exporter: Any = {"sb3": to_sb3, "onnx": to_onnx, "c": to_c}[kind]
    if folder.exists() and not folder.is_dir():
        raise InputError.of("--out", f"{folder} is a file. Name a folder.")
    if kind != "onnx" and (outputs or opset is not None):
        raise InputError.of("--outputs" if outputs else "--opset", "it is for --format onnx. Remove it.")
    places = {name: Path(name if agent.is_multi_agent else "") for name in agent.policies}
    # A leftover vecnormalize.pkl would pass for the new model's.
    files = (folder / place / name for place in places.values() for name in (*exporter.FILES, card.FILE, _VECTORS))
    if taken := [file for file in (*files, folder / _STATISTICS) if file.exists()]:
        raise InputError.of("--out", f"{taken[0]} exists. Remove it, or choose another folder.")
    with ExitStack() as stack:
        draft = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pipeline-")))
        env, verdict = _env_of(agent, stack)
        configured = agent.manifest.env.wrappers[len(agent.manifest.env.sensors) :]  # a plant has sensors of its own
        absorbed = Absorbed(env, env, remaining=configured)
        if env and kind != "sb3" and not agent.is_multi_agent:
            absorbed = absorb(env, configured)
        subjects = {
            name: Subject(agent, own, draft / places[name], absorbed, _units(outputs, agent, own), opset)
            for name, own in agent.policies.items()
        }
        usages = {name: exporter.export(subject) for name, subject in subjects.items()}
        runner = exporter.Runner if kind != "c" or to_c.has_compiler() else None
        verdict, played = _verdict(agent, env, subjects, runner) if env else (verdict, {})
        notes = [*_about_wrappers(agent, env, absorbed, draft), secrets.masked(verdict)]
        for name, subject in subjects.items():
            if vectors := _first_steps(played.get(name) or _drawn(subject)):
                _write_vectors(subject, vectors)
            if vectors and kind == "c":
                to_c.write_test(subject, vectors)
            store.write_text(subject.folder / card.FILE, card.model_card(subject, name, usages[name], notes))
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


def _units(outputs: Sequence[str], agent: Agent, policy: Policy) -> dict[str, float]:
    for name in (name for name in outputs if name not in (*ESTIMATES, UNFAMILIAR)):
        raise InputError.of("--outputs", f"there is no output {name}. {suggest(name, [*ESTIMATES, UNFAMILIAR])}")
    if UNFAMILIAR in outputs and not policy.ranges:
        raise InputError.of("--outputs", f"no ranges are stored with this agent, so it has no {UNFAMILIAR}.")
    job, scale = agent.manifest.job, policy.reward_scale
    return {name: 1 if name == UNFAMILIAR else unit_of(name, policy.network, job, scale) for name in outputs}


def _verdict(agent: Agent, env: gym.Env, subjects: dict[str, Subject], runner: Any) -> tuple[str, dict[str, Episodes]]:
    try:
        steps, differing, episodes = verify(env, subjects, runner)
    except EnvFailed as error:
        return f"Warning: it is not verified, since the env failed: {describe(error.__cause__ or error)}", {}
    if not runner:
        return "Warning: it is not verified, since there is no compiler called cc. Run test_policy.c.", episodes
    agreement = f"it acted as the agent does in {steps - differing} of {steps} steps"
    return f"Verified on {short_id(agent.manifest.env.id)}: {agreement}.", episodes


def _drawn(subject: Subject) -> Episodes:
    """Only the env can put an observation through the wrappers, so files that hold some get no vectors without it."""
    return [] if subject.absorbed.names else drawn_steps(subject)


def _first_steps(episodes: Episodes) -> Episodes:
    kept: Episodes = []
    for episode in filter(None, episodes):
        room = max(2, _MOST_VALUES // len(episode[0].observation)) - sum(map(len, kept))
        kept += [episode[:room]] if room else []
    return kept


def _write_vectors(subject: Subject, episodes: Episodes) -> None:
    masks = [f"mask_{index}" for index in range(subject.mask_size)]
    rows = (
        [
            number,
            *step.observation.tolist(),
            *(map(int, step.masks) if step.masks is not None else ()),
            *step.action.tolist(),
        ]
        for number, episode in enumerate(episodes)
        for step in episode
    )
    signals.write_csv(
        subject.folder / _VECTORS, ["episode", *subject.observation_names, *masks, *subject.action_names], rows
    )


def _about_wrappers(agent: Agent, env: gym.Env | None, absorbed: Absorbed, draft: Path) -> Iterator[str]:
    steps = (step for policy in agent.manifest.policies.values() for step in policy.preprocessing)
    taken_over = ["NormalizeObservation" for step in steps if isinstance(step, Normalize) and step.prefix]
    if inside := [*absorbed.names, *taken_over]:
        yield f"Inside these files, so not to be applied again: {', '.join(inside)}."
    if "RescaleAction" in absorbed.names:
        fault = "these files give the env's own units, but `act` and the registry give those of RescaleAction"
        yield f"Warning: {fault}. Train with env.rescale_actions=true in its place, and they all agree."
    if own := ", ".join(built_in(env) if env else ()):
        fix = "To have standard ones inside an ONNX file or C code, train with them in env.wrappers."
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
