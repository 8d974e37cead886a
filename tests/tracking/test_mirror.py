import os
import shutil
import socket
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.tracking import values
from pipeline.tracking.settings import DEFAULTS, mlflow_settings
from tests.support.processes import start_script
from tests.support.sweeps import TINY, artifacts_of, jobs_of, mlflow_client, mlflow_runs, name_of, only_task, wait_until


def test_each_job_is_a_child_run_with_its_params_curves_and_files(runner):
    folder = runner.sweep("algo=a2c,ppo")

    client = mlflow_client(folder.parent)
    runs = {name_of(run): run for run in mlflow_runs(folder.parent)}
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
        uri = f"http://me:secret/p@ss@127.0.0.1:{ours.getsockname()[1]}"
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


@pytest.mark.slow
def test_a_run_has_telemetry_off_from_the_import_on_and_leaves_the_callers_settings_alone(tmp_path, monkeypatch):
    for name in DEFAULTS:
        monkeypatch.delenv(name)
    source = f"""
import logging, os, sys, pipeline
def spy(event, arguments):
    if event == "import" and arguments[0] == "mlflow":
        print(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))
sys.addaudithook(spy)
before = dict(os.environ)
pipeline.run({[*TINY]}, quiet=True)
print(dict(os.environ) == before, logging.getLogger("mlflow").level == logging.INFO)
"""
    assert start_script(tmp_path, source).communicate()[0].split() == ["true", "True", "True"]


def test_a_setting_of_the_users_own_is_kept_and_ours_last_until_the_last_block_ends(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "7")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    with mlflow_settings():
        with mlflow_settings():
            assert os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "7"
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert "MLFLOW_DISABLE_TELEMETRY" not in os.environ and os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "7"


def test_the_environment_can_name_the_registry_and_the_experiment(runner, workdir, monkeypatch):
    client = mlflow_client(runner.sweep(name="first").parent)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.create_experiment("by id", (workdir / "files").as_uri()))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "sqlite:///registry/mlflow.db")
    folder = runner.sweep("seed=1")

    assert len(client.search_runs([os.environ["MLFLOW_EXPERIMENT_ID"]])) == 2
    assert [len(each.search_model_versions()) for each in (client, mlflow_client(workdir / "registry"))] == [1, 1]
    assert pipeline.load_agent(f"models:/{only_task(folder).model}@champion").manifest.job.seed == 1
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "77")
    assert "MLFLOW_EXPERIMENT_ID" in runner("tracking.uri=sqlite:///registry/mlflow.db", expect=2).err


def test_what_the_user_did_in_the_ui_stays_when_seeds_are_added(runner):
    folder = runner.sweep("seed=0,1,2")
    client, runs = mlflow_client(folder.parent), {name_of(run): run.info for run in mlflow_runs(folder.parent)}
    own = {"status_note": "good", "error_analysis": "none", "winner_of": "March", "config": "baseline"}
    for name in ("sweep", "ppo seed=0"):
        client.update_run(runs[name].run_id, name=f"my {name}")
        for key, value in own.items():
            client.set_tag(runs[name].run_id, key, value)
    client.delete_run(runs["ppo seed=1"].run_id)
    client.rename_experiment(runs["sweep"].experiment_id, "renamed")
    runner("resume", folder)
    runner.sweep("algo.gamma=0.5")

    after = {name_of(run): run for run in mlflow_runs(folder.parent)}
    assert after.keys() == {"my sweep", "my ppo seed=0", "ppo gamma=0.99 seed=2", "ppo gamma=0.5 seed=0"}
    assert all(own.items() <= after[name].data.tags.items() for name in ("my sweep", "my ppo seed=0"))
    assert [run.data.tags.get("status") for name, run in after.items() if name != "my sweep"] == ["finished"] * 3
    assert after["my ppo seed=0"].info.end_time == runs["ppo seed=0"].end_time
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", "renamed"}

    client.delete_run(runs["sweep"].run_id)
    out = runner("resume", folder).out
    assert "run is deleted" in out and "Warning" not in out and len(mlflow_runs(folder.parent)) == 3


def test_deleting_the_winners_run_while_the_sweep_runs_does_not_stop_its_registration(runner, workdir, monkeypatch):
    from pipeline.sweep import driver

    def deleting(*arguments):
        finished = lambda: [run for run in mlflow_runs(workdir / "outputs") if run.info.status == "FINISHED"]  # noqa: E731
        mlflow_client(workdir / "outputs").delete_run(wait_until(finished)[0].info.run_id)
        return conclude(*arguments)

    conclude = driver.conclude
    monkeypatch.setattr(driver, "conclude", deleting)
    folder = runner.sweep()
    assert "@champion" in runner.last.out and "Warning" not in runner.last.out
    assert [run.info.status for run in mlflow_runs(folder.parent)] == ["FINISHED"]


def test_runs_that_are_logged_later_have_their_jobs_times_and_the_file_alone_has_them(runner, workdir):
    folder = runner.sweep()
    runner("resume", folder, "tracking.uri=sqlite:///later/mlflow.db")
    with closing(sqlite3.connect(shutil.copy("later/mlflow.db", workdir))) as database:
        times = database.execute("SELECT start_time, end_time FROM runs ORDER BY start_time").fetchall()
    (job,) = jobs_of(folder)
    assert len(times) == 2 and all(start < end for start, end in times)
    assert times[0][0] == round(1000 * job.metrics()[0][0]["time"])


def test_an_upload_that_keeps_failing_costs_only_itself_and_resume_sends_it(runner, monkeypatch):
    from mlflow import MlflowClient

    log_artifact = MlflowClient.log_artifact

    def refusing(self, run_id, path, *place):
        if path.endswith("seed0/checkpoints/64"):
            raise OSError("the file is too large")
        return log_artifact(self, run_id, path, *place)

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifact", refusing)
        folder = runner.sweep("seed=0,1")
    out, client = runner.last.out, mlflow_client(folder.parent)
    assert "seed0/checkpoints/64 cannot be uploaded" in out and "MLflow lacks part" in out and "@champion" in out

    def manifests():
        runs = sorted((run for run in mlflow_runs(folder.parent) if run.data.params), key=lambda r: r.info.run_name)
        assert all(run.info.status == "FINISHED" and "test_mean" in run.data.metrics for run in runs)
        return [sum(path.endswith("manifest.json") for path in artifacts_of(client, run)) for run in runs]

    assert manifests() == [1, 2]
    assert "lacks" not in runner("resume", folder).out
    assert manifests() == [2, 2]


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
