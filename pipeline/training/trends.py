"""Tells a collapse or a rise in a job's validation scores from noise. The driver can import it, as it needs no torch.

`scores` has a row for each checkpoint and a column for each episode, and higher is better.
With a single column, such as the checkpoints' means, the episodes are taken to add no noise.
"""

import numpy as np

from pipeline import stats

_FEWEST_CHECKPOINTS = 5


def last_stretch(scores: np.ndarray) -> int:
    """Returns how many checkpoints make up the end of training, which is about 30% of them."""
    return max(2, round(0.3 * len(scores)))


def has_collapsed(scores: np.ndarray) -> bool:
    """Returns whether every checkpoint of the last stretch has lost most of what the best one had gained."""
    if len(scores) < _FEWEST_CHECKPOINTS:
        return False
    means, count = scores.mean(axis=1), last_stretch(scores)
    best, end = means.max(), means[-count:].max()
    is_far = best - end > max(np.ptp(means) / 2, max(abs(best), abs(end)) / 3)
    return is_far and _is_clearly_positive(scores[means.argmax()] - scores[-count:].mean(axis=0), 0.01)


def is_rising(scores: np.ndarray) -> bool:
    """Returns whether the last fifth of the checkpoints beats all before it, by enough for more training to help."""
    if len(scores) < _FEWEST_CHECKPOINTS:
        return False
    means, count = scores.mean(axis=1), max(2, len(scores) // 5)
    gains = scores[-count:].mean(axis=0) - scores[-2 * count : -count].mean(axis=0)
    # If the episodes' scores used to vary and are now all the same, that score is likely the highest there is.
    is_at_ceiling = means[-1] == means[-2] or np.ptp(scores[-1]) == 0 < np.ptp(scores[-2])
    is_highest = means[-count:].mean() > means[:-count].max() and gains.mean() > np.ptp(means) / 20
    return is_highest and not is_at_ceiling and _is_clearly_positive(gains, stats.ALPHA)


def _is_clearly_positive(differences: np.ndarray, alpha: float) -> bool:
    return bool((stats.t_interval(differences.tolist(), alpha) or differences)[0] > 0)
