"""Suites and grids of drawn or chosen scores, ranked by the real selection code."""

from pipeline.selection.effects import task_effects
from pipeline.selection.entries import Config
from pipeline.selection.ranking import rank_configs
from pipeline.selection.select import summarised
from pipeline.selection.suite import methods_by_label
from pipeline.selection.wording.verdict import in_words
from pipeline.spec import CompareSpec, EvalSpec
from tests.support.scores import result_of, run_of


def task_of(name, scores, settings=None, against=None, **evaluation):
    """`scores` has each label's score, or its episodes' scores, on each seed. `settings` has those of some labels."""
    runs = []
    for label, own in scores.items():
        config = Config(label, {"algo.name": "ppo", "train.total_timesteps": 1} | (settings or {}).get(label, {}))
        runs += [run_of(label, seed, score)._replace(config=config) for seed, score in enumerate(own)]
    fields = {"name": name, "model": name, "env": name, "random_mean": 0.0, "eval": EvalSpec(**evaluation)}
    task = result_of(runs, compare=(compare := CompareSpec(against=against)), **fields)
    labels = {label: label for label in scores}
    task = task.replace(configs=rank_configs(runs, labels, task.eval, compare, clusters=task.episode_clusters))
    return in_words(task.replace(effects=task_effects(task)))


def suite_of_tasks(*tasks):
    return summarised(tasks, methods_by_label(tasks))
