"""Sorts stored agents into training runs, and enters each run for its tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.agent.manifest import manifest_sha256, read_manifest
from pipeline.config.conditions import Conditions, swept_kwargs
from pipeline.config.files.scenarios import refreshed
from pipeline.config.schema import reference_problems
from pipeline.data import DataHasher
from pipeline.errors import InputError, PipelineError, raise_if_any
from pipeline.evaluation.score_cache import Candidate
from pipeline.exchange.sb3_import.imported import Imported, ImportRequest
from pipeline.processes import Pool
from pipeline.records import Failure, Job
from pipeline.selection.entries import Config, RunEntry
from pipeline.selection.grid import GridPlan
from pipeline.selection.wording.numbers import counted
from pipeline.spec import DataRecord, EnvSpec, EvalSpec, Source, Task
from pipeline.storage import store

_Snapshots = list[tuple[ImportRequest, Imported]]  # the zips of one run


@dataclass
class _Run:
    config: Config
    seed: int | None
    env: EnvSpec
    sources: dict[str, Source]
    eval: EvalSpec | None
    variables: dict[str, str]
    data: DataRecord
    candidates: dict[str, Candidate] = field(default_factory=dict)  # by content, so that a copy counts once


class StoredRuns:
    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        self._runs: dict[str, _Run] = {}
        self._hasher = DataHasher()

    def __len__(self) -> int:
        return sum(len(run.candidates) for run in self._runs.values())

    def add_agents(self, agents: Mapping[Path, str]) -> None:
        """Checkpoints of one job are one run, wherever each is kept."""
        for folder, source in sorted(agents.items(), key=lambda pair: pair[1]):
            try:
                self._add(folder, source)
            except PipelineError as error:
                self.failures.append(Failure(source=source, error=str(error)))
        jobs = {Job(folder.parents[1]) for folder in agents if folder.parent.name == "checkpoints"}
        if unfinished := sum(job.config_file.exists() and not job.has_finished for job in jobs):
            self.notes.append(f"{counted(unfinished, 'job')} did not finish, and took part with what was saved.")
        if cleaned := sum(job.lacks_checkpoints for job in jobs):
            effect = "so the curve means and steps are of those that are left"
            self.notes.append(f"Warning: checkpoints are gone from {counted(cleaned, 'job')}, {effect}.")

    def add_zips(self, zips: Mapping[Path, str], conditions: Conditions, pool: Pool, scratch: Path) -> None:
        given = conditions.env, conditions.policy_kwargs
        requests = (ImportRequest(file, scratch / f"zip-{index}", *given) for index, file in enumerate(zips))
        answers = sorted(pool.map(requests), key=lambda pair: zips[pair[0].file])
        if answers and all(isinstance(answer, InputError) for _, answer in answers):
            raise answers[0][1]
        runs: dict[str, _Snapshots] = {}
        for request, answer in answers:
            if isinstance(answer, PipelineError):
                self.failures.append(Failure(source=zips[request.file], error=str(answer)))
                continue
            identity = [answer.settings, answer.seed, str(request.file.parent)]
            runs.setdefault(store.fingerprint(identity), []).append((request, answer))
        self._add_zip_runs(list(runs.values()), zips)

    def _add_zip_runs(self, runs: Sequence[_Snapshots], zips: Mapping[Path, str]) -> None:
        """Runs with the same settings are seeds of one config, unless a seed repeats: then more must differ."""
        by_config: dict[str, list[tuple[dict[str, Any], _Snapshots]]] = {}
        for run in runs:
            settings = run[0][1].settings | {"train.total_timesteps": max(answer.budget for _, answer in run)}
            by_config.setdefault(store.fingerprint(settings), []).append((settings, run))
        for alike in by_config.values():
            seeds = [run[0][1].seed for _, run in alike]
            are_seeds = None not in seeds and len(set(seeds)) == len(seeds)
            for (settings, run), seed in zip(alike, seeds, strict=True):
                name = zips[run[0][0].file]
                if len(alike) > 1 and not are_seeds:
                    settings = settings | {"folder": store.shown(run[0][0].file.parent)}
                origin = name, Config(store.fingerprint(settings)[:12], settings), seed
                for request, _ in run:
                    self._add(request.folder, zips[request.file], origin)
            if len(alike) > 1 and are_seeds:
                self._note("Zips that differ only in seed count as one config. A zip does not record its env's kwargs.")
        if any(len(run) > 1 and run[0][1].shares_statistics for run in runs):
            self._note("Some zips share their folder's one normalisation file, which may suit only the latest.")

    def _note(self, note: str) -> None:
        self.notes += [] if note in self.notes else [note]

    def _add(self, folder: Path, source: str, origin: tuple[str, Config, int | None] | None = None) -> None:
        manifest, _ = read_manifest(folder)
        job, content = manifest.job, manifest_sha256(folder)
        if job:
            origin = job.name, Config.of(job), job.seed
        elif origin is None:  # imported from a zip on an earlier day
            settings = {"algo.name": next(iter(manifest.policies.values())).algo, "source": source}
            origin = source, Config(content[:12], settings | {"train.total_timesteps": manifest.step}), None
        name, config, seed = origin
        stored = (job.eval, job.variables, job.data) if job else (None, {}, DataRecord())
        run = _Run(config, seed, manifest.env, manifest.sources, *stored)
        candidate = Candidate(folder, source, manifest.step, manifest.weights_sha256)
        self._runs.setdefault(name, run).candidates.setdefault(content, candidate)

    def entries(self, grid: Sequence[Conditions], sources: Mapping[str, Source]) -> list[RunEntry]:
        """`sources` has the files of the envs that the user named."""
        entries = (entry for conditions in grid for entry in self._entries(conditions, sources))
        return list({(entry.name, entry.task.key): entry for entry in entries}.values())

    def grid_plan(self, grid: Sequence[Conditions], sources: Mapping[str, Source]) -> GridPlan | None:
        """Returns None unless the conditions differ in the env's kwargs alone, and each is one task that is no game."""
        swept, rest = swept_kwargs(grid)
        cells = [self.entries([conditions], sources) for conditions in grid] if rest else []
        tasks = [{entry.task.key for entry in own if not entry.task.eval.opponents} for own in cells]
        if not rest or {len(own) for own in tasks} != {1}:
            return None
        for key, values in swept.items():
            played = ((own[0].task.kwargs | own[0].task.eval.test_env_kwargs).get(key) for own in cells)
            if "." not in key and list(map(str, played)) != values:
                fix = f"Sweep eval.test_env_kwargs.{key} instead."
                raise InputError(f"the swept {key} is overridden by eval.env_kwargs or eval.test_env_kwargs. {fix}")
        nominal = self.entries([rest], sources)
        by_task = {own.pop(): each for own, each in zip(tasks, zip(*swept.values(), strict=True), strict=True)}
        return GridPlan(tuple(swept), by_task, nominal if len({entry.task.key for entry in nominal}) == 1 else ())

    def _entries(self, conditions: Conditions, sources: Mapping[str, Source]) -> Iterator[RunEntry]:
        envs = {name: conditions.env_for(run.env) for name, run in self._runs.items()}
        stored: dict[str, list[EvalSpec]] = {env.id: [] for env in envs.values()}
        for name, run in self._runs.items():
            if not conditions.keeps(run.env):
                self._note(f"On {envs[name].id}, the kwargs, time limit and eval.* of {run.env.id} do not apply.")
            elif run.eval:
                stored[envs[name].id].append(run.eval)
        settings = {}
        for env_id, own in stored.items():
            settings[env_id], changed = refreshed(conditions.eval_for(own))
            raise_if_any(list(reference_problems(settings[env_id], env_id)))
            for file in changed:
                self._note(f"{file} has changed since training, and is used as it is now.")
        for name, run in self._runs.items():
            own_eval = settings[envs[name].id]
            if run.eval and conditions.keeps(run.env) and "order" not in conditions.eval:
                own_eval = own_eval.replace(order=run.eval.order)  # it follows from the run's kwargs and wrappers
            variables = run.variables | conditions.launcher.variables
            task = Task.of(envs[name], own_eval, {**run.sources, **sources}, variables)
            record = run.data if conditions.keeps(run.env) else DataRecord(is_keyed=run.data.is_keyed)
            task = task.with_data(
                self._hasher.of_evaluation(envs[name], settings[envs[name].id], record), record.is_keyed
            )
            yield RunEntry(name, run.config, run.seed, task, tuple(run.candidates.values()))
