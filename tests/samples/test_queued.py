"""Jobs that release 091b1f8 left in Slurm's queue. A node unpickles each with whatever release is installed by then."""

import dataclasses
import pickle
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.launch import supervision
from pipeline.processes import Child
from pipeline.records import Job
from pipeline.storage import locks
from tests.samples import make
from tests.samples.release import copy_of
from tests.support.sweeps import wait_until


def queued_task(sweep):
    task = pickle.loads(min(sweep.glob(".submitit/*/*/*_submitted.pkl")).read_bytes()).function.task_function
    assert all(hasattr(task, field.name) for field in dataclasses.fields(task))
    return task


def moved(path):
    """The sample's paths lead to where it was made."""
    parts = Path(path).parts
    return Path(*parts[parts.index("outputs") :]).resolve()


def start_on_node(child, task, address):
    """The node borrows the tests' fork server, since one of its own would take seconds to start."""

    def work(folder):
        supervision.ForkServer = lambda: nullcontext(SimpleNamespace(address=address))
        task.work(Job(folder))

    child.ask(work, moved(task.folders[0]))


@pytest.fixture
def node(workdir, warm_server):
    with Child(warm_server.address, lambda work, folder: work(folder)) as child:
        yield child


def test_a_queued_job_trains_the_same_weights(node, warm_server):
    golden = copy_of("outputs/queued")["queued"]
    start_on_node(node, task := queued_task(Path("outputs/queued")), warm_server.address)
    node.answer()

    job = Job(moved(task.folders[0]))
    assert job.result.status == "finished"
    assert job.result.test_mean == pytest.approx(golden["scores"][job.name], abs=1e-4)
    np.testing.assert_allclose(make.final_weights(job.folder), golden["weights"][job.name], atol=1e-4)


def test_a_queued_selection_answers_a_request_with_the_same_scores(node, warm_server):
    golden = copy_of("outputs/selecting", "outputs/finished")["selecting"]
    task = queued_task(Path("outputs/selecting"))
    first, *others = sorted(moved(task.folders[0]).glob("*.request"))
    for file in others:
        file.unlink()
    request = pickle.loads(first.read_bytes())
    assert request.task.replace().key == golden["task_key"]  # the copy works its key out anew
    vars(request.candidate)["folder"] = moved(request.candidate.folder)
    first.write_bytes(pickle.dumps(request))

    with locks.claim(first.parent):  # as the driver does while it waits
        start_on_node(node, task, warm_server.address)
        wait_until(lambda: first.with_suffix(".answer").exists() or node.ready(0))
    node.answer()
    episodes = pickle.loads(first.with_suffix(".answer").read_bytes())
    assert [episode.score for episode in episodes] == pytest.approx(golden["scores"], abs=1e-4)
