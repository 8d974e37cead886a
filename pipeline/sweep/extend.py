"""`extend` trains finished jobs on, as a new sweep. The originals stay as they are."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import sources, store
from pipeline.config.command import Command
from pipeline.config.overrides import is_for_hydra
from pipeline.config.scenarios import refreshed
from pipeline.config.stored import launcher_over, refuse_other_keys, resolve_over
from pipeline.data import DataHasher
from pipeline.errors import InputError, Problem, raise_if_any
from pipeline.launch.session import Session
from pipeline.records import Job, Selection, SweepRecord
from pipeline.spec import JobSpec, SweepSpec
from pipeline.sweep import driver, folders
from pipeline.sweep.data_changes import changed_data
from pipeline.sweep.layout import with_kept_start
from pipeline.sweep.results import Sweep
from pipeline.usercode import UserCode

_BUDGET = "train.total_timesteps"
_KEYS = (
    *(_BUDGET, "train.checkpoint_every", "train.timeout", "train.stop_at", "train.patience", "train.keep_state"),
    *("name", "output_dir", "n_jobs", "tracking.*", "eval.*"),
)
_MOST_CHECKPOINTS = 50


def extend_source(source: str, task: str | None, words: Sequence[str], session: Session) -> Sweep:
    keys = refuse_other_keys("extend", words, _KEYS, "To change anything else, start from the agent: train.init_from.")
    if _BUDGET not in keys:
        raise InputError(f"extend needs the new budget, counted from step 0, as in {_BUDGET}=1e6.")
    jobs, home = _originals(sources.one_path(source, SweepSpec()).resolve(), task)
    record, command = SweepRecord.find(home), Command(tuple(word for word in words if not is_for_hydra(word)))
    settings = record.jobs.get(jobs[0].name) if record else None
    stored = [
        with_kept_start(job.spec, job).replace(eval=refreshed(each)[0])
        for job in jobs
        for each in settings or [job.spec.eval]
    ]
    resolved, originals = resolve_over(stored, command), {job.spec.seed: job for job in jobs}
    if record:
        resolved.launcher = launcher_over(record, words)
        tracking = record.tracking.replace(**resolved.sweep.tracking.plain(exclude_none=True))
        output_dir = resolved.sweep.output_dir if "output_dir" in keys else store.shown(home.parent)
        resolved.sweep = resolved.sweep.replace(output_dir=output_dir, tracking=tracking)
    raise_if_any(resolved.problems or [p for spec in resolved.jobs for p in _problems(originals[spec.seed], spec)])
    resolved.problems += folders.problems(resolved.sweep, may_join=False)
    reason = _why_not_as_one_run(jobs, resolved.jobs[0])
    resolved.notes += [f"the weights will differ from those of one longer run, since {reason}."] if reason else []
    resolved.jobs = [_continuing(originals[spec.seed].spec, spec, bool(reason), keys) for spec in resolved.jobs]
    with tempfile.TemporaryDirectory(prefix="pipeline-") as kept:
        for job in jobs:
            UserCode(job.spec.sources, kept=job.folder).keep(Path(kept))
        plan = driver.checked_plan(command, resolved, session, Path(kept))
        continued = {name: originals[spec.seed] for name, spec in plan.jobs.items()}
        return driver.run_plan(replace(plan, words=("extend", source, *words), originals=continued), session)


def _originals(path: Path, task: str | None) -> tuple[list[Job], Path]:
    """The seeds of one config, and their sweep's folder."""
    if Job(path).config_file.exists():
        return [Job(path)], path.parents[1]
    if not (selection := Selection.find(path)):
        raise InputError(f"{store.shown(path)} is neither a job nor a finished sweep. Name one, or resume it first.")
    jobs = [Job(path / "jobs" / name) for name in sources.chosen_task(selection, task, path).configs[0].jobs]
    if not all(job.config_file.exists() for job in jobs):
        raise InputError(f"{store.shown(path)} lacks the jobs of its leading config. Name the sweep that trained them.")
    return jobs, path


def _problems(job: Job, spec: JobSpec) -> Iterator[Problem]:
    result, name = job.result, store.shown(job.folder)
    if not result or result.status != "finished":
        yield Problem("", f"{name} has not finished. Resume its sweep first.")
    elif spec.train.total_timesteps <= result.timesteps:
        yield Problem(_BUDGET, f"it counts from step 0, and {name} has trained {result.timesteps:,}. Set it higher.")
    elif (rule := result.stopped_by) and getattr(spec.train, rule) == getattr(job.spec.train, rule):
        yield Problem(f"train.{rule}", f"it stopped {name}, and would again. Change it, or set it to null.")
    elif not job.checkpoint(result.timesteps).exists():
        yield Problem("", f"{name} no longer has its last checkpoint. Start from its best with train.init_from.")
    elif changed := ", ".join(changed_data([job.spec], DataHasher())[0]):
        yield Problem("", f"{changed} has changed or gone since the job trained on it. Restore it.")


def _why_not_as_one_run(jobs: Sequence[Job], spec: JobSpec) -> str | None:
    arguments, old = spec.algo.arguments, jobs[0].spec
    schedules = [f"algo.{key}" for key, value in arguments.items() if str(value).startswith("lin_")]
    if arguments.get("exploration_initial_eps") != arguments.get("exploration_final_eps"):
        schedules.append("algo.exploration_fraction")
    reasons = {
        "a job has no saved optimiser, replay buffer or envs, and continues from its weights alone (an earlier "
        "release, train.keep_state=false or clean leaves none)": not all(j.final_state_file.exists() for j in jobs),
        f"{' and '.join(schedules)} followed the old budget, and from here on the new one": schedules,
        "the spacing of self-play's versions follows the old budget": spec.selfplay.is_on
        and not spec.selfplay.save_every,
        "a callback or a class of your own may follow the budget": old.train.callbacks or ":" in old.algo.name,
        "stopping early depends on the checkpoints' steps": old.train.can_stop_early or spec.train.can_stop_early,
    }
    return next(
        (reason for reason, applies in reasons.items() if applies), "it was extended before" * bool(old.extended_from)
    )


def _continuing(old: JobSpec, spec: JobSpec, differs: bool, keys: Sequence[str]) -> JobSpec:
    """Checkpoints keep their spacing where they can, since a config's `curve_mean` weighs each alike."""
    train = spec.train
    if "train.checkpoint_every" not in keys:
        spacing = max(old.train.checkpoint_spacing, train.total_timesteps // _MOST_CHECKPOINTS)
        train = train.replace(checkpoint_every=old.train.checkpoint_every or spacing)
    return spec.replace(train=train, extended_from=(*old.extended_from, old.train.total_timesteps) if differs else ())
