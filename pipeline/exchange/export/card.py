"""The model card that goes beside an export."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.agent.agent import Agent
from pipeline.envs import signals
from pipeline.exchange.export.subject import Subject
from pipeline.provenance import environment
from pipeline.records import JobResult
from pipeline.selection.wording import limits
from pipeline.selection.wording.numbers import number
from pipeline.selection.wording.verdict import best_agent
from pipeline.sources import task_won_by
from pipeline.spec import EvalSpec
from pipeline.storage import store

FILE = "model_card.md"
_MOST_SIGNALS = 500


class Usage(NamedTuple):
    """How to use an export's files, for its model card. `inputs` and `outputs` have a line of text for each."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    notes: Sequence[str]
    code: str
    language: str = "python"


def model_card(subject: Subject, policy: str, usage: Usage, notes: Sequence[str]) -> str:
    agent, signals_ = subject.agent, list(_signals(subject))
    sections = {
        "Inputs": _literal("\n".join(usage.inputs)),
        "Outputs": _literal("\n".join(usage.outputs)),
        **({"Signals": _literal("\n".join(signals_))} if len(signals_) <= _MOST_SIGNALS else {}),
        "Use": "\n\n".join([_literal("\n".join([*notes, *usage.notes])), _literal(usage.code, usage.language)]),
        "Score": _literal(_score(agent)),
        "Origin": _literal("\n".join(_origin(agent, policy))),
    }
    return "# Model card\n" + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _signals(subject: Subject) -> Iterator[str]:
    for kind, seen in (("observation", list(subject.ranges_seen())), ("action", [])):
        low, high, is_whole = signals.bounds_of(getattr(subject, f"{kind}_space"))
        for at, name in enumerate(getattr(subject, f"{kind}_names")):
            bounds = f"{'a whole number ' * int(is_whole[at])}from {low[at]:g} to {high[at]:g}"
            trained = ", and from {:.6g} to {:.6g} in training".format(*own) if seen and (own := seen[at]) else ""
            yield f"{kind}[{at}]  {name}: {bounds}{trained}"


def _literal(text: str, language: str = "text") -> str:
    """Returns the text in a Markdown code fence that nothing in the text can close."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def _score(agent: Agent) -> str:
    folder = agent.folder.resolve()
    if task := task_won_by(folder):
        warnings = [note for note in task.notes if note.startswith("Warning:")]
        return "\n".join([task.heading, best_agent(task), *limits.sentences(task), *_if_sampled(task.eval), *warnings])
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
