import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.support.sweeps import jobs_of, mlflow_client, only_task


def test_the_champion_moves_only_for_a_better_agent(runner, monkeypatch):
    sweep = runner.sweep(
        "env=pendulum", "env.max_episode_steps=10", "env.normalize=true", "seed=0,1", "eval.episodes=4"
    )
    task = only_task(sweep)
    best, middling, worst = (sweep / task.candidates[index].source for index in (0, 1, -1))
    other = ("tracking.uri=sqlite:///other/mlflow.db",)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other/mlflow.db")

    for newcomer, champion in ((middling, middling), (worst, middling), (best, best), (middling, best)):
        out = runner("evaluate", newcomer, *other).out
        assert ("The champion is still" in out) == (newcomer != champion)
        assert pipeline.load_agent(f"models:/{task.model}@champion").manifest == pipeline.load_agent(champion).manifest
    assert len(mlflow_client(sweep.parents[1] / "other").search_model_versions()) == 3


def test_mlflow_loads_the_champion_as_a_model_that_takes_raw_observations(runner, monkeypatch):
    import mlflow
    import pandas

    sweep = runner.sweep("env=pendulum", "env.max_episode_steps=10", "env.normalize=true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{sweep.parent}/mlflow.db")
    model = mlflow.pyfunc.load_model(f"models:/{only_task(sweep).model}@champion")

    observations = np.random.default_rng(0).normal(size=(1000, 3))
    agent = pipeline.load_agent(sweep)
    expected = [agent.act(observation) for observation in observations]
    for batch in (observations, observations.astype(np.float32), pandas.DataFrame(observations), observations.tolist()):
        np.testing.assert_allclose(model.predict(batch), expected, atol=1e-5)


def test_a_version_never_changes_and_can_be_promoted_rolled_back_and_deleted(runner):
    words = ("env=pendulum", "env.max_episode_steps=10")
    folder = runner.sweep(*words)
    client, name, first = mlflow_client(folder.parent), only_task(folder).model, pipeline.load_agent(folder).manifest
    files = Path(client.get_model_version(name, "1").source.removeprefix("file://"))
    contents = {file: file.read_bytes() for file in files.rglob("*") if file.is_file()}
    client.copy_model_version(f"models:/{name}/1", "production")
    assert "@champion (version 1)" in runner("resume", folder).out

    shutil.rmtree(jobs_of(folder)[0].folder)
    runner.sweep(*words, "seed=1")
    assert {file: file.read_bytes() for file in files.rglob("*") if file.is_file()} == contents
    loaded = [pipeline.load_agent(f"models:/{each}").manifest for each in (f"{name}/1", "production/1", f"{name}/2")]
    assert loaded == [first, first, pipeline.load_agent(folder).manifest] and loaded[2] != first

    client.set_model_version_tag(name, "1", "validation_mean", "-1e9")
    client.set_registered_model_alias(name, "champion", "1")
    assert "the alias stays" in runner("resume", folder).out
    client.delete_model_version(name, "2")
    assert "has since been deleted" in runner("resume", folder).out
    assert len(client.search_model_versions(f"name = '{name}'")) == 1

    client.create_model_version(name, files.as_uri(), client.get_model_version(name, "1").run_id, {"agent_sha256": "0"})
    with pytest.raises(pipeline.InputError, match="were overwritten"):
        pipeline.load_agent(f"models:/{name}/1")
    assert "@champion (version 4)" in runner("evaluate", files / "data/agent").out
