"""A suite whose algorithm's file is edited between two commands."""

import pytest

import pipeline
from pipeline.records import Selection
from pipeline.selection.merge import merge
from tests.support.config import write

METHOD = "from stable_baselines3 import A2C\n\nclass Mine(A2C):\n    edition = {}\n"
WORDS = ("algo=method.py:Mine", "env.max_episode_steps=30", "train.total_timesteps=32", "train.checkpoint_every=32")
ENVS = "tests.support.close_calls:Easy", "tests.support.close_calls:Easier"


@pytest.mark.long
def test_each_version_has_an_overall_score_of_its_own_and_the_current_one_is_marked(runner, workdir):
    write(workdir / "method.py", METHOD.format(1))
    first = Selection.read(runner.sweep(*WORDS, f"env.id={ENVS[0]}", name="first"))
    runner.sweep(*WORDS, f"env.id={','.join(ENVS)}")
    write(workdir / "method.py", METHOD.format(2))
    second = Selection.read(runner.sweep(*WORDS, f"env.id={ENVS[1]}", name="second"))
    assert not merge({"first": first, "second": second}).across_tasks

    sweep = pipeline.load_sweep(runner.sweep(*WORDS, f"env.id={','.join(ENVS)}"))
    results = sweep.results()
    (current,), (earlier,) = (set(results[results.is_current_code == flag].code) for flag in (True, False))
    marked = {each.label: each.is_current for each in sweep.selection.across_tasks}
    assert marked == {f"method.py:Mine {current}": True, f"method.py:Mine {earlier}": False}
    assert f"The current version is {current}." in runner.last.out


def test_a_suite_names_an_env_on_which_every_job_failed(runner):
    runner.sweep(
        "algo=a2c", f"env.id={ENVS[0]},tests.support.close_calls:Tiring", "train.total_timesteps=1024", expect=1
    )
    assert "Tiring is left out of the results" in runner.last.out
