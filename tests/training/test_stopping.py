"""Ending early, and the curriculum."""

import pytest

from pipeline.checks.model import check_config
from pipeline.training.job import run_job
from pipeline.training.stopping import stopped_by
from tests.support.jobs import ENVS, finished_job, new_job, tiny_spec

STEADY = {"id": f"{ENVS}:Steady", "kwargs": {"length": 4}}
LONG = {"total_timesteps": 320}


@pytest.mark.parametrize(
    ("train", "direction", "curve", "expected"),
    [
        ({"stop_at": 5}, "max", [1, 5], "stop_at"),
        ({"stop_at": 5}, "min", [9, 6], None),
        ({"stop_at": 0}, "min", [9, -1], "stop_at"),
        ({"patience": 2}, "max", [1, 3, 3], None),
        ({"patience": 2}, "max", [1, 3, 3, 2], "patience"),
        ({"patience": 2}, "min", [3, 4, 2, 5], None),
    ],
)
def test_the_rules(train, direction, curve, expected):
    spec = tiny_spec(train=train, eval={"direction": direction})
    assert stopped_by(spec, [(0, spec.eval.sign * score) for score in curve]) == expected


def test_a_score_that_breaks_a_limit_ends_no_training():
    assert stopped_by(tiny_spec(train={"stop_at": 5}), [(0, 1), (-2, 9)]) is None


@pytest.mark.parametrize("engine", ["fused", "sb3"])
def test_a_job_that_stops_early_has_finished_and_counts_its_patience_across_a_resume(tmp_path, engine):
    job = new_job(tmp_path, tiny_spec(env=STEADY, train=LONG | {"patience": 2, "engine": engine}))
    for step in (64, None):
        job.pause_at(step)
        run_job(job)
    result = job.result
    assert (result.status, result.timesteps, result.stopped_by, result.warnings) == ("finished", 96, "patience", ())


def test_validation_is_part_of_the_identity_only_if_it_can_end_training():
    def names(**train):
        return len({tiny_spec(train=train, eval=own).name for own in ({}, {"seed": 1}, {"test_episodes": 9})})

    assert (names(), names(stop_at=1)) == (1, 2)


@pytest.mark.parametrize(("engine", "vec"), [("fused", "dummy"), ("sb3", "dummy"), ("fused", "subproc")])
def test_a_curriculum_reaches_the_training_envs_alone_at_its_steps_and_across_a_resume(tmp_path, engine, vec):
    env = STEADY | {"n_envs": 2, "vec": vec, "curriculum": {"reward": [[0, 2], [40, 3], [80, 5]]}}
    spec = tiny_spec(env=env, algo={"stats_window_size": 100}, train={"total_timesteps": 96, "engine": engine})
    job = new_job(tmp_path, spec)
    for step in (32, None):
        job.pause_at(step)
        run_job(job)
    last = [line for line in job.metrics()[0] if "rollout/ep_rew_mean" in line][-1]
    assert last["rollout/ep_rew_mean"] == pytest.approx((40 * 2 + 40 * 3 + 16 * 5) / 24) and job.result.test_mean == 4


def test_a_curriculum_for_an_unknown_attribute_is_refused():
    (problem,) = check_config(tiny_spec(env=STEADY | {"curriculum": {"rewrd": [[0, 2]]}})).problems
    assert "has no such attribute. Did you mean reward?" in problem


def test_the_metric_may_be_the_length(tmp_path):
    spec = tiny_spec(env=STEADY | {"kwargs": {"length": 4, "reward": 3}}, eval={"metric": "length"})
    assert finished_job(tmp_path, spec).result.test_mean == 4
