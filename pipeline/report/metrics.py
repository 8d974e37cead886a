"""Lays out the small charts of training metrics. The page draws them, since Matplotlib would take a second."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_METRICS = {  # by the last part of the key: a title, and what the metric means
    "success_rate": ("Success rate", "The share of training episodes that the env called a success."),
    "ep_len_mean": ("Episode length", "The mean number of steps in the latest training episodes."),
    "approx_kl": ("KL divergence", "How far one update moves the policy. Under 0.1 is usual."),
    "clip_fraction": ("Clip fraction", "The share of samples whose update PPO cut short. Under 0.3 is usual."),
    "entropy_loss": ("Entropy", "How random the actions are. A sudden early fall means that exploring has stopped."),
    "explained_variance": (
        "Explained variance",
        "How well the critic predicts returns: 1 is perfect, and 0 is no better than a constant. It is cut at -1.",
    ),
    "value_loss": ("Value loss", "The critic's squared error. Millions mean that the rewards need scaling."),
    "critic_loss": ("Critic loss", "The error of the Q-values. It may grow as the agent improves, but not for ever."),
    "loss": ("Q loss", "The error of the Q-values. It may grow as the agent improves, but not for ever."),
    "policy_gradient_loss": ("Policy loss", "What each update of the policy lowers. It stays near 0, and is noisy."),
    "actor_loss": ("Actor loss", "About minus the value that the critic expects. It should level off, at any height."),
    "ent_coef": ("Entropy weight", "How much random actions are rewarded. It usually falls as the agent learns."),
    "exploration_rate": ("Exploration rate", "The share of actions that are chosen at random."),
}
_LOGARITHMIC = ("approx_kl", "value_loss", "critic_loss", "loss", "ent_coef")
Lines = Sequence[dict[str, Any]]  # a job's metrics


def metric_charts(by_colour: Mapping[str, Sequence[Lines]]) -> Iterator[dict[str, Any]]:
    """Yields a chart for each metric that was logged, with a line for each job and policy in a box of 1000 by 1000."""
    for name, (title, meaning) in _METRICS.items():
        curves = [(colour, each) for colour, jobs in by_colour.items() for job in jobs for each in _curves(job, name)]
        if not curves:
            continue
        points = np.concatenate([curve for _, curve in curves])
        (_, low), (steps, high) = points.min(axis=0), points.max(axis=0)
        low, high = (low - 1, high + 1) if np.isclose(low, high) else (low, high)
        ticks = np.linspace(low, high, 3)
        yield {
            "title": title + (" (log scale)" if name in _LOGARITHMIC else ""),
            "meaning": meaning,
            "steps": int(steps),
            "ticks": [f"{tick:.3g}" for tick in (10**ticks if name in _LOGARITHMIC else ticks)],
            "lines": [
                (colour, (1000 * (curve - [0, high]) / [steps, low - high]).astype(int).ravel().tolist())
                for colour, curve in curves
            ],
        }


def _curves(lines: Lines, name: str) -> Iterator[np.ndarray]:
    """Yields the steps and the plotted values of a metric, for each policy."""
    keys = sorted({key for line in lines for key in line if key.startswith(("train/", "rollout/"))})
    if name == "loss" and any(key.endswith("/value_loss") for key in keys):  # PPO's is the sum of its other losses
        return
    for key in (key for key in keys if key.endswith(f"/{name}")):
        steps, values = np.array([(line["step"], line[key]) for line in lines if key in line]).T
        values = -values if name == "entropy_loss" else values.clip(-1) if name == "explained_variance" else values
        yield np.column_stack([steps, np.log10(values.clip(1e-8)) if name in _LOGARITHMIC else values])
