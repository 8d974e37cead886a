"""Ties each stored agent in `eval.opponents` or `train.demonstrations` to what it is at launch."""

from contextlib import suppress
from pathlib import Path

from pipeline.agent.manifest import manifest_sha256, read_manifest
from pipeline.errors import InputError, PipelineError, Problem
from pipeline.evaluation.baseline import is_rule, is_stored_agent, pinned, pinned_folder, pinned_hash
from pipeline.sources import agent_folder
from pipeline.spec import ColumnsSpec, EvalSpec, SweepSpec, TrainSpec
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


def with_pinned_teacher(train: TrainSpec, sweep: SweepSpec, problems: list[Problem]) -> TrainSpec:
    source, path = train.demonstrations or "", train.log_path
    is_minari = source.startswith("minari:") or (path and any(path.glob("data/metadata.json")))
    if not source or (path and path.is_file()) or (is_rule(source) and not is_minari):
        return train
    try:
        if is_minari and path and path.is_dir():
            return train
        if is_minari or (path and path.suffix.lower() in (".csv", ".tsv", ".txt", ".parquet", ".pq")):
            fix = " Download it first, with minari download." if is_minari else ""
            raise InputError(f"there is no {path} (looking from {Path.cwd()}).{fix}")
        read_manifest(folder := pinned_folder(source, sweep.root) or agent_folder(source, sweep))
        return train if pinned_hash(source) else train.replace(demonstrations=_pinned_as_before(folder, sweep))
    except PipelineError as error:
        problems.append(Problem("train.demonstrations", f"{error} Name a log, file.py:rule or a stored agent."))
        return train.replace(demonstrations=None, columns=ColumnsSpec())


def _pinned_as_before(folder: Path, sweep: SweepSpec) -> str:
    """An agent that has moved keeps the reference that other sweeps have for it, so that the task keeps its name."""
    own = pinned(folder.resolve(), manifest_sha256(folder))
    known = {each for each in references_in(sweep.root) if pinned_hash(each) == pinned_hash(own)}
    for reference in [] if own in known else sorted(known):
        with suppress(PipelineError):
            if (found := pinned_folder(reference, sweep.root)) and found.samefile(folder):
                return reference
    return own
