"""What an on-policy update learns from."""

from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    """A rollout with a row for each step. `values` and `log_probs` are from when that step was taken."""

    observations: np.ndarray
    actions: np.ndarray
    values: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
