import logging

import pytest

from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.subprocess_count import best_count, processes_for, step_seconds
from pipeline.seeds import GlobalState
from pipeline.spec import EnvSpec


@pytest.mark.parametrize(
    ("step", "n_envs", "most", "total", "expected"),
    [
        (6e-6, 8, 8, 10**6, 0),  # CartPole
        (1e-3, 8, 2, 10**6, 2),
        (1e-3, 8, 2, 1000, 0),  # over before the workers have started
        (1e-3, 8, 7, 10**6, 4),  # seven would wait for the one with two envs
        (0.1, 48, 48, 10**6, 48),
    ],
)
def test_subprocesses_are_used_where_they_pay(step, n_envs, most, total, expected):
    assert best_count(step, n_envs, most, total)[0] == expected


@pytest.mark.parametrize(("cores", "expected", "reason"), [(1, 0, "one core"), (2, 2, "an env step takes")])
def test_the_choice_keeps_within_the_jobs_cores_and_is_logged(caplog, cores, expected, reason):
    spec = EnvSpec(id="tests.support.own_envs:Slow", kwargs={"seconds": 0.02}, n_envs=4)
    with caplog.at_level(logging.INFO):
        assert processes_for(EnvFactory(spec), cores, 10**6) == expected
    assert reason in caplog.text


def test_the_timing_leaves_out_the_watch_on_the_global_generators(monkeypatch):
    captures, capture = [], GlobalState.capture
    monkeypatch.setattr(GlobalState, "capture", lambda: captures.append(1) or capture())
    assert step_seconds(EnvFactory(EnvSpec(id="tests.support.envs:Steady"))) > 0
    assert len(captures) < 5  # around the whole, and none around its hundred steps
