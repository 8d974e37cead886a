"""What earlier releases stored must open whole. An archive here is never made again; a new format adds one.

Each `format-*.tar.xz` is an `outputs` folder. Its sweep has a finished job and a failed one with resume state, on a
normalised Pendulum with stacked frames and a wrapper of the user's own. Its MLflow store has a champion.
That of version 2 also has scenarios and a baseline.

Each `search-*.tar.xz` has a finished search, on an env of the user's own with two agents and two policies.
Each `auto-*.tar.xz` has a finished run of `algo=auto`.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.support.sweeps import jobs_of, mlflow_runs, only_task


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_sweep_loads_reports_resumes_and_reruns(runner, workdir, archive):
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    folder, expected = workdir / "outputs/sample", json.loads(Path("outputs/actions.json").read_text())
    for source in (folder, f"models:/{only_task(folder).model}@champion"):
        agent = pipeline.load_agent(source)
        actions = [agent.act(np.full(3, step / 5)) for step in range(5)]
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        assert type(agent.make_env()).__name__ == "Brittle"
    runner("report", folder)

    runner("resume", folder)
    assert [job.result.status for job in jobs_of(folder)] == ["finished"] * 2
    assert "Resuming from step" in jobs_of(folder)[1].log_file.read_text()
    assert [run.info.status for run in mlflow_runs(folder.parent)] == ["FINISHED"] * 3
    runner("rerun", jobs_of(folder)[0].config_file, "name=again")
    assert jobs_of(runner.folder("again"))[0].name == jobs_of(folder)[0].name


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("search-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_search_with_several_agents_loads_and_resumes(runner, workdir, archive):
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    folder = workdir / "outputs/search"
    agent, before = pipeline.load_agent(folder), only_task(folder).verdict
    actions = {0: 1, 1: 1} if archive.name == "search-3.tar.xz" else {0: 3, 1: 0}
    assert agent.act({0: 1, 1: 1}) == actions and agent.make_env().possible_agents == [0, 1]
    assert "3 trials of outputs/search had ended already" in runner("resume", folder).out
    assert only_task(folder).verdict == before and len(mlflow_runs(folder.parent)) == 1 + 3 + 4


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("auto-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_run_of_algo_auto_keeps_its_winner_and_takes_a_larger_budget(runner, workdir, archive):
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    before = only_task(folder := workdir / "outputs/auto")
    runner("resume", folder)
    assert only_task(folder).best == before.best
    runner("resume", folder, "auto.steps=2000")
    assert max(each.step for each in only_task(folder).candidates) > max(each.step for each in before.candidates) + 500
