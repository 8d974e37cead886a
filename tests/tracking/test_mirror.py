import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.tracking import values
from tests.support.sweeps import artifacts_of, jobs_of, mlflow_client, mlflow_runs, only_task


def test_each_job_is_a_child_run_with_its_params_curves_and_files(runner):
    folder = runner.sweep("algo=a2c,ppo")

    client = mlflow_client(folder.parent)
    runs = {run.info.run_name: run for run in mlflow_runs(folder.parent)}
    assert {name: run.info.status for name, run in runs.items()} == dict.fromkeys(
        ["sweep", "a2c seed=0", "ppo seed=0"], "FINISHED"
    )
    for job in jobs_of(folder):
        run = runs[f"{job.spec.algo.name} seed=0"]
        assert run.data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id
        assert run.data.params["algo.policy_kwargs.net_arch"] == "[8]"
        assert run.data.metrics["test_mean"] == job.result.test_mean
        for key in ("validation/mean", "rollout/ep_rew_mean"):
            logged = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key))
            assert logged == [(line["step"], line[key]) for line in job.metrics()[0] if key in line] != []
        files = {str(path.relative_to(job.folder)) for path in job.folder.rglob("[!.]*") if path.is_file()}
        assert set(artifacts_of(client, run)) == files
        assert ("winner" in run.data.tags) == (job.name == only_task(folder).best.job)
    assert {"selection.json", "best/CartPole-v1/manifest.json"} <= set(artifacts_of(client, runs["sweep"]))


def test_a_deleted_experiment_is_named_before_the_launch(runner, workdir):
    folder = runner.sweep("tracking.experiment=trial")
    client = mlflow_client(folder.parent)
    client.delete_experiment(client.get_experiment_by_name("trial").experiment_id)

    assert "trial was deleted" in runner("tracking.experiment=trial", "name=next", expect=2).err
    assert not (workdir / "outputs/next").exists()


def test_a_server_that_is_down_is_reported_before_the_launch(runner, workdir):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        uri = f"http://me:secret@127.0.0.1:{ours.getsockname()[1]}"
        err = runner(f"tracking.uri={uri}", expect=2).err
    assert "tracking.uri" in err and "refused" in err and "secret" not in err
    assert not list(workdir.iterdir())


def test_the_environment_can_name_the_store(runner, workdir, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///shared store/mlflow.db")
    runner.sweep()
    assert len(mlflow_runs(workdir / "shared store")) == 2
    assert not (workdir / "outputs/mlflow.db").exists()


def test_a_plain_folder_is_no_store(runner):
    assert "sqlite:///" in runner("tracking.uri=./mlruns", expect=2).err
    assert "sqlite:///" in runner("check", "tracking.uri=./mlruns", expect=2).err


@pytest.mark.parametrize(("setting", "expected"), [({}, "true"), ({"MLFLOW_DISABLE_TELEMETRY": "no"}, "no")])
def test_telemetry_is_off_unless_the_user_says_otherwise(setting, expected):
    clean = {key: value for key, value in os.environ.items() if not key.startswith("MLFLOW_")}
    program = "import os, pipeline.tracking; print(os.environ['MLFLOW_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", program], env=clean | setting).strip().decode() == expected


@given(st.text(min_size=1) | st.text("./a", min_size=1))
def test_mlflow_accepts_any_key_once_it_is_fitted(name):
    from mlflow.utils.validation import _validate_metric_name, _validate_param_name

    fitted = values.key(name)
    _validate_param_name(fitted)
    _validate_metric_name(fitted)
    assert fitted != values.key(name + "=")


def test_outputs_can_be_deleted_between_two_sweeps_of_one_process(runner):
    shutil.rmtree(runner.sweep().parent)
    with closing(sqlite3.connect(runner.sweep().parent / "mlflow.db")) as database:
        assert database.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)] * 2
