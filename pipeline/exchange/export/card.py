"""The model card that goes beside an export."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.agent.agent import Agent
from pipeline.provenance import environment
from pipeline.records import JobResult, Selection
from pipeline.selection.wording.numbers import number
from pipeline.selection.wording.verdict import best_agent
from pipeline.spec import EvalSpec
from pipeline.storage import store

FILE = "model_card.md"
_DEPTH_IN_A_SWEEP = 4  # of jobs/JOB/checkpoints/STEP


class Usage(NamedTuple):
    """How to use an export's files, for its model card. `inputs` and `outputs` have a line of text for each."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    notes: Sequence[str]
    code: str


def model_card(agent: Agent, policy: str, usage: Usage, notes: Sequence[str]) -> str:
    sections = {
        "Inputs": _literal("\n".join(usage.inputs)),
        "Outputs": _literal("\n".join(usage.outputs)),
        "Use": "\n\n".join([_literal("\n".join([*notes, *usage.notes])), _literal(usage.code, "python")]),
        "Score": _literal(_score(agent)),
        "Origin": _literal("\n".join(_origin(agent, policy))),
    }
    return "# Model card\n" + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _literal(text: str, language: str = "text") -> str:
    """Returns the text in a Markdown code fence that nothing in the text can close."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def _score(agent: Agent) -> str:
    folder = agent.folder.resolve()
    for home in list(folder.parents)[:_DEPTH_IN_A_SWEEP]:
        for task in selection.tasks if (selection := Selection.find_intact(home)) else ():
            if folder in (home / task.best.agent, home / task.best.source):
                warnings = [note for note in task.notes if note.startswith("Warning:")]
                return "\n".join([task.heading, best_agent(task), *_if_sampled(task.eval), *warnings])
    job, result = agent.manifest.job, JobResult.find_intact(folder.parent.parent)
    if job and result and result.test_mean is not None and result.best_step == agent.manifest.step:
        score = f"A mean {job.eval.metric} of {number(result.test_mean)} over {job.eval.test_episodes} test episodes."
        return "\n".join([score, *_if_sampled(job.eval)])
    return "No test score is stored beside this agent. `python -m pipeline evaluate` gives one."


def _if_sampled(settings: EvalSpec) -> list[str]:
    return [] if settings.deterministic else ["That is with sampled actions, and the code above takes the likeliest."]


def _origin(agent: Agent, policy: str) -> Iterator[str]:
    manifest, job = agent.manifest, agent.manifest.job
    name = Path(manifest.env.id).name if ":" in manifest.env.id else manifest.env.id
    yield f"env: {name}, with {manifest.env.kwargs}" if manifest.env.kwargs else f"env: {name}"
    yield f"algorithm: {manifest.policies[policy].algo}, after {manifest.step:,} steps"
    if job:
        yield f"arguments: {job.algo.arguments}"
    if agent.is_multi_agent:
        yield f"policy: {policy}, for the agents {manifest.policy_agents[policy]}"
    if job:
        yield f"job: {job.name}, with seed {job.seed}"
    yield f"agent: {store.shown(agent.folder)}"
    yield f"weights_sha256: {manifest.weights_sha256}"
    yield "exported with: " + ", ".join(f"{name} {version}" for name, version in environment()["versions"].items())
