"""Has children try out each env and then check each config, once however many jobs share it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pipeline import store
from pipeline.checks.result import CheckResult, Findings, Probe
from pipeline.errors import PipelineError, Problem
from pipeline.processes import Pool, deferred
from pipeline.spec import Instances, JobSpec

_CHECK, _PROBE = deferred("pipeline.checks.model:check_config"), deferred("pipeline.checks.probe:probe_env")
_SHORTEST_TIMEOUT = 10.0  # seconds; a first import may take longer than a short job
Answer = Findings | PipelineError


def request_timeout(jobs: Sequence[JobSpec]) -> float | None:
    """How long a check or an evaluation may take: as long as a whole job."""
    timeouts = [spec.train.timeout or 0 for spec in jobs]
    return max([*timeouts, _SHORTEST_TIMEOUT]) if all(timeouts) else None


def check_each(jobs: Sequence[JobSpec], address: str, workers: int, kept: Path | None) -> list[CheckResult]:
    """The result for each job, short of trying out its env."""
    keys = [store.fingerprint(spec.plain(exclude={"seed"})) for spec in jobs]
    workers = 1 if any(spec.env.instances == "one" for spec in jobs) else workers
    specs = dict(zip(keys, jobs, strict=True))
    checks = _answers(partial(_CHECK, kept=kept), specs, address, workers, request_timeout(jobs))
    return [_or_problem(checks[key], spec) for key, spec in zip(keys, jobs, strict=True)]


def probe_each(probes: Sequence[Probe], address: str, workers: int, timeout: float | None = None) -> list[Answer]:
    """Each env is tried by itself first, since it may have only one instance. Its variants may then go together."""
    keys = [probe.key for probe in probes]
    distinct = dict(zip(keys, probes, strict=True))
    firsts = {probe.env.id: key for key, probe in distinct.items()}.values()
    ask = partial(_answers, partial(_PROBE, address=address), address=address, timeout=timeout)
    answers = ask({key: distinct[key] for key in firsts}, workers=1)
    rest = {key: probe for key, probe in distinct.items() if key not in answers}
    if len(rest) > 1 and workers > 1 and all(map(_allows_others, answers.values())):
        answers |= {key: answer for key, answer in ask(rest, workers=workers).items() if _allows_others(answer)}
    answers |= ask({key: probe for key, probe in rest.items() if key not in answers}, workers=1)
    return [answers[key] for key in keys]


def _allows_others(answer: Answer) -> bool:
    return isinstance(answer, Findings) and answer.instances != "one"


def preflight(jobs: Sequence[JobSpec], address: str, workers: int, kept: Path | None) -> list[CheckResult]:
    """The result for each job. Its env is tried out both as it trains and as it is evaluated."""
    envs = [(spec, env) for spec in jobs for env in (spec.env, spec.task.env_under(spec.env))]
    probes = [Probe(env, spec.eval, spec.sources, spec.variables, kept) for spec, env in envs]
    answers = probe_each(probes, address, workers, request_timeout(jobs))
    pairs = list(zip(answers[::2], answers[1::2], strict=True))
    results = check_each(
        [_settled(spec, *pair) for spec, pair in zip(jobs, pairs, strict=True)], address, workers, kept
    )
    all_failed = all(
        isinstance(own, PipelineError) for own, found in zip(answers[::2], results, strict=True) if found.has_env
    )
    return [_with_findings(found, *pair, all_failed) for found, pair in zip(results, pairs, strict=True)]


def _answers(
    handler: Callable[..., Any], requests: Mapping[str, Any], address: str, workers: int, timeout: float | None
) -> dict[str, Any]:
    keys = {id(request): key for key, request in requests.items()}
    with Pool(address, handler, workers, timeout) as pool:
        return {keys[id(request)]: answer for request, answer in pool.map(requests.values())}


def _or_problem(answer: CheckResult | PipelineError, spec: JobSpec) -> CheckResult:
    if isinstance(answer, PipelineError):
        return CheckResult(spec, [Problem("env", f"building {spec.env.id} failed: {answer}")], has_env=False)
    return answer


def _settled(spec: JobSpec, training: Answer, evaluation: Answer) -> JobSpec:
    found = [each.instances for each in (training, evaluation) if isinstance(each, Findings)]
    instances = max([spec.env.instances, *found], key=get_args(Instances).index)
    order = evaluation.order if isinstance(evaluation, Findings) else spec.eval.order
    return spec.replace(env=spec.env.replace(instances=instances), eval=spec.eval.replace(order=order))


def _with_findings(found: CheckResult, training: Answer, evaluation: Answer, all_failed: bool) -> CheckResult:
    """An env that breaks down stops the launch only if all do. Otherwise it costs just its own jobs."""
    if not found.has_env:
        return found
    env, algo = found.spec.env, found.spec.algo
    problems, warnings = list(found.problems), list(found.warnings)
    if isinstance(training, PipelineError):
        message = f"{env.id}{f' with {env.kwargs}' if env.kwargs else ''} failed under random actions: {training}"
        problems += [Problem("env", message)] if all_failed else []
        warnings += [] if all_failed else [message]
    else:
        problems += training.problems
        warnings += [*training.warnings, *filter(None, [training.why_instances])]
        if training.mask_fault and (algo.adds_masks or algo.name == "maskable_ppo"):
            problems.append(Problem("", training.mask_fault))
    if isinstance(evaluation, Findings):
        warnings += filter(None, [evaluation.why_instances, evaluation.why_order])
    return replace(found, problems=problems, warnings=warnings)
