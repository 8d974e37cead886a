"""The resume states that release 091b1f8 left, against the weights that that release gave.

The last bits of a weight depend on the kind of CPU, so weights are compared to four decimals.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline.engines.choice import ENGINES
from pipeline.launch.supervision import supervise
from pipeline.processes import preload
from pipeline.records import Selection, SweepRecord
from tests.samples import make
from tests.samples.release import copy_of
from tests.support.sweeps import jobs_of

EXTENDED_IN_CI = ("selfplay",)


def assert_weights(job, expected):
    assert job.result.status == "finished", job.result.error
    tolerance = 2e-3 if job.spec.algo.name == "crossq" else 1e-4  # its weights differ by 1e-4 between kinds of CPU
    np.testing.assert_allclose(make.final_weights(job.folder), expected, atol=tolerance, err_msg=job.name)


def assert_continued(job, expected):
    """A job that cannot read its state trains on without it, and could reach the same weights from step 0."""
    assert_weights(job, expected)
    assert "Resuming from step" in job.log_file.read_text()
    warnings = {warning for warning in job.result.warnings if "resumed" in warning}
    assert all("library versions" in warning for warning in warnings), warnings


@pytest.mark.parametrize("name", make.STATES)
def test_an_interrupted_job_continues_to_the_same_weights(workdir, warm_server, name):
    golden = copy_of(f"interrupted/{name}")["states"][name]
    jobs = jobs_of(workdir / "interrupted" / name)
    assert [job.spec.name for job in jobs] == sorted(golden)
    for job in jobs:
        preload(warm_server.address, ENGINES[job.spec.train.engine].module(job.spec.algo.name))  # as the driver does
        job.reopen()
        supervise(job, warm_server.address, cores=1)
        assert_continued(job, golden[job.name]["resumed"])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in EXTENDED_IN_CI else pytest.mark.long) for name in make.STATES]
)
def test_a_finished_job_is_extended_to_the_same_weights(runner, name):
    for job, golden in copy_of(f"finished/{name}")["states"][name].items():
        runner("extend", f"finished/{name}/jobs/{job}", make.LONGER, "n_jobs=1", "output_dir=outputs", f"name={job}")
        (longer,) = jobs_of(runner.folder(job))
        assert longer.name == golden["extended_name"]
        assert_continued(longer, golden["extended"])


@pytest.mark.long
@pytest.mark.parametrize("name", make.STATES)
def test_an_interrupted_sweep_resumes_to_the_same_winner(runner, name):
    golden = copy_of(f"interrupted/{name}", f"finished/{name}")["states"][name]
    runner("resume", folder := Path("interrupted", name))
    for job in jobs_of(folder):
        assert_continued(job, golden[job.name]["resumed"])
    for found, released in zip(Selection.read(folder).tasks, Selection.read(Path("finished", name)).tasks, strict=True):
        assert (found.model, found.best.job) == (released.model, released.best.job)
        assert found.best.test_mean == pytest.approx(released.best.test_mean, abs=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("name", make.STATES)
def test_the_same_command_trains_the_same_jobs_to_the_same_weights(runner, name):
    golden = copy_of(f"finished/{name}", *make.KEPT)["states"][name]
    shutil.copy(next(Path("finished", name).glob("jobs/*/code/*/sample_envs.py")), ".")
    runner(*SweepRecord.read(Path("finished", name)).command)
    jobs = jobs_of(Path("interrupted", name))
    assert [job.name for job in jobs] == sorted(golden)
    for job in jobs:
        assert_weights(job, golden[job.name]["resumed"])


def test_each_job_keeps_its_name_its_task_key_and_its_model_name(workdir):
    copy_of("finished")
    for folder in Path("finished").iterdir():
        tasks = json.loads((folder / "selection.json").read_text())["tasks"]
        models = {job: task["model"] for task in tasks for config in task["configs"] for job in config["jobs"]}
        for job in jobs_of(folder):
            key = json.loads((job.folder / "scores.json").read_text())["task"]
            assert (job.spec.name, job.spec.task.key) == (job.name, key)
            if folder.name != "selfplay":  # a tournament names the model of a game
                assert job.spec.task.model_name == models[job.name]
