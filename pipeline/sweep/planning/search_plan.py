"""What precedes a search: its space is checked, and it is matched with any that its folder holds already."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from pipeline.checks.preflight import check_each
from pipeline.config.resolve import Resolved
from pipeline.errors import InputError, Problem, collecting, raise_if_any
from pipeline.records import SweepRecord
from pipeline.search.record import SearchRecord
from pipeline.search.space import Space, make_space
from pipeline.spec import TEAM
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
    name, checked = next(iter(plan.jobs.items()))
    start = resolved.jobs[0].replace(sources=checked.sources, start=checked.start, eval=checked.eval)
    start = start.replace(env=checked.env, data=checked.data)
    problems: list[Problem] = []
    with collecting(problems):
        require("optuna", "search.trials: a search")
    with collecting(problems):
        space = make_space(resolved, start)
    raise_if_any(problems)
    warnings, memory = _try_extremes(space, plan, address)
    if start.eval.score != TEAM:
        warnings.append(f"eval.score: {_OWN_OPPONENTS}")
    if start.eval.opponents:
        names = " and ".join(start.eval.opponents)
        warnings.append(
            f"eval.opponents: trials are told apart by their games against {names} alone. Name a strong one."
        )
    settings = plan.sweep.search.replace(spaces={})
    record = SearchRecord(settings=settings, space=space, start_key=checked.config_key)
    if earlier and earlier.identity != record.identity:
        fix = "Repeat its command, changing only search.trials, .finalists or .fresh_seeds. Or choose another name."
        raise InputError.of("name", f"{plan.sweep.name} holds another search, or one on other data. {fix}")
    record = record.with_trials(*earlier.trials) if earlier else record
    fresh = [checked.replace(seed=seed) for seed in record.fresh_seeds]
    return replace(
        plan,
        jobs={spec.name: spec for spec in fresh},
        evaluations={spec.name: plan.evaluations[name] for spec in fresh},
        buffer_bytes=max(plan.buffer_bytes, memory),
        warnings=(*plan.warnings, *warnings),
        search=record,
    )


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
    specs = [spec for dimension in space.dimensions for spec in space.extremes(dimension)]
    results = check_each(specs, address, plan.capacity.at_once(), None)
    problems, warnings, rest = list[Problem](), [], iter(results)
    for dimension in space.dimensions:
        own = [plan.launcher.blocking(found.problems) for found in islice(rest, len(dimension.extremes))]
        if all(own):
            problems += own[0]
        for value, faults in zip(dimension.extremes, own, strict=True):
            warnings += [f"trials with {dimension.key}={value} may fail: {fault}" for fault in faults[:1]]
    raise_if_any(problems)
    return warnings, max(found.memory for found in results)
