import pytest

from pipeline.checks.probe import MOST_STEPS, probe_env
from pipeline.errors import PipelineError
from tests.support.jobs import ENVS, tiny_spec
from tests.support.own_envs import Slow
from tests.support.sweeps import FAULTY, only_task

OWN = "tests.support.own_envs"


def probed(env_id, **kwargs):
    return probe_env(tiny_spec(env={"id": env_id, "kwargs": kwargs}))


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", f"{ENVS}:GlobalDraws", f"{OWN}:OldStyle", f"{OWN}:Strict"],
)
def test_a_sound_env_draws_no_comment(env_id):
    found = probed(env_id)
    assert (list(found.problems), list(found.warnings)) == ([], [])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", "observation at step 2 does not fit observation_space"),
        ("discrete", "from reset() is [4.0], which is not in observation_space"),
        ("key", "it lacks 'speed'"),
    ],
)
def test_an_observation_that_no_network_could_read_is_a_problem(fault, message):
    (problem,) = probed(f"{OWN}:Misfit", fault=fault).problems
    assert message in problem


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("bounds", "outside observation_space's bounds of -1 to 1"),
        ("integer", "holds fractions"),
        ("unseeded", "ignores its seed"),
        ("fixed_seed", "different seeds gave identical episodes"),
        ("cursor", "keeps state across reset()"),
        ("endless", "no episode ended in 800 random steps"),
    ],
)
def test_what_training_can_survive_is_a_warning(fault, message, monkeypatch):
    monkeypatch.setattr("pipeline.checks.probe._SECONDS", 600)  # or a busy machine would take fewer steps
    found = probed(f"{OWN}:Misfit", fault=fault)
    (warning,) = found.warnings
    assert message in warning and not found.problems


@pytest.mark.parametrize(
    ("env_id", "fault", "message"),
    [
        (f"{ENVS}:Faulty", "raise", r"at step 4, ValueError: the gearbox jammed \(.*envs.py, line"),
        (f"{ENVS}:Faulty", "nan_observation", "at step 4, it returned NaN in its observation"),
        (f"{ENVS}:Faulty", "nan_reward", "at step 4, it returned NaN as its reward"),
        (f"{OWN}:Misfit", "short", "must return observation, reward, terminated, truncated, info"),
        (f"{OWN}:Misfit", "no_reward", "the reward None. It must be one number"),
    ],
)
def test_a_breakdown_is_reported_with_its_step(env_id, fault, message):
    with pytest.raises(PipelineError, match=message):
        probed(env_id, fault=fault)


@pytest.mark.parametrize(("seconds", "most"), [(0, 3 * MOST_STEPS), (0.1, 30)])
def test_a_slow_env_takes_fewer_steps(monkeypatch, seconds, most):
    monkeypatch.setattr(Slow, "steps_taken", 0)
    probed(f"{OWN}:Slow", seconds=seconds)
    assert 0 < Slow.steps_taken <= most


def test_a_breakdown_stops_the_launch_only_if_no_env_works(runner):
    assert "SIGSEGV" in runner("check", FAULTY, "env.kwargs.fault=segfault", expect=2).err
    assert "Warning" in runner("check", "-m", FAULTY, "env.kwargs.fault=segfault,null").out


def test_warnings_do_not_block_a_run_and_capped_episodes_are_counted(runner):
    folder = runner.sweep(f"env.id={OWN}:Misfit", "env.kwargs.fault=endless", "eval.max_episode_steps=20")
    assert "no episode ended" in runner.last.out
    assert "11 of 11 episodes had not ended" in (folder / "report.html").read_text()


def test_state_that_survives_a_reset_never_reaches_a_score(runner):
    folder = runner.sweep(f"env.id={OWN}:Misfit", "env.kwargs.fault=cursor")
    assert {candidate.validation_mean for candidate in only_task(folder).candidates} == {1 + 2 + 3 + 4 + 5}
