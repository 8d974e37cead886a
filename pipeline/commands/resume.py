"""`resume` finishes a stored sweep in place, with any further seeds."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.auto.budget import with_more
from pipeline.auto.record import AutoRecord
from pipeline.config.command import Command
from pipeline.config.files.scenarios import refreshed
from pipeline.config.hydra.overrides import MAX_JOBS, is_for_hydra
from pipeline.config.resolve import sweep_settings
from pipeline.config.stored import BEST, launcher_over, refuse_other_keys, resolve_over, words_to_keep
from pipeline.data import DataHasher
from pipeline.errors import InputError, Warn, raise_if_any
from pipeline.launch.callbacks import check_callbacks
from pipeline.launch.hydra_launcher import check_launcher
from pipeline.launch.session import Session
from pipeline.records import Job, SweepRecord
from pipeline.search.record import SearchRecord
from pipeline.spec import CompareSpec, EvalSpec, JobSpec, SweepSpec
from pipeline.storage import store
from pipeline.sweep import driver, folders
from pipeline.sweep.layout import kept_code, with_kept_start
from pipeline.sweep.overview import require_sweep
from pipeline.sweep.planning.data_changes import changed_data
from pipeline.sweep.planning.labels import require_label
from pipeline.sweep.planning.plan import Plan
from pipeline.sweep.repair import repair
from pipeline.sweep.results import Sweep
from pipeline.tracking.event_files import require_tensorboard
from pipeline.tracking.stores.location import sqlite_uri
from pipeline.usercode.extras import require

_Evaluations = dict[str, tuple[EvalSpec, ...]]
_KEYS = ("seed", "n_jobs", "tracking.*", "train.timeout", "env.outputs", "compare.*", "auto.*")


def run(arguments: Namespace, session: Session) -> int:
    return 1 if resume_sweep(arguments.sweep, arguments.overrides, session).selection.failed else 0


def resume_sweep(folder: Path, words: Sequence[str], session: Session) -> Sweep:
    """Nothing is resolved or checked again: each job's folder has its config and its code."""
    if not ((folder := store.sweep_path(folder)) / "jobs").is_dir():
        stored_record(folder)  # says what is wrong, before a lock is left in a folder that is no sweep's
    with folders.claimed(folder):
        repair(folder, session.terminal.warn)
        return _resume(folder, words, session)


def _resume(folder: Path, words: Sequence[str], session: Session) -> Sweep:
    record = stored_record(folder)
    refuse_other_keys(
        "resume",
        words,
        _KEYS,
        f"To train for longer, use extend. To add configs, run a command with name={folder.name}.",
    )
    seeds, more = ([word for word in words if word.lstrip("+").startswith(key)] for key in ("seed=", "auto"))
    words, auto = [word for word in words if word not in (*seeds, *more)], _with_more_budget(folder, more)
    launcher = launcher_over(record, words)
    evaluations = {name: own for name, own in record.jobs.items() if Job(folder / "jobs" / name).config_file.exists()}
    if not (evaluations or (auto and not auto.is_over)):
        raise InputError(f"{store.shown(folder)} has no jobs left. Run its command again.")
    stored = [Job(folder / "jobs" / name).spec for name in evaluations]
    stored += [trial.spec for trial in auto.trials] if auto else []
    resolved = resolve_over(stored, Command(tuple(word for word in words if not is_for_hydra(word))))
    raise_if_any([*resolved.problems, *launcher.problems()])
    check_launcher(launcher, session.address)
    check_callbacks(launcher, session.address, fix="Restore it, or remove it with ~hydra.callbacks.NAME.")
    beside = {} if record.tracking.uri else {"uri": sqlite_uri(folder.parent / "mlflow.db")}
    tracking = record.tracking.replace(**beside | resolved.sweep.tracking.plain(exclude_none=True))
    n_jobs = resolved.sweep.n_jobs or record.n_jobs
    sweep = SweepSpec(output_dir=store.shown(folder.parent), name=folder.name, n_jobs=n_jobs, tracking=tracking)
    require_tensorboard(sweep := sweep.replace(compare=resolved.sweep.compare))
    specs = [
        old.with_timeout(new.train.timeout).replace(
            variables=old.variables | launcher.stored_variables, env=old.env.replace(outputs=new.env.outputs)
        )
        for old, new in zip(stored, resolved.jobs, strict=True)
    ]
    jobs = dict(zip(evaluations, specs, strict=False))
    if auto:
        auto = auto.with_trials(*(t.replace(spec=s) for t, s in zip(auto.trials, specs[len(jobs) :], strict=True)))
    require_label(sweep.compare.against, specs)
    siblings = set[Job]()
    for spec, sibling in _added_seeds(jobs, seeds, folder, record):
        jobs[spec.name], evaluations[spec.name] = spec, evaluations[sibling]
        siblings.add(Job(folder / "jobs" / sibling))
    trials = {trial.spec.name: trial.spec for trial in auto.trials} if auto and not auto.is_over else {}
    evaluations = _under_todays_data(jobs | trials, evaluations, folder, session.terminal.warn)
    command = ("resume", store.shown(folder), *seeds, *words_to_keep(record)) if seeds else record.command
    plan = Plan(command, launcher, sweep, jobs, evaluations, record.buffer_bytes, record.warnings, auto=auto)
    if auto and sweep.compare != CompareSpec():
        raise InputError.of("compare", "algo=auto trains one agent, and compares no configs. Remove it.")
    if search := SearchRecord.find(folder):
        require("optuna", "a search")
        if sweep.compare != CompareSpec():
            raise InputError.of("compare", "a search has a verdict of its own. Remove it.")
        studies = [each.replace(space=each.space.with_timeout(specs[0].train.timeout)) for each in search.studies]
        plan = replace(plan, search=SearchRecord.of(studies))
    with kept_code(siblings) as kept:
        return driver.run_plan(replace(plan, is_resumed=True, kept=kept), session)


def _with_more_budget(folder: Path, words: Sequence[str]) -> AutoRecord | None:
    """Returns the sweep's record of `algo=auto`, if it has one, with the budget that `words` add."""
    auto = AutoRecord.find(folder)
    if not words:
        return auto
    key = words[0].partition("=")[0]
    if auto is None:
        raise InputError.of(key, f"{store.shown(folder)} was not run with algo=auto. To train for longer, use extend.")
    if not auto.can_continue(folder):
        cause = "clean or train.keep_state=false has removed the state that its trials would continue from"
        raise InputError.of(key, f"{cause}. Run its command again, with a larger budget.")
    return with_more(auto, sweep_settings(["algo=auto", *words]).auto, folder)


def _added_seeds(
    jobs: dict[str, JobSpec], words: Sequence[str], folder: Path, record: SweepRecord
) -> list[tuple[JobSpec, str]]:
    """Returns a job for each seed that a config lacks, with the name of a job that the config has."""
    if not words:
        return []
    if SearchRecord.file(folder).exists():
        fix = f"To train its result on more, use experiment={store.shown(folder / BEST)}."
        raise InputError.of("seed", f"a search's verdict is on seeds that were fixed beforehand. {fix}")
    if AutoRecord.file(folder).exists():
        fix = f"To train its result on more seeds, use -m experiment={store.shown(folder / BEST)} {words[0]}."
        raise InputError.of("seed", f"algo=auto trains one agent. {fix}")
    if "${seed}" in repr([record.command, record.earlier_commands]):
        raise InputError.of("seed", "another setting of this sweep follows it. Run its command with the new seeds.")
    siblings = {spec.config_key: name for name, spec in jobs.items()}.values()
    if any(jobs[name].extended_from for name in siblings):
        raise InputError.of("seed", "these jobs were extended. Add the seeds to the original, and extend that again.")
    typed = resolve_over([next(iter(jobs.values()))], Command(tuple(words), multirun=True))
    raise_if_any(typed.problems)
    if (count := len(siblings) * len(typed.jobs)) > MAX_JOBS:
        raise InputError.of("seed", f"that makes {count:,} jobs, and the limit is {MAX_JOBS:,}.")
    starts = {name: with_kept_start(jobs[name], Job(folder / "jobs" / name)) for name in siblings}
    wanted = ((spec.replace(seed=each.seed), name) for name, spec in starts.items() for each in typed.jobs)
    return [(spec, name) for spec, name in wanted if spec.name not in jobs]


def _under_todays_data(jobs: dict[str, JobSpec], evaluations: _Evaluations, folder: Path, warn: Warn) -> _Evaluations:
    """Says what has changed. A job cannot continue on other data than it began with."""
    hasher = DataHasher()
    unfinished = [spec for name, spec in jobs.items() if not Job(folder / "jobs" / name).has_finished]
    if names := ", ".join(changed_data(unfinished, hasher)[0]):
        fix = "Restore it, or run the command again to train on the new data. If the env writes it, set env.outputs."
        raise InputError(f"{names} has changed or gone (looking from {Path.cwd()}), so the jobs cannot continue. {fix}")
    training, evaluation = changed_data(list(jobs.values()), hasher)
    current = {name: [refreshed(settings) for settings in own] for name, own in evaluations.items()}
    evaluation += sorted({file for own in current.values() for _, files in own for file in files})
    for name in training:
        warn(f"{name} has changed or gone since the jobs trained on it. To train on it anew, run the command again.")
    for name in evaluation:
        warn(f"{name} has changed or gone since the launch. If it has changed, every agent is scored on it again.")
    return {name: tuple(settings for settings, _ in own) for name, own in current.items()}


def stored_record(folder: Path) -> SweepRecord:
    if (folder / ".lock").exists() and not SweepRecord.file(folder).exists():
        raise InputError(f"{store.shown(folder)} was stopped before it had begun. Run its command again.")
    require_sweep(folder)
    if not (record := SweepRecord.read(folder)).jobs and not AutoRecord.file(folder).exists():
        raise InputError(f"{store.shown(folder)} trained nothing. Run its evaluate command again instead.")
    return record
