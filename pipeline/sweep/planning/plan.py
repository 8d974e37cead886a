"""Everything that precedes a launch. It writes nothing, and reports all the mistakes at once."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.agent.manifest import FILE, manifest_sha256, read_manifest
from pipeline.auto.record import AutoRecord
from pipeline.checks.preflight import preflight, request_timeout, try_evaluations
from pipeline.checks.result import CheckResult, Probe
from pipeline.config.command import Command
from pipeline.config.files.scenarios import unfit
from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.config.resolve import Resolved
from pipeline.config.schema import reference_problems
from pipeline.data import DataHasher
from pipeline.errors import InputError, PipelineError, Problem, collecting, raise_if_any
from pipeline.launch.capacity import Capacity
from pipeline.records import Job, SweepRecord
from pipeline.search.record import SearchRecord
from pipeline.sources import agent_folder
from pipeline.spec import AgentId, CompareSpec, EnvProfile, EvalSpec, JobSpec, Source, SweepSpec, Task, wrappers_key
from pipeline.sweep import folders
from pipeline.sweep.planning.data_changes import known_outputs, with_outputs
from pipeline.sweep.planning.identities import with_earlier_engines, with_released_identities
from pipeline.sweep.planning.labels import require_label, with_labels
from pipeline.sweep.planning.stored_opponents import with_pinned_opponents, with_pinned_teacher
from pipeline.tracking.stores.location import tracking_uri


@dataclass(frozen=True)
class Plan:
    """Points of the grid that differ only in `eval.*` are one job, with several `evaluations`.

    `words` are what the user typed. `kept` has the copies of their files, where those come from a stored job.
    """

    words: tuple[str, ...]
    launcher: LauncherConfig
    sweep: SweepSpec
    jobs: dict[str, JobSpec]
    evaluations: dict[str, tuple[EvalSpec, ...]]
    buffer_bytes: int
    warnings: tuple[str, ...]
    kept: Path | None = None
    policy_agents: Mapping[str, Mapping[str, Sequence[AgentId]]] = field(default_factory=dict)  # by config key
    why_engines: tuple[str, ...] = ()  # each reason why `auto` could not take the fastest
    games: frozenset[str] = frozenset()  # the ids of the envs for which `selfplay.enabled=auto` is to become true
    search: SearchRecord | None = None  # in a search, `jobs` are at first the starting config's on the fresh seeds
    auto: AutoRecord | None = None  # with `algo=auto`, `jobs` are its finalists, and there are none at first
    originals: Mapping[str, Job] = field(default_factory=dict)  # by name: the finished job that each continues
    config_files: Mapping[Path, bytes] = field(default_factory=dict)  # the user's own, as the command read them
    is_resumed: bool = False  # its jobs have their folders, with their copies of the user's files
    profiles: Mapping[str, EnvProfile] = field(default_factory=dict)  # by job name, unless the job's env broke down

    @property
    def specs(self) -> list[JobSpec]:
        """The specs of its jobs, and of the trials of `algo=auto`."""
        return [*self.jobs.values(), *(trial.spec for trial in (self.auto.trials if self.auto else ()))]

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.sweep.n_jobs, self.buffer_bytes)


def make_plan(command: Command, resolved: Resolved, address: str, kept: Path | None) -> Plan:
    problems = list(resolved.problems)
    specs, started = _with_starts(resolved, problems), time.time()
    specs = [spec.replace(eval=with_pinned_opponents(spec.eval, resolved.sweep, problems)) for spec in specs]
    specs = [spec.replace(train=with_pinned_teacher(spec.train, resolved.sweep, problems)) for spec in specs]
    results = preflight(specs, address, Capacity(resolved.sweep.n_jobs).at_once(), kept)
    launcher, notes = resolved.launcher, list(resolved.notes)
    if launcher:
        problems += launcher.blocking(problem for found in results for problem in found.problems)
        problems += launcher.problems()
        if launcher.kind.allots_gpus and not launcher.asks_for_gpu and any(s.train.device == "cuda" for s in specs):
            notes.append("train.device is cuda, but the launcher asks for no GPU. Add hydra.launcher.gpus_per_node=1.")
    problems += [*_unlike_scores(results), *_unlike_wrappers(results)]
    problems += [each for spec in specs for each in (*unfit(spec.eval), *reference_problems(spec.eval, spec.env.id))]
    probes = [Probe(f.spec.env, f.spec.eval, f.spec.sources, f.spec.variables, kept) for f in results if not f.problems]
    games = frozenset(f.spec.env.id for f in results if f.is_game and f.spec.selfplay.enabled == "auto")
    probes = [] if games and resolved.as_games else probes  # it will be resolved again, with a game's defaults
    faults, hints, steps = try_evaluations(probes, resolved.sweep, address, request_timeout(specs))
    problems, notes, hasher = problems + faults, notes + hints, DataHasher(resolved.sweep.root)
    with collecting(problems):
        outputs = known_outputs(resolved.sweep)
        specs = [
            hasher.record(with_outputs(found.spec, outputs), started).replace(seed=asked.seed)
            for found, asked in zip(results, specs, strict=True)
        ]
    problems += several_models([spec.task for spec in specs]) if resolved.sweep.tracking.model else []
    with collecting(problems):
        tracking_uri(resolved.sweep)
    raise_if_any(problems + folders.problems(resolved.sweep, may_join=True))
    assert launcher is not None
    jobs: dict[str, JobSpec] = {}
    evaluations: dict[str, dict[str, EvalSpec]] = {}
    specs, kept_engines = with_earlier_engines(specs, resolved.jobs, resolved.sweep)
    specs, kept_identities = with_released_identities(specs, resolved.sweep)
    specs, notes = with_labels(specs, resolved.sweep), notes + kept_engines + kept_identities
    is_joining = resolved.sweep.name and SweepRecord.file(resolved.sweep.root / resolved.sweep.name).exists()
    if resolved.sweep.compare != CompareSpec() and len({spec.config_key for spec in specs}) < 2 and not is_joining:
        raise InputError.of(
            "compare", "it needs two configs or more, as with -m algo=a2c,ppo. For more seeds, list them."
        )
    if not is_joining:
        require_label(resolved.sweep.compare.against, specs)
    for spec in specs:
        jobs.setdefault(spec.name, spec)
        evaluations.setdefault(spec.name, {}).setdefault(spec.task.key, spec.eval)
    warnings = [*notes, *(warning for found in results for warning in found.warnings)]
    if repeats := len(results) - sum(map(len, evaluations.values())):
        warnings.append(f"{repeats} of the grid's {len(results)} points would repeat another, and are left out.")
    return Plan(
        words=command.words,
        launcher=launcher,
        sweep=resolved.sweep,
        jobs=jobs,
        evaluations={name: tuple(own.values()) for name, own in evaluations.items()},
        buffer_bytes=max(found.memory for found in results),
        warnings=tuple(dict.fromkeys(warnings)),
        kept=kept,
        games=games,
        config_files={file: file.read_bytes() for file in resolved.files},
        profiles={
            spec.name: found.profile.replace(steps=found.profile.steps + steps)
            for spec, found in zip(specs, results, strict=True)
            if found.profile
        },
        why_engines=tuple(dict.fromkeys(found.why_engine for found in results if found.why_engine)),
        policy_agents={spec.config_key: found.policy_agents for spec, found in zip(specs, results, strict=True)},
    )


def several_models(tasks: Sequence[Task]) -> list[Problem]:
    """Returns the problem, if there is one, with registering the winners of these tasks under one name."""
    if (count := len({task.key for task in tasks})) < 2:
        return []
    cause = f"it names one model, but there would be {count} winners: one for each env, version of its code and eval.*"
    return [Problem("tracking.model", f"{cause}. Run each as a sweep of its own, under a new name.")]


def _unlike_scores(results: Sequence[CheckResult]) -> Iterator[Problem]:
    """A policy's name must stand for the same agents in all the jobs that are ranked by it."""
    scored: dict[str, Sequence[AgentId]] = {}
    for found in results:
        score = found.spec.eval.score
        agents = found.policy_agents.get(score)
        if agents and (other := scored.setdefault(found.spec.task.key, agents)) != agents:
            yield Problem("eval.score", f"{score} plays {other} in one config, {agents} in another. Map them alike.")


def _unlike_wrappers(results: Sequence[CheckResult]) -> Iterator[Problem]:
    seen: dict[str, str] = {}
    for spec in (found.spec for found in results if found.spec.eval.opponents):
        if seen.setdefault(spec.task.key, key := wrappers_key(spec.env, spec.sources)) != key:
            yield Problem(
                "env.wrappers", "a game's configs play one another, so all need the same. Run a sweep for each."
            )


def _with_starts(resolved: Resolved, problems: list[Problem]) -> list[JobSpec]:
    """Returns each job with the agent that its `train.init_from` stands for now."""
    starts = {}
    for source in {spec.train.init_from for spec in resolved.jobs if spec.train.init_from and not spec.start}:
        try:
            folder = agent_folder(source, resolved.sweep)
            read_manifest(folder)
            starts[source] = Source(path=str(folder), sha256=manifest_sha256(folder))
        except PipelineError as error:
            problems.append(Problem("train.init_from", str(error)))
    for start in {spec.start.path: spec.start for spec in resolved.jobs if spec.start}.values():
        if not Path(start.path, FILE).is_file() or manifest_sha256(Path(start.path)) != start.sha256:
            fix = "Rerun the job's folder, which has a copy, or set train.init_from."
            message = f"{start.path} is no longer the agent that the job started from. {fix}"
            problems.append(Problem("train.init_from", message))
    return [s.replace(start=s.start or starts.get(s.train.init_from or "")) for s in resolved.jobs]
