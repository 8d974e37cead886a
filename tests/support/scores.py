"""Drawn and chosen scores, ranked by the real selection code."""

import numpy as np

from pipeline.records import Best, TaskSelection
from pipeline.selection.entries import Config
from pipeline.selection.ranking import Run, rank_configs
from pipeline.selection.wording.verdict import in_words
from pipeline.spec import EvalSpec


def episode_scores(rng, configs, seeds, within=0.0, by_all=0.0, episodes=100, seed_sd=0.1):
    """Scores by config, seed and episode, whose true mean is 0.

    An episode's luck has a variance of 1. The seeds of a config share `within` of it, and all configs share `by_all`.
    With 100 episodes, the default `seed_sd` equals the standard error of one seed's mean.
    """
    return (
        by_all**0.5 * rng.standard_normal(episodes)
        + within**0.5 * rng.standard_normal((configs, 1, episodes))
        + (1 - within - by_all) ** 0.5 * rng.standard_normal((configs, seeds, episodes))
        + seed_sd * rng.standard_normal((configs, seeds, 1))
    )


def run_of(label, seed, scores):
    """`scores` is the run's mean, or has its episodes' scores, or is None for a run that failed."""
    config = Config(label, {"algo.name": label, "train.total_timesteps": 1})
    if scores is None:
        return Run(f"{label}{seed}", config, seed, None)
    return Run(f"{label}{seed}", config, seed, float(np.mean(scores)), episodes=np.atleast_1d(scores).tolist())


def result_of(runs, **fields):
    """A task's result in words. Its best agent is of no interest."""
    clusters = tuple(range(max(len(run.episodes) for run in runs)))
    numbers = dict.fromkeys(["step", "validation_mean", "test_mean", "test_worst"], 0)
    task = TaskSelection(
        **dict.fromkeys(["name", "model", "env", "verdict"], "task"),
        env_kwargs={},
        max_episode_steps=None,
        eval=EvalSpec(),
        notes=(),
        random_mean=None,
        best=Best(agent="", source="", label="", job="", test_interval=None, test_info={}, ties=(), **numbers),
        configs=rank_configs(runs, {run.config.key: run.config.key for run in runs}, clusters=clusters),
        episode_clusters=clusters,
        candidates=(),
    )
    return in_words(task.replace(**fields))


def result_of_table(table, **fields):
    runs = [run_of(f"c{number}", *pair) for number, own in enumerate(table) for pair in enumerate(own)]
    return result_of(runs, **fields)
