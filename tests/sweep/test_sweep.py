import csv
import json

import pytest

import pipeline
from pipeline.records import Selection
from tests.support.config import write
from tests.support.sweeps import FAULTY, TINY, jobs_of, mlflow_runs, only_task, weights_of


def test_a_sweep_leaves_jobs_a_leaderboard_and_a_winner(runner):
    folder = runner.sweep("algo=a2c,ppo", "seed=0,1")

    jobs, task = jobs_of(folder), only_task(folder)
    assert [job.result.status for job in jobs] == ["finished"] * 4
    assert len(task.candidates) == 8
    means = {name: [j.result.test_mean for j in jobs if j.spec.algo.name == name] for name in ("a2c", "ppo")}
    assert {config.label: list(config.scores) for config in task.configs} == means
    rows = list(csv.DictReader((folder / "leaderboard.csv").open()))
    assert [float(row["mean"]) for row in rows] == sorted((sum(m) / 2 for m in means.values()), reverse=True)
    winner = pipeline.load_agent(folder)
    assert winner.manifest == pipeline.load_agent(folder / task.best.source).manifest
    assert "The best agent is saved in outputs/sweep/best/CartPole-v1" in runner.last.out
    assert not (folder / "launcher.log").exists()
    assert "-m pipeline ui" in runner.last.out
    assert "\x1b" not in runner.last.out and runner.last.err == ""
    assert sorted(path.name for path in folder.parent.parent.iterdir()) == ["outputs"]


def test_weights_depend_on_the_config_and_the_seed_alone(runner):
    common = ("seed=0,1", "env.n_envs=2", "env.normalize=true")
    plain = weights_of(runner.sweep(*common, "n_jobs=1", "env.vec=dummy", name="plain"))
    others = (
        "n_jobs=2",
        "env.vec=subproc",
        "train.checkpoint_every=1",
        "eval.seed=5",
        "eval.deterministic=false",
    )
    assert weights_of(runner.sweep(*common, *others, name="varied")) == plain
    assert len(set(plain.values())) == 2


def test_a_crash_and_an_exception_cost_only_their_own_jobs(runner):
    faults = "env.kwargs={fault:segfault,after:100},{fault:raise,after:100}"
    healthy = ",{after:1},{after:2},{after:3},{after:4}"
    conditions = ("eval.env_kwargs.fault=null", "eval.env_kwargs.after=0")
    folder = runner.sweep(FAULTY, faults + healthy, *conditions, "n_jobs=2", expect=1)

    assert sorted(job.result.status for job in jobs_of(folder)) == ["failed"] * 2 + ["finished"] * 4
    assert "SIGSEGV" in runner.last.out and "the gearbox jammed" in runner.last.out
    assert len(Selection.read(folder).failed) == 2
    assert pipeline.load_agent(folder).manifest.env.kwargs.get("fault") is None
    logs = "".join(job.log_file.read_text() for job in jobs_of(folder))
    assert "in segfault" in logs and 'raise ValueError("the gearbox jammed")' in logs
    assert sorted(run.info.status for run in mlflow_runs(folder.parent)) == ["FAILED"] * 2 + ["FINISHED"] * 5


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((FAULTY, "env.kwargs={fault:hang,after:2000}", "train.timeout=1"), "train.timeout"),
        ((FAULTY, "env.kwargs={fault:exit,after:2000}"), "exited with status 0"),
        (("env=pendulum", "algo.learning_rate=1e30"), "diverged"),
    ],
)
def test_a_sweep_whose_only_job_fails_says_why_and_has_no_winner(runner, words, cause):
    folder = runner.sweep(*words, "algo=a2c", "train.total_timesteps=4000", "train.checkpoint_every=4000", expect=1)

    assert cause in jobs_of(folder)[0].result.error
    assert cause in runner.last.out and "no winner" in runner.last.out
    with pytest.raises(pipeline.InputError, match="every job failed"):
        pipeline.load_agent(folder)


def test_all_mistakes_of_a_grid_are_reported_together_and_nothing_is_written(runner, workdir):
    words = ("-m", "algo=ppo,sac", "algo.gamma=2", "algo.policy_kwargs.net_arc=[8]", "evl.seed=1")
    err = runner(*words, expect=2).err

    for part in ("algo.gamma", "Did you mean net_arch?", "sac needs continuous", "Did you mean eval?"):
        assert part in err
    assert "Traceback" not in err
    assert runner("check", *words, expect=2).err == err
    assert not list(workdir.iterdir())


def test_check_stops_before_the_launch(runner, workdir):
    assert "6 jobs would run" in runner("check", "-m", "algo=a2c,ppo", "seed=0,1,2").out
    assert not list(workdir.iterdir())


def test_an_env_that_crashes_as_it_is_built_is_bad_input(runner, workdir):
    write(workdir / "crash.py", "import os\ndef make():\n    os._exit(3)\n")
    assert "status 3" in runner("env.id=crash.py:make", expect=2).err


def test_evaluation_settings_add_tasks_but_no_training(runner):
    folder = runner.sweep("env=pendulum", "env.max_episode_steps=10", "eval.env_kwargs.g=1.0,20.0")

    tasks = Selection.read(folder).tasks
    assert len(jobs_of(folder)) == 1
    assert sorted(task.env_kwargs["g"] for task in tasks) == [1.0, 20.0]
    assert tasks[0].best.test_mean != tasks[1].best.test_mean
    (job,) = json.loads(runner("status", folder, "--json").out)["each_job"]
    assert job["test_means"] == pytest.approx({task.name: task.best.test_mean for task in tasks})
    assert f"{tasks[1].best.test_mean:.4g} on {tasks[1].name}" in runner("status", folder).out
    with pytest.raises(pipeline.InputError, match="several tasks"):
        pipeline.load_agent(folder)
    assert pipeline.load_agent(folder, task=tasks[1].name).folder == folder / tasks[1].best.agent


def test_an_output_dir_that_is_a_file_is_refused(runner, workdir):
    write(workdir / "notes", "mine")
    assert "is not a folder" in runner("output_dir=notes/sweeps", expect=2).err


def test_a_folder_of_other_files_is_never_written_into(runner, workdir):
    write(workdir / "outputs/mine/notes.txt", "mine")
    assert "in use" in runner("name=mine", expect=2).err
    assert [path.name for path in (workdir / "outputs/mine").iterdir()] == ["notes.txt"]


def test_hydras_own_settings_reach_the_jobs(runner, workdir):
    source = """
import os
from tests.support.envs import Steady
def make():
    return Steady(reward=float(os.getenv("PAY", 0)))
"""
    write(workdir / "paid.py", source)
    folder = runner.sweep("env.id=paid.py:make", "hydra/launcher=basic", "+hydra.job.env_set.PAY=3")
    assert jobs_of(folder)[0].result.test_mean == 15


def test_the_python_call_returns_the_sweep_and_can_be_silent(runner, capsys):
    sweep = pipeline.run(iter([*TINY, "seed=3,4"]), quiet=True)

    assert capsys.readouterr() == ("", "")
    assert [job.spec.seed for job in sweep.jobs] == [3, 4]
    assert sweep.selection == Selection.read(sweep.folder)
    job = sweep.jobs[0]
    assert pipeline.load_agent(job.folder).manifest.step == job.result.best_step
    for file in sweep.folder.rglob("*.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)
