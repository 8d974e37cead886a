"""Verdicts of whole sweeps in which the luck of the test episodes matters."""

from pathlib import Path

import pytest

from pipeline.records import Selection
from pipeline.selection.merge import merge
from tests.support.close_calls import CLOSE_CALLS, DOWN, TAUGHT, UP
from tests.support.sweeps import only_task


def test_neither_side_of_a_fair_bet_wins_however_alike_its_seeds_are(runner):
    words = (f"env.id={CLOSE_CALLS}:Bet", *TAUGHT, f"env.wrappers={UP},{DOWN}", "seed=0,1,2", "eval.test_episodes=100")
    task = only_task(runner.sweep(*words))
    assert all(len(set(config.scores)) == 1 for config in task.configs)
    assert all(config.interval[0] < 0 < config.interval[1] for config in task.configs)
    assert task.verdict.startswith("No clear winner") and "Raise eval.test_episodes" in runner.last.out


def test_the_winner_is_compared_with_random_play_once_and_on_paired_episodes(runner):
    words = (f"env.id={CLOSE_CALLS}:Windy", "algo=a2c", "algo.learning_rate=0.03", "train.total_timesteps=2048")
    rewarded = f"env.wrappers=[{CLOSE_CALLS}:Calm]"
    task = only_task(runner.sweep(*words, rewarded, "eval.baselines.rnd=random", "eval.test_episodes=30"))
    assert task.best.test_interval[0] < task.random_mean < task.best.test_interval[1]
    assert "beats rnd" in task.verdict and "random policy." not in " ".join(task.notes)


def test_another_sweep_with_the_same_label_leaves_a_suites_iqm_as_it_is(runner):
    short = ("env.max_episode_steps=30", "train.checkpoint_every=128")
    suite = runner.sweep("env=pendulum,cartpole", "algo=a2c,ppo", *short, name="suite")
    other = runner.sweep("env=pendulum", "algo=a2c", "algo.learning_rate=0.5", *short, name="other")
    alone, merged = Selection.read(suite), merge({each.name: Selection.read(each) for each in (suite, other)})
    assert len(merged.tasks) == 2 and len(alone.across_tasks) == 2
    assert [each.iqm for each in merged.across_tasks] == pytest.approx([each.iqm for each in alone.across_tasks])
    runner("report", suite, other, "--out", "both.html")
    assert Path("both.html").exists()
