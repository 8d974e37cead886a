"""`trace`, the report's episodes, and a grid of conditions."""

from html import escape

import numpy as np
import pandas as pd
import pytest

from pipeline.records import Selection
from pipeline.selection.episode_plots import panel
from tests.support.plants import PLANTS
from tests.support.simulators import SIMULATORS
from tests.support.sweeps import only_task

NAME = "<b>price"
PUMP = f"env.id={PLANTS}:Pump", "env.kwargs.steps=6", f"env.observation_names=['{NAME}']", "env.action_names=[rate]"
PUMP += f"eval.baselines.rule={PLANTS}:best_pump", "eval.baselines.dice=random", "eval.constraints.water.max=1.5"


@pytest.fixture
def sweep(runner, shared):
    def make():
        wrappers = "env.wrappers=[{SensorNoise:{std:0.1}},{RescaleAction:{min_action:-1,max_action:1}}]"
        runner.sweep(
            *PUMP, wrappers, "eval.deterministic=false", "eval.test_scenarios=[{day:1},{day:2},{day:3}]", "seed=0,1"
        )

    shared(make)
    return runner.folder("sweep")


def test_a_traces_rewards_add_up_to_the_reported_scores_and_bc_learns_from_it(runner, workdir, sweep):
    runner("trace", sweep, "--out", "seen")
    scenarios = only_task(sweep).scenarios
    for name in ("agent", "rule", "dice"):
        log = pd.read_csv(f"seen/{name}.csv")
        reported = [each.baselines.get(name, each.score) for each in scenarios]
        assert log.groupby("episode").reward.sum().tolist() == pytest.approx(reported, rel=1e-12)
        np.testing.assert_allclose(log.rate, log["info/water"], rtol=1e-6)  # in the env's units, beneath the wrappers
    page = (workdir / "seen/trace.html").read_text()
    assert escape(NAME) in page and NAME not in page and 'class="limit"' in page and "The action rate" in page

    assert (
        "test episode 2 (day=2)" in runner("trace", sweep, "--scenario", "day=2", "--episodes", 1, "--out", "seen").out
    )
    assert "Choose from: day" in runner("trace", sweep, "--scenario", "dya=2", "--out", "seen", expect=2).err
    assert (
        "No test scenario has day=9"
        in runner("trace", sweep, "--scenario", "day=9", "--episodes", 30, "--out", "new").out
    )
    cloning = "algo=bc", "train.demonstrations=new/rule.csv", "train.total_timesteps=300", "algo.learning_rate=0.003"
    runner(*PUMP, *cloning, "eval.max_episodes=10", "eval.test_episodes=10", "name=clone")
    assert abs(only_task(runner.folder("clone")).baselines[0].difference) < 0.2


def test_the_report_has_the_winners_typical_and_worst_episodes(sweep):
    task = only_task(sweep)
    worst, typical, _ = sorted(task.scenarios, key=lambda each: each.score)
    assert [each.scores for each in task.episode_plots] == [
        {"agent": own.score} | own.baselines for own in (typical, worst)
    ]
    assert [each.name for each in task.episode_plots[0].panels] == ["water", "rate", "reward", NAME, "total"]
    assert f"The worst episode is test episode {worst.number} (day=" in (sweep / "report.html").read_text()


def test_a_long_episode_keeps_its_spikes():
    values = np.zeros(10_000)
    values[[1234, 7777, 9000]] = 1, -1, np.finfo(float).max  # the last is a sentinel
    ((_, line),) = panel("x", "", [(0, np.c_[np.arange(10_000), values])]).lines
    assert " 123 0 " in line and " 778 1000 " in line and len(line) < 3000


def test_a_grid_is_one_table_of_one_agent_and_names_where_it_fails(runner, sweep):
    grid = (
        "eval.env_kwargs.litres=1000,0.5",
        "eval.env_kwargs.money=1,-1",
    )  # the worst agent is best where money is -1
    out = " ".join(
        runner("evaluate", "-m", sweep, *grid, "n_jobs=1", "tracking.register=false", "name=grid").out.split()
    )
    selection = Selection.read(folder := runner.folder("grid"))
    assert [cell.values for cell in selection.grid.cells] == [(a, b) for a in ("1000", "0.5") for b in ("1", "-1")]
    assert {(task.best.job, task.best.step) for task in selection.tasks} == {
        ((best := only_task(sweep).best).job, best.step)
    }
    assert "It breaks the limit on water with litres=1000." in out and "Best agent:" not in out
    assert (folder / "report.html").read_text().count('<td style="background') == 4

    cell = next(
        task
        for task in selection.tasks
        if task.env_kwargs | task.eval.env_kwargs == {"steps": 6, "litres": 0.5, "money": -1}
    )
    runner("trace", folder, "--task", cell.name, "--out", "cell")
    assert pd.read_csv("cell/agent.csv").reward.sum() / 3 == pytest.approx(cell.best.test_mean)


def test_a_grid_whose_key_is_overridden_on_the_test_is_refused(runner, sweep):
    words = "eval.env_kwargs.money=1,2", "eval.test_env_kwargs.money=3"
    assert "Sweep eval.test_env_kwargs.money" in runner("evaluate", "-m", sweep, *words, expect=2).err


def test_an_env_that_moves_through_data_gives_every_player_the_reported_episodes(runner, workdir):
    (workdir / "rules.py").write_text("def idle(observation):\n    return 0")
    sweep = runner.sweep(f"env.id={SIMULATORS}:Tape", "eval.baselines.idle=rules.py:idle")
    runner("trace", sweep, "--out", "seen")
    for name in ("agent", "idle"):
        assert pd.read_csv(f"seen/{name}.csv").reward.sum() / 3 == only_task(sweep).best.test_mean
