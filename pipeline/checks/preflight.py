"""Has children try out each env and then check each config, once however many jobs share it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.checks.result import CheckResult, Findings, Probe
from pipeline.checks.scales import scale_advice
from pipeline.errors import NotFinite, PipelineError, Problem
from pipeline.evaluation.baseline import is_stored_agent
from pipeline.processes import Child, Pool, deferred
from pipeline.sources import agent_folder
from pipeline.spec import EnvSpec, Instances, JobSpec, Order, SweepSpec, Task, strictest
from pipeline.spec.traits import Subclass
from pipeline.storage import store

_CHECK, _PROBE = deferred("pipeline.checks.model:check_config"), deferred("pipeline.checks.probe:probe_env")
_EVALUATION = deferred("pipeline.checks.evaluation:check_evaluation")
_LIMITED_BY_INSTANCES = ("env.n_envs", "env.vec", "algo.workers", "train.stop_at", "train.patience")
_SHORTEST_TIMEOUT = 10.0  # seconds; a first import may take longer than a short job
Answer = Findings | PipelineError


def request_timeout(jobs: Sequence[JobSpec]) -> float | None:
    """Returns how long a check or an evaluation may take, which is as long as a whole job."""
    timeouts = [spec.train.timeout or 0 for spec in jobs]
    return max([*timeouts, _SHORTEST_TIMEOUT]) if all(timeouts) else None


def describe_class(address: str, reference: str) -> Subclass | None:
    """Has a child describe a user's algorithm class, since the driver runs none of the user's code."""
    with Child(address, deferred("pipeline.checks.method:describe_class"), os.devnull) as child:
        return child.call(reference)


def check_each(jobs: Sequence[JobSpec], address: str, workers: int, kept: Path | None) -> list[CheckResult]:
    """Checks each job's config without trying out its env, and returns a result for each job."""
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
    """Returns a result for each job. Its env is tried out as it trains, as it is validated and as it is tested."""
    probes = [Probe(env, spec.eval, spec.sources, spec.variables, kept) for spec in jobs for env in _envs_of(spec)]
    answers = probe_each(probes, address, workers, request_timeout(jobs))
    by_job = [answers[start : start + 3] for start in range(0, len(answers), 3)]
    results = check_each(list(map(_settled, jobs, by_job)), address, workers, kept)
    buildable = [own[0] for own, found in zip(by_job, results, strict=True) if found.has_env]
    all_failed = all(isinstance(answer, PipelineError) for answer in buildable)
    distinct = {id(each): each for each in [*answers, *results]}.values()
    steps = sum(each.steps for each in distinct if isinstance(each, Findings | CheckResult))
    return [_with_findings(found, own, all_failed, steps) for found, own in zip(results, by_job, strict=True)]


def _envs_of(spec: JobSpec) -> list[EnvSpec]:
    task = Task.of(spec.env, spec.eval, {})
    return [spec.env, task.env_under(spec.env, "validation"), task.env_under(spec.env, "test")]


def try_evaluations(
    probes: Sequence[Probe], sweep: SweepSpec, address: str, timeout: float | None
) -> tuple[list[Problem], list[str], int]:
    """Tries scenarios, metrics and baselines, and returns problems, warnings and the env steps that it took.

    Each probe's env is as it trains.
    """
    problems, requests = list[Problem](), {}
    for probe in probes:
        settings, agents = probe.eval, {}
        has_scenarios = settings.scenarios or settings.test_scenarios
        if has_scenarios or settings.info_keys or settings.baselines or settings.opponents:
            for name, reference in settings.baselines.items():
                try:
                    if is_stored_agent(reference):
                        agents[name] = agent_folder(reference, sweep)
                except PipelineError as error:
                    problems.append(Problem(f"eval.baselines.{name}", f"{error} A rule is written file.py:name."))
            requests[store.fingerprint([probe.key, settings.plain()])] = probe, agents
    answers = _answers(_EVALUATION, requests, address, 1, timeout).values()
    problems += [Problem("eval", f"trying it failed: {each}") for each in answers if isinstance(each, PipelineError)]
    found = [each for each in answers if isinstance(each, Findings)]
    problems += (problem for each in found for problem in each.problems)
    return problems, [text for each in found for text in each.warnings], sum(each.steps for each in found)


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


def _settled(spec: JobSpec, answers: Sequence[Answer]) -> JobSpec:
    instances = [spec.env.instances, *(each.instances for each in answers if isinstance(each, Findings))]
    orders = [spec.eval.order, *(each.order for each in answers[1:] if isinstance(each, Findings))]
    env = spec.env.replace(instances=strictest(Instances, instances))
    return spec.replace(env=env, eval=spec.eval.replace(order=strictest(Order, orders)))


def _with_findings(found: CheckResult, answers: Sequence[Answer], all_failed: bool, steps: int) -> CheckResult:
    """An env that breaks down stops the launch only if all do. Otherwise it costs just its own jobs."""
    if not found.has_env:
        return found
    env, algo, (training, *evaluations) = found.spec.env, found.spec.algo, answers
    problems, warnings = list(found.problems), list(found.warnings)
    if isinstance(training, PipelineError):
        message = f"{env.id}{f' with {env.kwargs}' if env.kwargs else ''} failed under random actions: {training}"
        problems += [Problem("env", message)] if all_failed else []
        warnings += [] if all_failed else [message]
    else:
        if profile := training.profile:
            advice, hints = scale_advice(found.spec, profile)
            found = replace(found, spec=found.spec.replace(scaling_advice=advice), profile=profile.replace(steps=steps))
            warnings += hints
        problems += training.problems
        warnings += [*training.warnings, *filter(None, [training.why_instances])]
        if training.why_instances and any(problem.key in _LIMITED_BY_INSTANCES for problem in problems):
            problems.append(Problem("env.instances", f"{training.why_instances} If that is wrong, set it yourself."))
        if training.mask_fault and algo.reads_masks:
            problems.append(Problem("", training.mask_fault))
        for split, answer in zip(("validation", "test"), evaluations, strict=True):
            if isinstance(answer, NotFinite):
                kwargs = found.spec.task.env_under(env, split).kwargs  # type: ignore[arg-type]
                problems.append(Problem("eval", f"{env.id} with {kwargs} failed under random actions: {answer}"))
    for evaluation in (each for each in evaluations if isinstance(each, Findings)):
        warnings += filter(None, [evaluation.why_instances, evaluation.why_order])
    is_game = isinstance(training, Findings) and training.is_game
    return replace(found, problems=problems, warnings=warnings, is_game=is_game)
