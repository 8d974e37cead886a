"""Ties each stored agent among `eval.opponents` to what it is at launch, since scores depend on it."""

from pipeline.agent.manifest import manifest_sha256, read_manifest
from pipeline.errors import PipelineError, Problem
from pipeline.evaluation.baseline import is_stored_agent, pinned, pinned_folder
from pipeline.sources import agent_folder
from pipeline.spec import EvalSpec, SweepSpec


def with_pinned_opponents(settings: EvalSpec, sweep: SweepSpec, problems: list[Problem]) -> EvalSpec:
    """One that cannot be found is left out."""
    opponents = dict(settings.opponents)
    for name, reference in settings.opponents.items():
        try:
            if is_stored_agent(reference):
                read_manifest(folder := pinned_folder(reference) or agent_folder(reference, sweep))
                opponents[name] = pinned(folder.resolve(), manifest_sha256(folder))
        except PipelineError as error:
            problems.append(
                Problem(f"eval.opponents.{name}", f"{error} Write random, file.py:rule, or a stored agent.")
            )
            del opponents[name]
    return settings.replace(opponents=opponents)
