"""`extend` trains finished jobs on, as a new sweep. The originals stay as they are."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pipeline import sources
from pipeline.config.command import Command
from pipeline.config.files.scenarios import refreshed
from pipeline.config.hydra.overrides import is_for_hydra
from pipeline.config.stored import launcher_over, refuse_other_keys, resolve_over
from pipeline.console.terminal import Terminal
from pipeline.data import DataHasher
from pipeline.errors import InputError, Problem, raise_if_any
from pipeline.launch.session import Session
from pipeline.records import Job, Selection, SweepRecord
from pipeline.selection.wording.numbers import counted, number
from pipeline.spec import JobSpec, SweepSpec
from pipeline.storage import store
from pipeline.sweep import driver, folders
from pipeline.sweep.layout import kept_code, with_kept_start
from pipeline.sweep.overview import overview, require_sweep
from pipeline.sweep.planning.data_changes import changed_data
from pipeline.sweep.planning.plan import Plan
from pipeline.sweep.results import Sweep

_BUDGET = "train.total_timesteps"
_KEYS = (
    *(_BUDGET, "train.checkpoint_every", "train.timeout", "train.stop_at", "train.patience", "train.keep_state"),
    *("label", "name", "output_dir", "n_jobs", "tracking.*"),
)
_MOST_CHECKPOINTS = 50


def run(arguments: Namespace, session: Session) -> int:
    return 1 if extend_source(arguments.source, arguments.task, arguments.overrides, session).selection.failed else 0


def extend_source(source: str, task: str | None, words: Sequence[str], session: Session) -> Sweep:
    """A job goes on validating as it did, so that its curve stays one measure."""
    keys = refuse_other_keys("extend", words, _KEYS, "To change anything else, start from the agent: train.init_from.")
    if _BUDGET not in keys:
        raise InputError(f"extend needs the new budget, counted from step 0, as in {_BUDGET}=1e6.")
    if any("hydra.job.env_" in word for word in words):
        raise InputError.of(
            "hydra.job.env_set", "a job goes on in the env that it had. To change it, use train.init_from."
        )
    path = sources.one_path(source, SweepSpec())
    if Job(path).config_file.exists():  # a job's path may lead through a link to its sweep
        home, path = store.sweep_path(path.parents[1]), path.resolve()
        home = home if home.resolve() == path.parents[1] else path.parents[1]
    else:
        require_sweep(home := (path := store.sweep_path(path)))
    with ExitStack() as reading:
        reading.enter_context(folders.being_read(home))
        plan = _plan(_originals(path, task, session.terminal), home, words, keys, session, reading)
        return driver.run_plan(replace(plan, words=("extend", source, *words)), session, once_written=reading.close)


def _plan(
    jobs: Sequence[Job], home: Path, words: Sequence[str], keys: Sequence[str], session: Session, stack: ExitStack
) -> Plan:
    """`home` is the folder of the jobs' sweep. The plan's copy of their code lasts as long as `stack`."""
    record, command, originals = SweepRecord.find(home), Command(tuple(words)), {job.spec.seed: job for job in jobs}
    typed = Command(tuple(word for word in words if not (record and is_for_hydra(word))))
    resolved = resolve_over([with_kept_start(job.spec, job) for job in jobs], typed)
    if record:
        resolved.launcher = launcher_over(record, words)
        resolved.sweep = _inheriting(resolved.sweep, record, home, keys)
    raise_if_any(resolved.problems or [p for spec in resolved.jobs for p in _problems(originals[spec.seed], spec)][:1])
    resolved.problems += folders.problems(resolved.sweep, may_join=False)
    reason = next(_differences_from_one_run(jobs, resolved.jobs[0]), None)
    resolved.notes += [f"The weights differ from those of one longer run, since {reason}."] if reason else []
    resolved.jobs = [_continuing(originals[spec.seed].spec, spec, bool(reason), keys) for spec in resolved.jobs]
    plan = driver.checked_plan(command, resolved, session, stack.enter_context(kept_code(jobs)))
    if latest := record and record.jobs.get(jobs[0].name):
        plan = replace(plan, evaluations=dict.fromkeys(plan.jobs, tuple(refreshed(each)[0] for each in latest)))
    return replace(plan, originals={name: originals[spec.seed] for name, spec in plan.jobs.items()})


def _inheriting(sweep: SweepSpec, record: SweepRecord, home: Path, keys: Sequence[str]) -> SweepSpec:
    return sweep.replace(
        output_dir=sweep.output_dir if "output_dir" in keys else store.shown(home.parent),
        n_jobs=sweep.n_jobs or record.n_jobs,
        tracking=record.tracking.replace(**sweep.tracking.plain(exclude_none=True)),
    )


def _originals(path: Path, task: str | None, terminal: Terminal) -> list[Job]:
    """Returns the job at `path` or, for a sweep, the seeds of its leading config."""
    if Job(path).config_file.exists():
        return [Job(path)]
    if (state := overview(path)["state"]) not in ("finished", "failed"):
        raise InputError(
            f"{store.shown(path)} is {state}, so it has no leading config yet. Let it finish, or name a job."
        )
    leader, *rivals = sources.chosen_task(Selection.read(path), task, path).configs
    jobs = [Job(path / "jobs" / name) for name in leader.jobs]
    if not all(job.config_file.exists() for job in jobs):
        raise InputError(f"{store.shown(path)} lacks the jobs of its leading config. Name the sweep that trained them.")
    doubt = " Its lead could be chance." if any(each.tied_with_leader is not False for each in rivals) else ""
    failed = f" Its {counted(len(leader.failed_seeds), 'failed seed')} will be left out." if leader.failed_seeds else ""
    terminal.say(f"The leading config is {leader.label}, with a test mean of {number(leader.mean)}.{doubt}{failed}")
    return jobs


def _problems(job: Job, spec: JobSpec) -> Iterator[Problem]:
    result, name = job.result, store.shown(job.folder)
    if not result or result.status != "finished":
        yield Problem("", f"{name} has not finished. Resume its sweep first.")
    elif spec.train.total_timesteps <= result.timesteps:
        yield Problem(_BUDGET, f"it counts from step 0, and {name} has trained {result.timesteps:,}. Set it higher.")
    elif (rule := result.stopped_by) and getattr(spec.train, rule) == getattr(job.spec.train, rule):
        yield Problem(f"train.{rule}", f"it stopped {name}, and would again. Change it, or set it to null.")
    elif job.lacks_checkpoints:
        yield Problem("", f"{name} no longer has all its checkpoints. Start from its best with train.init_from.")
    elif changed := ", ".join(changed_data([job.spec], DataHasher())[0]):
        yield Problem("", f"{changed} has changed or gone since the job trained on it. Restore it.")


def _differences_from_one_run(jobs: Sequence[Job], spec: JobSpec) -> Iterator[str]:
    arguments, old = spec.algo.arguments, jobs[0].spec
    schedules = [f"algo.{key}" for key, value in arguments.items() if str(value).startswith("lin_")]
    if arguments.get("exploration_initial_eps") != arguments.get("exploration_final_eps"):
        schedules.append("algo.exploration_fraction")
    if not all(job.final_state_file.exists() for job in jobs):
        why = "an earlier release, train.keep_state=false or clean leaves none"
        yield f"a job has no saved optimiser, replay buffer or envs, and continues from its weights alone ({why})"
    if schedules:
        yield f"{' and '.join(schedules)} followed the old budget, and from here on the new one"
    if spec.selfplay.is_on and not spec.selfplay.save_every:
        yield "the spacing of self-play's versions follows the old budget"
    if old.train.callbacks or old.algo.is_plain_subclass or old.algo.is_method:
        yield "a callback or a class of your own may follow the budget"
    if old.train.can_stop_early or spec.train.can_stop_early:
        yield "stopping early depends on the checkpoints' steps"
    if old.extended_from:
        yield "they did already when it was last extended"


def _continuing(old: JobSpec, spec: JobSpec, differs: bool, keys: Sequence[str]) -> JobSpec:
    """Checkpoints keep their spacing, unless that would make too many."""
    train = spec.train
    if "train.checkpoint_every" not in keys:
        spacing = max(old.train.checkpoint_spacing, train.total_timesteps // _MOST_CHECKPOINTS)
        train = train.replace(checkpoint_every=spacing)
    return spec.replace(train=train, extended_from=(*old.extended_from, old.train.total_timesteps) if differs else ())
