"""`evaluate`: selects among stored agents, as a sweep does among its own."""

import os
import re
from argparse import Namespace
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from pipeline import secrets, sources
from pipeline.agent.manifest import read_manifest
from pipeline.checks.preflight import probe_each, try_evaluations
from pipeline.checks.result import Findings, Probe
from pipeline.config.command import Command
from pipeline.config.conditions import Conditions, resolve_conditions
from pipeline.config.files.scenarios import overruled, unfit
from pipeline.errors import InputError, Problem, raise_if_any
from pipeline.evaluation.baseline import is_rule
from pipeline.evaluation.pool import evaluation_pool
from pipeline.evaluation.score_cache import Evaluate, Request
from pipeline.launch.capacity import Capacity
from pipeline.launch.runner import JobRunner
from pipeline.launch.session import Session
from pipeline.processes import Child, Pool, deferred
from pipeline.seeds import Split
from pipeline.selection.entries import RunEntry
from pipeline.selection.grid import as_grid, chosen_once
from pipeline.selection.select import common_task, select
from pipeline.selection.wording.numbers import counted
from pipeline.selection.wording.suite import overall
from pipeline.spec import Source, SweepSpec
from pipeline.storage import store
from pipeline.sweep import folders
from pipeline.sweep.conclusion import conclude
from pipeline.sweep.next_steps import show_next_steps
from pipeline.sweep.planning.plan import several_models
from pipeline.sweep.planning.stored_opponents import with_pinned_opponents
from pipeline.sweep.stored_runs import StoredRuns
from pipeline.usercode import find_sources


def run(arguments: Namespace, session: Session) -> int:
    from pipeline.sweep.promotion import promote
    from pipeline.tracking.mirror import MlflowMirror
    from pipeline.tracking.stores.connection import connect

    named = list(filter(_is_source, arguments.words))
    if not named:
        raise InputError("evaluate needs a source, such as outputs/NAME.")
    settings = tuple(word for word in arguments.words if word not in named)
    sweep, grid = resolve_conditions(command := Command(settings, arguments.multirun, tuple(arguments.config_dir)))
    launcher = grid[0].launcher
    unused = {"hydra.callbacks": launcher.callbacks, "tracking.tensorboard": sweep.tracking.tensorboard}
    problems = [Problem(key, "it is for training, and evaluate trains nothing.") for key in unused if unused[key]]
    raise_if_any([*problems, *folders.problems(sweep, may_join=False), *launcher.problems()])
    folder, workers = folders.choose(sweep), Capacity(sweep.n_jobs).at_once()
    session.export(launcher.variables)
    if launcher.kind.needs_shared_disk:  # its nodes must see the agents that are fetched or converted
        sweep.root.mkdir(parents=True, exist_ok=True)

    def playing(entries: Sequence[RunEntry]) -> AbstractContextManager[Evaluate]:
        runner = JobRunner(launcher, Capacity(sweep.n_jobs), folder, session)
        return runner.evaluating([entry.task for entry in entries], None)

    with ExitStack() as stack:
        place = sweep.root if launcher.kind.needs_shared_disk else None
        scratch = stack.enter_context(TemporaryDirectory(prefix=".pipeline-", dir=place))
        found = sources.all_agents(named, sweep, folder, Path(scratch))
        for home in {agent.parents[3] for agent in found.agents if agent.match("*/jobs/*/checkpoints/*")}:
            stack.enter_context(folders.being_read(home))
        runs = _stored_runs(found, grid[0], command, session, workers, Path(scratch))
        entries = runs.entries(grid, files := _env_files(grid, session))
        plan = runs.grid_plan(grid, files)
        entries = _with_opponents(entries, sweep)
        secrets.require([[entry.task.kwargs, entry.task.eval.test_env_kwargs] for entry in entries])
        entries = _with_findings(entries, grid, runs.notes, session, workers)
        one_each = list({entry.task.key: entry for entry in entries}.values())
        runs.notes += _check_settings(one_each, grid[0].eval, sweep, session)
        tasks = [entry.task for entry in entries]
        raise_if_any(several_models(tasks) if sweep.tracking.model else [])
        if any(conditions.change_the_env for conditions in grid):
            with evaluation_pool(session.address, tasks, workers) as pool:
                _check_envs(one_each, grid, pool)
        with connect(sweep, session.terminal.warn) as connection:
            record = folders.new_record(sweep, ("evaluate", *named, *command.words), connection.experiment_name)
            with folders.filled(folder, record.write):
                session.terminal.say(f"Scoring {counted(len(runs), 'agent')}, into {store.shown(folder)}")
                with MlflowMirror(connection, folder, record, session.terminal.warn) as mirror:
                    with playing(entries) as play:
                        entries, cells = chosen_once(plan, entries, play) if plan else (entries, None)
                        selection = select(entries, play, runs.failures, runs.notes, sweep)
                        selection = as_grid(selection, cells, runs.notes) if cells else selection
                    mirror.selection = conclude(selection, entries, folder, session.terminal)
                    mirror.overall = overall(selection)
                selection, messages = promote(selection, entries, folder, sweep, connection, mirror, playing)
    if not mirror.is_complete:
        session.terminal.warn("MLflow lacks part of this selection, but its folder has it all.")
    show_next_steps(folder, selection, messages, session)
    return 1 if selection.failed else 0


def _is_source(word: str) -> bool:
    """Tells a source from a setting. A path may have an = in it too."""
    return not word.startswith("hydra/launcher=") and (os.path.lexists(word) or not re.match(r"[+~]*[\w.]+=", word))


def _stored_runs(
    found: sources.Found, conditions: Conditions, command: Command, session: Session, workers: int, scratch: Path
) -> StoredRuns:
    runs = StoredRuns()
    runs.add_agents(found.agents)
    typed = [word.lstrip("+") for word in command.overrides]  # a key may instead have come with a named env
    keys = [key for key in conditions.only_for_zips if any(word.startswith(key) for word in typed)]
    if found.agents and keys:
        message = Problem(keys[0], "applies to zips alone. An agent folder always plays with its own.")
        if not found.zips:
            raise InputError(message)
        runs.notes.append(message)
    if found.zips:
        session.terminal.say("Zips are pickles, and loading one runs its code. Trust them as you would code.")
        at_once = 1 if conditions.env.get("instances") == "one" else workers
        with Pool(session.address, deferred("pipeline.exchange.sb3_import.from_sb3:import_zip"), at_once) as importers:
            runs.add_zips(found.zips, conditions, importers, scratch)
    return runs


def _with_opponents(entries: Sequence[RunEntry], sweep: SweepSpec) -> list[RunEntry]:
    problems: list[Problem] = []
    settings = [with_pinned_opponents(entry.task.eval, sweep, problems) for entry in entries]
    raise_if_any(problems)
    return [replace(entry, task=entry.task.replace(eval=own)) for entry, own in zip(entries, settings, strict=True)]


def _env_files(grid: Sequence[Conditions], session: Session) -> dict[str, Source]:
    references = [conditions.env["id"] for conditions in grid if ":" in conditions.env.get("id", "")]
    references += filter(is_rule, (each for own in grid for each in own.eval.get("opponents", {}).values() if each))
    if not references:
        return {}
    with Child(session.address, find_sources) as child:
        return child.call(references)


def _with_findings(
    entries: Sequence[RunEntry], grid: Sequence[Conditions], notes: list[str], session: Session, workers: int
) -> list[RunEntry]:
    """Finds out how an env must be run, unless a check has settled that under the same conditions."""
    is_changed = any(conditions.change_the_env for conditions in grid)
    is_typed = any("instances" in conditions.env for conditions in grid)
    probes = []
    for index, entry in enumerate(entries):
        if is_changed and entry.task.instances == "many" and not is_typed:  # it was settled for the env as it was
            entry = replace(entry, task=entry.task.replace(instances="auto"))
        if is_changed or entry.task.instances == "auto":
            probes += [(index, _probe(entry, split)) for split in get_args(Split)]
    with session.terminal.busy("Checking the env"):
        answers = probe_each([probe for _, probe in probes], session.address, workers)
    tasks = [entry.task for entry in entries]
    for (index, _), found in zip(probes, answers, strict=True):
        if isinstance(found, Findings):  # an env need not take random actions to be evaluated
            task = tasks[index]
            as_found = task.replace(instances=found.instances, eval=task.eval.replace(order=found.order))
            tasks[index] = common_task([task, as_found])
            notes += [note for note in (found.why_instances, found.why_order) if note and note not in notes]
    return [replace(entry, task=task) for entry, task in zip(entries, tasks, strict=True)]


def _probe(entry: RunEntry, split: Split) -> Probe:
    task, folder = entry.task, entry.candidates[0].folder
    manifest = read_manifest(folder)[0]
    env = task.env_under(manifest.env, split)
    return Probe(env, task.eval, manifest.sources | task.sources, task.variables, folder)


def _check_settings(entries: list[RunEntry], typed: Collection[str], sweep: SweepSpec, session: Session) -> list[str]:
    """Returns warnings. `entries` has one for each task."""
    raise_if_any([problem for entry in entries for problem in unfit(entry.task.eval)])
    probes = [_probe(entry, "validation") for entry in entries]
    problems, warnings, _ = try_evaluations(probes, sweep, session.address, None)
    raise_if_any(problems)
    return [*dict.fromkeys(note for entry in entries for note in overruled(entry.task.eval, typed)), *warnings]


def _check_envs(entries: Sequence[RunEntry], grid: Sequence[Conditions], pool: Pool) -> None:
    """Conditions that an env refuses are the command's fault, not that of every agent in turn."""
    requests = (
        Request(entry.candidates[0], entry.task, split, range(0)) for entry in entries for split in get_args(Split)
    )
    problems = {p for _, answer in pool.map(requests) if isinstance(answer, InputError) for p in answer.problems}
    maps = [(name, each.eval.get(name, {})) for each in grid for name in ("test_env_kwargs", "env_kwargs")]
    typed = {f"env.kwargs.{key}": f"eval.{name}.{key}" for name, own in maps for key in own}
    problems = {Problem(typed.get(problem.key, problem.key), problem.message) for problem in problems}
    raise_if_any(sorted(problems))
