"""The finished sweeps that release 091b1f8 left, with their MLflow store. They are opened in another folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.samples import make
from tests.samples.release import copy_of
from tests.support.sweeps import jobs_of, mlflow_client, only_task


@pytest.fixture
def golden(workdir):
    return copy_of("outputs")


def assert_ranking(folder, expected):
    scores = {key: pytest.approx(expected[key], abs=1e-4) for key in ("test_mean", "scores")}
    assert make.ranking(folder) == expected | scores


@pytest.mark.parametrize("name", make.SELECTED)
def test_a_winner_acts_as_it_did_from_its_folder_and_from_the_registry(golden, name):
    folder, model = Path("outputs", name), golden[name]["ranking"]["model"]
    assert only_task(folder).model == model
    champion = "cleaned" if name == "finished" else name  # those two sweeps share a model
    for source, sweep in ((folder, name), (f"models:/{model}@champion", champion)):
        np.testing.assert_allclose(make.actions_of(pipeline.load_agent(source)), golden[sweep]["actions"], atol=1e-4)


@pytest.mark.parametrize("name", make.SELECTED)
def test_resuming_a_finished_sweep_keeps_its_winner_its_scores_and_its_champion(golden, runner, name):
    client, ranking = mlflow_client(Path("outputs").resolve()), golden[name]["ranking"]
    before = {model.name: model.aliases for model in client.search_registered_models()}
    runner("resume", runner.folder(name))

    assert_ranking(runner.folder(name), ranking)
    assert {model.name: model.aliases for model in client.search_registered_models()} == before


@pytest.mark.parametrize("name", ["finished", "agents", "game"])
def test_playing_a_finished_sweep_again_gives_its_scores(golden, runner, name):
    runner("evaluate", f"outputs/{name}", "name=again")
    found, expected = make.ranking(runner.folder("again")), golden[name]["ranking"]
    assert (found["model"], found["weights_sha256"]) == (expected["model"], expected["weights_sha256"])
    assert found["scores"] == pytest.approx(expected["scores"], abs=1e-4)


def test_a_new_seed_joins_the_configs_of_a_finished_sweep(golden, runner):
    folder, expected = runner.folder("finished"), golden["finished"]["ranking"]
    shutil.copy(next(folder.glob("jobs/*/code/*/sample_envs.py")), ".")
    words = [word for word in make.TINY if word != "n_jobs=2"]  # workers would take seconds to start
    runner(*words, *make.FINISHED["finished"], "seed=2", "n_jobs=1", "name=finished")

    assert [config.seeds for config in only_task(folder).configs] == [(0, 1, 2), (0, 1, 2)]
    found = make.ranking(folder)
    assert found["model"] == expected["model"]
    assert {job: found["scores"][job] for job in expected["scores"]} == pytest.approx(expected["scores"], abs=1e-4)


def test_the_leading_config_of_a_finished_sweep_is_extended(golden, runner):
    runner("extend", "outputs/finished", make.LONGER, "n_jobs=1", "name=on")
    leader = only_task(runner.folder("finished")).configs[0]
    for job in jobs_of(runner.folder("on")):
        assert job.result.timesteps == 128 and "Resuming from step 96" in job.log_file.read_text()
    assert only_task(runner.folder("on")).configs[0].seeds == leader.seeds


def test_a_cleaned_sweep_is_reported_with_all_its_jobs(golden, runner):
    runner("report", "outputs/cleaned")
    assert len(pipeline.load_sweep("outputs/cleaned").results()) == len(golden["cleaned"]["ranking"]["scores"]) == 4
    assert_ranking(runner.folder("cleaned"), golden["cleaned"]["ranking"])
