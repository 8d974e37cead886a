import json

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from pipeline.records import Job
from pipeline.tracking.event_files import EventFiles
from tests.support.jobs import tiny_spec


def steps_in(board, sweep):
    """By run, as a TensorBoard has them after it has looked again."""
    board.AddRunsFromDirectory(str(sweep / "tensorboard")).Reload()
    return {run.partition("-")[0]: [point.step for point in board.Scalars(run, "loss")] for run in board.Runs()}


def command(sweep, steps, label="ppo", seed=0):
    (job := Job(sweep / "jobs" / str(seed))).write_config(tiny_spec(seed=seed))
    job.metrics_file.write_text("".join(json.dumps({"step": each, "time": 1, "loss": 0.5}) + "\n" for each in steps))
    with EventFiles(sweep, True, pytest.fail) as events:
        events.follow({job: label})


def test_a_running_tensorboard_gets_each_new_point_once(tmp_path):
    command(tmp_path, [1, 2])
    (file,) = tmp_path.glob("tensorboard/*/*/*")
    file = file.rename(file.with_name("events.out.tfevents.pipeline"))  # as release 091b1f8 named it
    assert steps_in(board := EventMultiplexer(), tmp_path) == {"ppo": [1, 2]}
    with file.open("rb") as held:  # TensorBoard's faster reader keeps the file open
        held.read()
        command(tmp_path, [1, 2, 3])
        assert held.read()
    assert steps_in(board, tmp_path) == steps_in(EventMultiplexer(), tmp_path) == {"ppo": [1, 2, 3]}


def test_files_that_no_longer_match_the_jobs_are_replaced(tmp_path):
    command(tmp_path, [1, 2, 3])
    (before,) = tmp_path.glob("tensorboard/*/*/*")
    command(tmp_path, [1, 3, 4])
    (after,) = tmp_path.glob("tensorboard/*/*/*")
    assert after.name > before.name and steps_in(EventMultiplexer(), tmp_path) == {"ppo": [1, 3, 4]}
    for label, seed in (("renamed", 0), ("other", 1)):
        command(tmp_path, [1], label, seed)
        assert steps_in(EventMultiplexer(), tmp_path) == {label: [1]}
