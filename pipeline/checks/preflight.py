"""Has children check each config and try out each env, once however many jobs share it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline import store
from pipeline.checks.result import CheckResult
from pipeline.errors import PipelineError, Problem
from pipeline.processes import Pool, deferred
from pipeline.spec import JobSpec

_CHECK, _PROBE = deferred("pipeline.checks.model:check_config"), deferred("pipeline.checks.probe:probe_env")
_SHORTEST_TIMEOUT = 10.0  # seconds; a first import may take longer than a short job


def request_timeout(jobs: Sequence[JobSpec]) -> float | None:
    """How long a check or an evaluation may take: as long as a whole job."""
    timeouts = [spec.train.timeout or 0 for spec in jobs]
    return max([*timeouts, _SHORTEST_TIMEOUT]) if all(timeouts) else None


def check_each(jobs: Sequence[JobSpec], address: str, workers: int, kept: Path | None) -> list[CheckResult]:
    """The result for each job, short of trying out its env."""
    keys = [store.fingerprint(spec.plain(exclude={"seed"})) for spec in jobs]
    checks = _answers(_CHECK, dict(zip(keys, jobs, strict=True)), address, workers, kept)
    return [_or_problem(checks[key], spec) for key, spec in zip(keys, jobs, strict=True)]


def preflight(jobs: Sequence[JobSpec], address: str, workers: int, kept: Path | None) -> list[CheckResult]:
    """The result for each job."""
    results = check_each(jobs, address, workers, kept)
    envs = {_env_key(found.spec): found.spec for found in results if found.has_env}
    probes = _answers(_PROBE, envs, address, workers, kept)
    all_failed = all(isinstance(answer, PipelineError) for answer in probes.values())
    return [_with_probe(found, probes.get(_env_key(found.spec)), all_failed) for found in results]


def _answers(
    handler: Callable[..., CheckResult], specs: Mapping[str, JobSpec], address: str, workers: int, kept: Path | None
) -> dict[str, CheckResult | PipelineError]:
    keys = {id(spec): key for key, spec in specs.items()}
    with Pool(address, partial(handler, kept=kept), workers, request_timeout(list(specs.values()))) as pool:
        return {keys[id(spec)]: answer for spec, answer in pool.map(specs.values())}


def _env_key(spec: JobSpec) -> str:
    env = spec.env.plain(include={"id", "kwargs", "wrappers", "max_episode_steps"})
    return store.fingerprint([env, spec.eval.score])


def _or_problem(answer: CheckResult | PipelineError, spec: JobSpec) -> CheckResult:
    if isinstance(answer, PipelineError):
        return CheckResult(spec, [Problem("env", f"building {spec.env.id} failed: {answer}")], has_env=False)
    return answer


def _with_probe(found: CheckResult, probe: CheckResult | PipelineError | None, all_failed: bool) -> CheckResult:
    """An env that breaks down stops the launch only if all do. Otherwise it costs just its own jobs."""
    if isinstance(probe, PipelineError):
        env = found.spec.env
        message = f"{env.id}{f' with {env.kwargs}' if env.kwargs else ''} failed under random actions: {probe}"
        problems, warnings = ([Problem("env", message)], []) if all_failed else ([], [message])
        probe = CheckResult(found.spec, problems, warnings)
    if probe is None:
        return found
    return replace(found, problems=[*found.problems, *probe.problems], warnings=[*found.warnings, *probe.warnings])
