import numpy as np

import pipeline
from tests.support.sweeps import mlflow_client, only_task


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
        assert ("did not beat" in out) == (newcomer != champion)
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
