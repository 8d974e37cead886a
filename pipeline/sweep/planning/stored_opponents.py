"""Ties each stored agent among `eval.opponents` to what it is at launch, since scores depend on it."""

from contextlib import suppress
from pathlib import Path

from pipeline.agent.manifest import manifest_sha256, read_manifest
from pipeline.errors import PipelineError, Problem
from pipeline.evaluation.baseline import is_stored_agent, pinned, pinned_folder, pinned_hash
from pipeline.sources import agent_folder
from pipeline.spec import EvalSpec, SweepSpec
from pipeline.sweep.references import references_in


def with_pinned_opponents(settings: EvalSpec, sweep: SweepSpec, problems: list[Problem]) -> EvalSpec:
    """Returns the settings with each stored opponent pinned. One that cannot be found is reported and left out."""
    opponents = dict(settings.opponents)
    for name, reference in settings.opponents.items():
        try:
            if is_stored_agent(reference):
                read_manifest(folder := pinned_folder(reference, sweep.root) or agent_folder(reference, sweep))
                opponents[name] = reference if pinned_hash(reference) else _pinned_as_before(folder, sweep)
        except PipelineError as error:
            problems.append(
                Problem(f"eval.opponents.{name}", f"{error} Write random, file.py:rule, or a stored agent.")
            )
            del opponents[name]
    return settings.replace(opponents=opponents)


def _pinned_as_before(folder: Path, sweep: SweepSpec) -> str:
    """An agent that has moved keeps the reference that other sweeps have for it, so that the task keeps its name."""
    own = pinned(folder.resolve(), manifest_sha256(folder))
    known = {each for each in references_in(sweep.root) if pinned_hash(each) == pinned_hash(own)}
    for reference in [] if own in known else sorted(known):
        with suppress(PipelineError):
            if (found := pinned_folder(reference, sweep.root)) and found.samefile(folder):
                return reference
    return own
