"""The sample that `make.py` made with release 9f9f46e, against the values that that release gave.

The last bits of a weight depend on the kind of CPU, so numbers are compared to four decimals.
"""

import dataclasses
import inspect
import json
import pickle
import pkgutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.launch.supervision import supervise_on_node
from pipeline.records import SweepRecord
from pipeline.storage import renamed
from tests.samples import make
from tests.support.sweeps import jobs_of, mlflow_client, mlflow_runs, only_task


@pytest.fixture
def golden(workdir):
    with tarfile.open(Path(__file__).with_name("9f9f46e.tar.xz")) as files:
        files.extractall(filter="data")
    return json.loads(Path("golden.json").read_text())


def assert_as_released(folder, expected):
    found = make.outcome(folder)
    assert found["winners"] == expected["winners"]
    assert found["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    assert found["weights"].keys() == expected["weights"].keys()
    for job, weights in expected["weights"].items():
        np.testing.assert_allclose(found["weights"][job], weights, atol=1e-4, err_msg=job)


@pytest.mark.parametrize("name", make.FINISHED)
def test_a_winner_acts_as_it_did_from_its_folder_and_from_the_registry(golden, runner, name):
    folder = runner.folder(name)
    for source in (folder, f"models:/{only_task(folder).model}@champion"):
        np.testing.assert_allclose(make.actions_of(pipeline.load_agent(source)), golden[name]["actions"], atol=1e-4)


def test_mlflow_loads_a_registered_model(golden, runner):
    from mlflow.pyfunc import load_model

    (folder,) = Path("outputs/artifacts").glob("*/artifacts/models/Walk")
    observations = [[step / 5 - 0.4] * 2 for step in range(5)]
    np.testing.assert_allclose(load_model(str(folder)).predict(observations), golden["finished"]["actions"], atol=1e-4)


@pytest.mark.parametrize("name", make.FINISHED)
def test_playing_a_finished_sweep_again_gives_its_scores(golden, runner, name):
    runner("evaluate", f"outputs/{name}", "name=again")
    task = only_task(runner.folder("again"))
    scores = {job: score for config in task.configs for job, score in zip(config.jobs, config.scores, strict=True)}
    assert scores == pytest.approx(golden[name]["scores"], abs=1e-4)


@pytest.mark.parametrize("name", ["interrupted", "search"])
def test_an_interrupted_sweep_resumes_to_the_same_weights_in_the_same_runs(golden, runner, name):
    folder = runner.folder(name)
    before = {run.info.run_id for run in mlflow_runs(folder.parent)}
    stopped = [state.parent for state in folder.glob("*/*/.resume")]
    runner("resume", folder)

    assert_as_released(folder, golden[name])
    warnings = {warning for job in jobs_of(folder) for warning in job.result.warnings if "resumed" in warning}
    assert warnings <= {"it was not resumed exactly: library versions have changed."}
    runs = [run for run in mlflow_runs(folder.parent) if run.data.tags["pipeline.folder"] == str(folder)]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert len(runs) == 1 + len(list(folder.glob("*/*/config.yaml")))
    assert {job.name for job in stopped} <= {r.data.tags.get("pipeline.job") for r in runs if r.info.run_id in before}


def test_new_seeds_join_the_configs_of_a_finished_sweep(golden, runner):
    folder = runner.folder("finished")
    Path("sample_envs.py").write_bytes(next(folder.glob("jobs/*/code/*/sample_envs.py")).read_bytes())
    runner(*make.TINY, *make.FINISHED["finished"], "seed=1", "name=finished")

    task = only_task(folder)
    assert [config.seeds for config in task.configs] == [(0, 1), (0, 1)]
    assert {c.jobs[0]: c.scores[0] for c in task.configs} == pytest.approx(golden["finished"]["scores"])
    assert mlflow_client(folder.parent).get_model_version(task.model, "1").tags["config"] in ("a2c", "ppo")


def test_new_seeds_keep_the_engine_that_auto_took_then(golden, runner):
    folder, words = runner.folder("interrupted"), next(w for w in make.INTERRUPTED["interrupted"] if "algo=dqn" in w)
    Path("sample_envs.py").write_bytes(next(folder.glob("jobs/dqn*/code/*/sample_envs.py")).read_bytes())
    record = SweepRecord.read(folder)  # as if it had had this command alone
    dqn = {name: own for name, own in record.jobs.items() if name.startswith("dqn")}
    record.replace(jobs=dqn, command=(*make.TINY, *words), earlier_commands=()).write(folder)
    outcome = runner(*make.TINY, *words, "seed=0,1", "name=interrupted")

    assert "stay on the sb3 engine" in outcome.out + outcome.err
    assert [config.seeds for config in only_task(folder).configs] == [(0, 1)]
    assert [job.result.engine for job in jobs_of(folder) if job.name.startswith("dqn")] == ["sb3", "sb3"]


def test_a_rerun_trains_the_same_weights(golden, runner):
    runner("rerun", "outputs/finished", "name=again")
    assert_as_released(runner.folder("again"), golden["finished"])


def test_a_job_that_is_waiting_in_a_queue_finds_its_functions(golden):
    """submitit unpickles it on the node, with whatever release is installed by then."""
    (file,) = Path("outputs/queued").glob(".submitit/*/*/*_submitted.pkl")
    task = pickle.loads(file.read_bytes()).function.task_function
    assert Path(task.folders[0]).parent.name == "jobs" and task.work.func is supervise_on_node
    assert all(hasattr(task, field.name) for field in dataclasses.fields(task))
    inspect.signature(supervise_on_node).bind("job", **task.work.keywords)


@pytest.mark.parametrize("path", renamed.CLASSES)
def test_each_earlier_name_leads_to_something(path):
    assert callable(pkgutil.resolve_name(":".join(renamed.current_name(*path.split(":")))))


def test_a_finished_sweep_is_listed_extended_and_cleaned(golden, runner):
    (listed,) = (each for each in json.loads(runner("list", "--json").out) if each["name"] == "finished")
    assert listed["state"] == "finished" and len(pipeline.load_sweep(listed["folder"]).results()) == listed["jobs"]
    assert "from its weights alone" in runner("extend", listed["folder"], "train.total_timesteps=144", "name=on").out
    assert [job.result.timesteps for job in jobs_of(runner.folder("on"))] == [144]
    runner("clean", listed["folder"], "--keep", "best", "--yes")
    np.testing.assert_allclose(
        make.actions_of(pipeline.load_agent(listed["folder"])), golden["finished"]["actions"], atol=1e-4
    )
