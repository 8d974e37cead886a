"""Whole searches, on tiny budgets."""

import json
import re

import pytest

from pipeline.records import Selection
from pipeline.search.record import SearchRecord
from tests.support.config import write
from tests.support.sweeps import FLAKY, LONG, TINY, jobs_of, mlflow_runs, only_task, start, wait_until, weights_of

GUESS = (
    *("env.id=tests.support.envs:Guess", "env.n_envs=2", "algo=a2c", "algo.n_steps=8", "eval.test_episodes=20"),
    *("train.total_timesteps=1600", "train.checkpoint_every=320", "algo.learning_rate=1e-9", "algo.gamma=0"),
    *("search.trials=6", "search.batch=3", "search.finalists=1", "search.fresh_seeds=3", "eval.deterministic=false"),
    "algo.learning_rate=tag(log,interval(1e-3,2e-2))",
)


@pytest.mark.long
def test_a_search_improves_on_a_poor_start_and_a_killed_one_ends_the_same(runner, workdir):
    folder = runner.sweep(*GUESS)
    record, task = SearchRecord.read(folder), only_task(folder)
    assert task.verdict.startswith(f"Tuning helped: trial {record.winner} has") and task.verdict in runner.last.out
    assert {config.label: config.seeds for config in task.configs} == dict.fromkeys(
        [f"trial {record.winner}", "untuned"], (1, 2, 3)
    )
    stopped = [job for trial in record.trials if trial.status == "pruned" for job in record.jobs(trial, folder)]
    assert len(stopped) >= 3 and all(job.result.timesteps <= 960 and not job.state_file.exists() for job in stopped)
    runs = mlflow_runs(folder.parent)
    assert sum("pipeline.trial" in run.data.tags for run in runs) == 6
    assert [run.info.status for run in runs] == ["FINISHED"] * (1 + 6 + 6)
    assert "The search" in (folder / "report.html").read_text()

    # best.yaml gives the winning trial's job, and that trial's pauses changed nothing in it.
    runner(f"experiment={folder}/best.yaml", "name=best")
    (again,), (trial,) = jobs_of(runner.folder("best")), record.jobs(record.trials[record.winner - 1], folder)
    assert (again.name, again.result.weights_sha256) == (trial.spec.name, trial.result.weights_sha256)

    killed = runner.folder("killed")
    with start(workdir, "-m", *TINY, *GUESS, "n_jobs=2", "name=killed") as driver:
        wait_until(lambda: list(killed.glob("trials/trial4-*/checkpoints/[0-9]*")))
        driver.kill()
    ended = {file: file.stat().st_mtime_ns for file in killed.glob("trials/trial[123]-*/result.json")}
    runner("resume", killed, "n_jobs=1")
    assert len(ended) == 3 and ended == {file: file.stat().st_mtime_ns for file in ended}
    assert SearchRecord.read(killed) == record and weights_of(killed) == weights_of(folder)
    assert len(mlflow_runs(folder.parent)) == 2 * len(runs) + 2


@pytest.mark.long
def test_tuning_does_not_help_where_actions_do_not_matter_and_failed_trials_end_nothing(runner):
    words = ["env.id=tests.support.envs:Lottery", "search.trials=3", "search.fresh_seeds=2", "search.finalists=1"]
    words += ["algo.batch_size=1,16", "algo.learning_rate=1e-3,1e30"]
    runner.sweep(*words, expect=1)
    folder = runner.sweep(*words, "search.trials=9", expect=1)
    assert "of outputs/sweep had ended already" in runner.last.out and "no more points" in runner.last.out

    record, selection = SearchRecord.read(folder), Selection.read(folder)
    assert record.winner is None and selection.tasks[0].verdict.startswith("Tuning did not help")
    assert sorted(re.search("two samples|diverged", failure.error)[0] for failure in selection.failed) == [
        *("diverged", "two samples", "two samples")
    ]
    assert "batch_size: 64" in (folder / "best.yaml").read_text()
    assert json.loads((folder / "search.json").read_text())["version"] == 3

    assert "holds another search" in runner("-m", *TINY, *words, "seed=1", "name=sweep", expect=2).err
    assert "no job can join" in runner(*TINY, "name=sweep", expect=2).err


def test_resume_retries_a_trial_that_failed_for_an_outside_cause(runner, workdir):
    write(workdir / "flaky.py", FLAKY)
    words = [
        "search.trials=2",
        "search.fresh_seeds=2",
        "search.finalists=1",
        "algo.gamma=0.9,0.8",
        "search.prune=false",
    ]
    fault = write(workdir / "fault", "")
    folder = runner.sweep(*LONG, *words, expect=1)
    assert SearchRecord.read(folder).verdict.startswith("No verdict")
    fault.unlink()
    runner("resume", folder)
    assert [trial.status for trial in SearchRecord.read(folder).trials] == ["finished"] * 2
    assert only_task(folder).verdict.startswith("Tuning did not help")


def test_check_refuses_a_key_none_of_whose_values_can_be_built(runner):
    words = ("check", "-m", *TINY, "search.trials=4")
    assert "activation_fn" in runner(*words, "algo.policy_kwargs.activation_fn=relux,tanx", expect=2).err
    assert "activation_fn=tanx may fail" in runner(*words, "algo.policy_kwargs.activation_fn=relu,tanx").out
