"""A model with a fixed name, retrained as its data changes."""

import json
from pathlib import Path

import pytest

from pipeline.records import Selection
from pipeline.selection.merge import merge
from tests.support.close_calls import CLOSE_CALLS, DOWN, TAUGHT, UP
from tests.support.config import write
from tests.support.sweeps import mlflow_client, only_task

PRICED = (f"env.id={CLOSE_CALLS}:Priced", "eval.test_episodes=40")


@pytest.fixture
def decide(runner, workdir, shared):
    """The champion of `plant` takes action 1. Returns a function that puts up another agent under given prices."""

    def make():
        write(workdir / "prices.txt", "0 5")
        runner.sweep(*PRICED, *TAUGHT, f"env.wrappers={UP}", "tracking.model=plant", name="up")
        runner.sweep(*PRICED, *TAUGHT, f"env.wrappers={DOWN}", "tracking.register=false", name="down")

    def challenge(prices, *words, name="month"):
        write(workdir / "prices.txt", prices)
        out = runner("evaluate", "outputs/down", "tracking.model=plant", *words, f"name={name}").out
        promotion = json.loads(Path("outputs", name, "selection.json").read_text())["tasks"][0]["promotion"]
        champion = mlflow_client(workdir / "outputs").get_model_version_by_alias("plant", "champion")
        assert promotion["message"] in " ".join(out.split()) and promotion["champion"] == int(champion.version)
        return promotion

    shared(make)
    return challenge


def test_the_champion_plays_todays_episodes_and_yields_only_to_a_significantly_better_agent(decide, runner):
    first = only_task(runner.folder("up"))
    assert (first.promotion.reason, first.promotion.champion) == ("first", 1)

    close = decide("5.5 5.0", name="close")
    low, high = close["comparison"]["interval"]
    assert close["comparison"]["winner_mean"] > close["comparison"]["champion_mean"] and low < 0 < high
    assert (close["promoted"], close["reason"], close["champion"]) == (False, "not_better", 1)

    clear = decide("3 1", name="clear")  # the winner scores less than the champion did under the old prices
    assert clear["comparison"]["champion_mean"] == pytest.approx(first.best.test_mean - 4)
    assert (clear["promoted"], clear["champion_before"], clear["champion"]) == (True, 1, clear["version"])


@pytest.mark.parametrize(
    ("prices", "word", "reason", "versions", "champion"),
    [
        ("5.5 5.0", "tracking.promote=higher", "better", 2, 2),
        ("9 1", "tracking.promote=never", "never", 2, 1),
        ("9 1", "tracking.register=false", "better", 1, 1),
        ("1 9", "tracking.promote=higher", "worse_than_random", 2, 1),
    ],
)
def test_each_rule_decides_as_it_says(decide, workdir, prices, word, reason, versions, champion):
    promotion = decide(prices, word)
    assert (promotion["reason"], promotion["champion"], promotion["promoted"]) == (reason, champion, champion == 2)
    assert len(mlflow_client(workdir / "outputs").search_model_versions()) == versions


def test_another_rule_decides_again_but_a_resume_leaves_an_alias_that_the_user_has_moved(decide, runner, workdir):
    write(workdir / "prices.txt", "5.5 5.0")
    folder = runner.sweep(*PRICED, *TAUGHT, f"env.wrappers={DOWN}", "tracking.model=plant")
    assert "The champion is still version 1" in runner.last.out
    assert "would become" in runner("resume", folder, "tracking.promote=higher", "tracking.register=false").out
    assert "It replaces version 1" in runner("resume", folder, "tracking.register=true").out
    mlflow_client(workdir / "outputs").set_registered_model_alias("plant", "champion", "1")
    assert "the alias stays as it was set" in runner("resume", folder).out


def test_a_champion_is_not_compared_on_code_that_has_since_been_edited(runner, workdir):
    write(workdir / "prices.txt", "0 5")
    write(workdir / "plant.py", code := f"from {CLOSE_CALLS} import Priced\n")
    runner.sweep("env.id=plant.py:Priced", *TAUGHT, "tracking.model=plant")
    write(workdir / "plant.py", f"{code}EDITION = 2\n")
    runner("extend", "outputs/sweep", "train.total_timesteps=160", "name=longer")
    promotion = only_task(runner.folder("longer")).promotion
    assert (promotion.reason, promotion.champion) == ("not_compared", 1)
    assert "with env.id=plant.py:Priced" in promotion.message


def test_means_that_were_played_under_other_variables_are_not_compared(runner):
    words = (f"env.id={CLOSE_CALLS}:Easy", "algo=a2c", "train.total_timesteps=32")
    plain, bonus = runner.sweep(*words, name="plain"), runner.sweep(*words, "seed=1", "+hydra.job.env_set.BONUS=10")
    comparison = only_task(bonus).promotion.comparison
    assert (comparison.winner_mean, comparison.champion_mean) == (54, 54)
    assert len(merge({each.name: Selection.read(each) for each in (plain, bonus)}).tasks) == 2


def test_one_name_cannot_stand_for_several_envs(runner):
    words = ("-m", "env=cartpole,pendulum", "algo=a2c", "tracking.model=plant")
    assert "tracking.model" in runner(*words, expect=2).err and not Path("outputs").exists()
