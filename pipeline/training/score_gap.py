"""Compares validation with the returns of training. A wide gap means that one of them misleads."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline import stats
from pipeline.spec import JobSpec

TRY_SAMPLING = "If the task calls for varied actions, try eval.deterministic=false. If not, train for longer."
_LEAST_EPISODES = 10
_BELOW, _ABOVE = 0.1, 0.5  # of the returns' size; above needs more, since training explores and lags behind
_WITHOUT_SAMPLING = ("dqn", "qrdqn", "td3", "ddpg")  # they explore by means that a stored agent lacks


def score_gap(
    spec: JobSpec, training: Sequence[float], validation: Sequence[float], sampled: Callable[[], float]
) -> str | None:
    """`training` has the latest episodes' returns, and `validation` each checkpoint's mean.

    `sampled` gives the last checkpoint's mean with sampled actions, as in training.
    """
    if len(training) < _LEAST_EPISODES:
        return None
    mean, low, high = stats.mean(training), float(np.quantile(training, 0.05)), max(training)
    size = max(abs(mean), high - low)
    floor, ceiling = low - _BELOW * size, high + _ABOVE * size
    can_sample = spec.algo.traits.base not in _WITHOUT_SAMPLING
    is_below, is_above = max(validation) < floor, validation[-1] > ceiling and can_sample
    if not (is_below or is_above):
        return None
    side, score = ("below", max(validation)) if is_below else ("above", validation[-1])
    gap = f"the validation return, {score:.4g}, is far {side} that of the latest training episodes, {mean:.4g}."
    if can_sample and spec.eval.deterministic and floor <= (own := sampled()) <= ceiling:
        is_cause = is_below and not spec.scaling_advice  # on a bad scale, sampling only hides that nothing was learned
        return f"{gap} With sampled actions it is {own:.4g}. {TRY_SAMPLING}" if is_cause else None
    if (
        spec.eval.env_kwargs
        or spec.eval.scenarios
        or spec.eval.is_sequential
        or spec.env.curriculum
        or spec.env.randomize
    ):
        return f"{gap} It is played under other conditions, or on other parts of the data."
    causes = "state that it keeps between episodes, statistics in a wrapper, or instances that disturb each other"
    return f"{gap} The env may behave differently in evaluation. Look for {causes}."
