"""What precedes a search: its space is checked, and it is matched with any that its folder holds already."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pipeline.checks.preflight import check_each
from pipeline.config.resolve import Resolved
from pipeline.errors import InputError, Problem, collecting, raise_if_any
from pipeline.records import SweepRecord
from pipeline.search.record import SearchRecord, Study
from pipeline.search.space import Space, make_space
from pipeline.spec import TEAM, EvalSpec, JobSpec
from pipeline.storage import store
from pipeline.sweep.planning.plan import Plan
from pipeline.usercode.extras import require

_OWN_OPPONENTS = (
    "trials are scored against their own opponents, so a weak one inflates a score. Only finalists meet a pool."
)


def with_search(plan: Plan, resolved: Resolved, address: str) -> Plan:
    """`plan` is for the starting config on the search's seeds. It is trained on the fresh ones instead."""
    earlier = _earlier(plan)
    if not plan.sweep.search.trials:
        return plan
    problems, studies, names = list[Problem](), list[Study](), dict[str, str]()
    by_algorithm: dict[str, dict[str, JobSpec]] = {}  # each untuned config as it was typed, by its key
    for typed, checked in zip({spec.name: spec for spec in resolved.jobs}.values(), plan.jobs.values(), strict=True):
        found = {key: getattr(checked, key) for key in ("sources", "start", "eval", "env", "data")}
        found["train"] = typed.train.replace(demonstrations=checked.train.demonstrations)
        by_algorithm.setdefault(typed.algo.name, {}).setdefault(checked.config_key, typed.replace(**found))
        names.setdefault(checked.config_key, checked.name)
    with collecting(problems):
        require("optuna", "search.trials: a search")
    for name, starts in by_algorithm.items():
        with collecting(problems):
            (key, *others), space = starts, make_space(resolved, *starts.values())
            own = {"start_key": key, "other_start_keys": others, "method": name if len(by_algorithm) > 1 else ""}
            studies.append(Study(settings=plan.sweep.search.replace(spaces={}), space=space, **own))
    if len({tuple(each.train.total_timesteps for each in starts.values()) for starts in by_algorithm.values()}) > 1:
        message = "the algorithms' presets give them different budgets, so the search would not be fair. Set it."
        problems.append(Problem("train.total_timesteps", message))
    raise_if_any(problems)
    warnings, memories = zip(*(_try_extremes(study.space, plan, address) for study in studies), strict=True)
    if earlier:
        if [each.identity for each in earlier.studies] != [each.identity for each in studies]:
            fix = "Repeat its command, changing only search.trials, .finalists or .fresh_seeds. Or choose another name."
            raise InputError.of("name", f"{plan.sweep.name} holds another search, or one on other data. {fix}")
        studies = [own.with_trials(*before.trials) for own, before in zip(studies, earlier.studies, strict=True)]
    fresh = [(plan.jobs[name].replace(seed=seed), name) for name in names.values() for seed in studies[0].fresh_seeds]
    return replace(
        plan,
        jobs={spec.name: spec for spec, _ in fresh},
        evaluations={spec.name: plan.evaluations[name] for spec, name in fresh},
        buffer_bytes=max(plan.buffer_bytes, *memories),
        warnings=(
            *plan.warnings,
            *(each for own in warnings for each in own),
            *_on_opponents(studies[0].space.start.eval),
        ),
        search=SearchRecord.of(studies),
    )


def _on_opponents(settings: EvalSpec) -> Iterator[str]:
    if settings.score != TEAM:
        yield f"eval.score: {_OWN_OPPONENTS}"
    if names := " and ".join(settings.opponents):
        yield f"eval.opponents: trials are told apart by their games against {names} alone. Name a strong one."


def _earlier(plan: Plan) -> SearchRecord | None:
    """A search and a grid cannot share a folder, since the verdict is on all its jobs."""
    if plan.sweep.name is None:
        return None
    folder: Path = plan.sweep.root / plan.sweep.name
    found = SearchRecord.find(folder)
    if found and not plan.sweep.search.trials:
        raise InputError.of("name", f"{store.shown(folder)} holds a search, which no job can join. Choose another.")
    if plan.sweep.search.trials and not found and SweepRecord.find(folder):
        raise InputError.of("name", f"{store.shown(folder)} holds a sweep, which a search cannot join. Choose another.")
    return found


def _try_extremes(space: Space, plan: Plan, address: str) -> tuple[list[str], int]:
    """Returns warnings and the largest buffer. A key is a mistake only if none of its values can be built."""
    specs = [spec for dimension in space.dimensions for own in space.extremes(dimension) for spec in own]
    results = check_each(specs, address, plan.capacity.at_once(), None)
    problems, warnings, rest = list[Problem](), [], iter(results)
    for dimension in space.dimensions:
        by_value = (islice(rest, len(space.starts)) for _ in dimension.extremes)
        own = [plan.launcher.blocking(each for found in on_envs for each in found.problems) for on_envs in by_value]
        if all(own):
            problems += own[0]
        for value, faults in zip(dimension.extremes, own, strict=True):
            warnings += [f"trials with {dimension.key}={value} may fail: {fault}" for fault in faults[:1]]
    raise_if_any(problems)
    return warnings, max(found.memory for found in results)
