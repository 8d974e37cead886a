"""Says why a finished job has not learned, or not yet, and names the one change that is most likely to help."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.evaluation.envs import SAME_ACTION
from pipeline.evaluation.score_cache import EpisodeResult, mean_return
from pipeline.records import Diagnosis, Job
from pipeline.spec import JobSpec
from pipeline.training import trends
from pipeline.training.score_gap import TRY_SAMPLING

_FEWEST_STEPS = 5000  # a shorter job is only a trial of the settings, and is not expected to learn
_LARGEST_KL, _LARGE_RETURN = 10, 1000
_LARGEST_LOSSES = {"value_loss": 1e9, "critic_loss": 1e9, "loss": 1e5}  # DQN's `loss` is not squared
_USUAL_RATE, _HIGH_RATE = 3e-4, 0.01
_STEP_SIZES = {"trpo": "target_kl", "acktr": "kfac_clip"}  # the arguments that do the learning rate's job
_AUTO = "Replace the algorithm and its settings with algo=auto, which tries several kinds of exploration."

Results = Sequence[EpisodeResult]


def diagnose(job: Job, validation: Mapping[int, Results], test: Results, gap: str | None) -> Diagnosis | None:
    """Returns the likeliest cause alone. `gap` is the warning of `score_gap`.

    `validation` has each checkpoint's episodes by step, or is empty if their scores cannot be compared.
    """
    spec, lines, steps = job.spec, job.metrics()[0], sorted(validation)
    is_long = spec.train.total_timesteps >= _FEWEST_STEPS
    scores = np.array([[each.score for each in validation[step][: spec.eval.episodes]] for step in steps if is_long])
    has_plain_score = not spec.train.constrained  # keeping the limits may cost much of the score
    collapse = _collapse(steps, scores) if has_plain_score and trends.has_collapsed(spec.eval.sign * scores) else ""
    returns = _series(lines, "ep_rew_mean")
    if (kl := max(_series(lines, "approx_kl"), default=0)) > _LARGEST_KL:
        finding = f"the updates were far too large: the KL divergence reached {kl:.3g}, where under 0.1 is usual."
        return _diagnosis("collapse" if collapse else "exploding_kl", finding + collapse, spec, _smaller_steps(spec))
    for key in ("critic_loss", "loss") if spec.algo.traits.has_replay_buffer else ("value_loss",):
        if (loss := max(_series(lines, key), default=0)) > _LARGEST_LOSSES[key]:
            are_large = not spec.env.normalize and max(map(abs, returns), default=0) > _LARGE_RETURN
            fix = "Scale the rewards, with env.normalize.unit_free=true." if are_large else _smaller_steps(spec)
            finding = f"the value loss reached {loss:.3g}.{collapse}"
            return _diagnosis("collapse" if collapse else "exploding_loss", finding, spec, fix)
    if collapse:
        return _diagnosis("collapse", f"training was unstable.{collapse}", spec, _smaller_steps(spec))
    if not is_long:
        return None
    played = [each for own in (*validation.values(), test) for each in own]
    outcomes = {(mean_return([each], spec.eval.metric), each.returns) for each in played}
    if len(set(returns)) == len(outcomes) == 1 and not (spec.start or spec.train.demonstrations or spec.eval.opponents):
        finding = f"it never found a reward to learn from: every episode on record returned {returns[0]:.4g}."
        return _diagnosis("no_reward", finding, spec, f"{_AUTO} Or have the env reward progress towards its goal.")
    if _is_constant(test) and TRY_SAMPLING not in (gap or ""):
        finding = "its tested checkpoint takes nearly the same action at every step, whatever it observes."
        return _diagnosis("constant_policy", f"{finding} That is a fault, unless one action is best.", spec, _AUTO)
    if trends.is_rising(spec.eval.sign * scores) and steps[-1] >= spec.train.total_timesteps:
        middle = len(steps) - 1 - trends.last_stretch(scores)
        change = f"from {scores[middle].mean():.4g} at step {steps[middle]:,} to {scores[-1].mean():.4g} at the end"
        fix = f"Train for longer, with train.total_timesteps={2 * spec.train.total_timesteps}."
        return Diagnosis(kind="still_rising", finding=f"its validation score was still improving, {change}.", fix=fix)
    return None


def _series(lines: Sequence[dict[str, Any]], name: str) -> list[float]:
    """Returns the values of a metric, which are those of every policy if there are several."""
    return [value for line in lines for key, value in line.items() if key.endswith(f"/{name}")]


def _collapse(steps: Sequence[int], scores: np.ndarray) -> str:
    count, means = trends.last_stretch(scores), scores.mean(axis=1)
    best = np.abs(means - means[-count:].mean()).argmax()
    fall = f"its last {count} checkpoints average {means[-count:].mean():.4g}, against {means[best]:.4g}"
    return f" It collapsed: {fall} at step {steps[best]:,}. A score with eval.checkpoint=best hides this."


def _is_constant(results: Results) -> bool:
    actions = [each.constant_action for each in results]
    return all(actions) and np.ptp(actions, axis=0).max() <= SAME_ACTION


def _diagnosis(kind: Any, finding: str, spec: JobSpec, fix: str) -> Diagnosis:
    """A learning rate that is far too high, or else a bad scale, explains any fault. `fix` is for other cases."""
    if _step_size(spec)[1] >= _HIGH_RATE and spec.algo.traits.base not in _STEP_SIZES:
        fix = _smaller_steps(spec)
    elif spec.scaling_advice:
        fix = f"Scale the env's values, with {' '.join(spec.scaling_advice)}."
    return Diagnosis(kind=kind, finding=finding, fix=fix)


def _step_size(spec: JobSpec) -> tuple[str, float]:
    key = _STEP_SIZES.get(spec.algo.traits.base or "", "learning_rate")
    value = spec.algo.all_arguments.get(key)
    return key, float(str(value).removeprefix("lin_")) if value else 0.0


def _smaller_steps(spec: JobSpec) -> str:
    key, size = _step_size(spec)
    smaller = min(size / 3, _USUAL_RATE) if key == "learning_rate" else size / 3
    return f"Take smaller steps, with algo.{key}={smaller:.1g}." if size else _AUTO
