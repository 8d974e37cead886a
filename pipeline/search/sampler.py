"""Optuna's part: it proposes trials, and says which keys mattered.

Its study is rebuilt from the record each time, so there is no second store to keep in step, and a resumed search
proposes what an undisturbed one would. It sees only ranks, which put stopped and failed trials on one scale with
finished ones.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from pipeline.search.record import Study
from pipeline.search.space import Dimension
from pipeline.seeds import derive

_RANDOM_TRIALS = 10
_GUIDED_DRAWS, _RANDOM_DRAWS = 10, 300  # for a point that has not been tried
_TOP_SHARE = 0.25
_FEWEST_FOR_IMPORTANCE = 10


def propose(record: Study, count: int) -> list[dict[str, Any]]:
    """Returns `count` points that have not been tried, or fewer if the space has run out."""
    seed = derive(record.settings.seed, f"trials after {len(record.trials)}") % 2**32
    dimensions, seen, points = record.space.dimensions, {repr(trial.point) for trial in record.trials}, []
    with _quiet():
        guided = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True)
        samplers = [guided] * _GUIDED_DRAWS + [RandomSampler(seed)] * _RANDOM_DRAWS
        study = _study(record)
        for _ in range(count):
            for study.sampler in samplers:
                trial = study.ask(_distributions(record))
                point = {each.key: _value(each, trial.params[each.key]) for each in dimensions}
                if repr(point) not in seen:
                    seen.add(repr(point))
                    points.append(point)
                    break
                study.tell(trial, state=TrialState.FAIL)
            else:
                break
    return points


def importance(record: Study) -> dict[str, float]:
    """Returns each key's PED-ANOVA importance: how its values in the best quarter of trials differ from all trials'."""
    if len(record.trials) < _FEWEST_FOR_IMPORTANCE or len({trial.standing for trial in record.trials}) == 1:
        return {}
    with _quiet():
        return get_param_importances(_study(record), evaluator=PedAnovaImportanceEvaluator(target_quantile=_TOP_SHARE))


def _study(record: Study) -> optuna.Study:
    study, distributions = optuna.create_study(direction="maximize"), _distributions(record)
    ranks = {standing: rank for rank, standing in enumerate(sorted({trial.standing for trial in record.trials}))}
    for trial in record.trials:
        params = {each.key: _param(each, trial.point[each.key]) for each in record.space.dimensions}
        study.add_trial(create_trial(params=params, distributions=distributions, value=ranks[trial.standing]))
    return study


def _distributions(record: Study) -> dict[str, BaseDistribution]:
    return {dimension.key: _distribution(dimension) for dimension in record.space.dimensions}


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Returns Optuna's distribution for a key. Optuna draws a choice's index, since a choice may be a list or a map."""
    if dimension.interval:
        low, high, is_log, is_whole = dimension.interval
        return IntDistribution(int(low), int(high), is_log) if is_whole else FloatDistribution(low, high, is_log)
    count = len(dimension.choices)
    return IntDistribution(0, count - 1) if dimension.is_ordered else CategoricalDistribution(range(count))


def _value(dimension: Dimension, param: Any) -> Any:
    """Returns the value that Optuna drew. A real is rounded to about 1% of its range, so that people can type it."""
    if dimension.interval is None:
        return dimension.choices[param]
    low, high, _, is_whole = dimension.interval
    if is_whole:
        return param
    near = (float(f"{param:.{digits}g}") for digits in range(3, 18))
    return next(value for value in near if low <= value <= high and abs(value - param) <= (high - low) / 200)


def _param(dimension: Dimension, value: Any) -> Any:
    return value if dimension.interval else list(map(repr, dimension.choices)).index(repr(value))


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that some of its features are experimental
            yield
    finally:
        optuna.logging.set_verbosity(before)
