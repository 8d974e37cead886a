import pytest

from pipeline.checks.probe import probe_env
from pipeline.checks.result import Probe
from pipeline.checks.survey import survey
from pipeline.envs.make import EnvFactory
from pipeline.errors import PipelineError
from pipeline.spec import EnvSpec, EvalSpec
from tests.support.jobs import ENVS
from tests.support.own_envs import Slow
from tests.support.simulators import SIMULATORS
from tests.support.sweeps import FAULTY

OWN = "tests.support.own_envs"


@pytest.fixture
def probed(warm_server, workdir):
    def probe(env_id, env=None, **kwargs):
        return probe_env(Probe(EnvSpec(id=env_id, kwargs=kwargs, **env or {}), EvalSpec(), {}, {}), warm_server.address)

    return probe


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", f"{ENVS}:GlobalDraws", f"{OWN}:OldStyle", f"{OWN}:Strict"],
)
def test_a_sound_env_draws_no_comment(probed, env_id):
    found = probed(env_id)
    assert (list(found.problems), list(found.warnings)) == ([], [])
    assert (found.instances, found.order) == ("many", "auto")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", "observation at step 2 does not fit observation_space"),
        ("discrete", "from reset() is [4.0], which is not in observation_space"),
        ("key", "it lacks 'speed'"),
    ],
)
def test_an_observation_that_no_network_could_read_is_a_problem(probed, fault, message):
    (problem,) = probed(f"{OWN}:Misfit", fault=fault).problems
    assert message in problem


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("bounds", "outside observation_space's bounds of -1 to 1"),
        ("integer", "holds fractions"),
        ("unseeded", "ignores its seed"),
        ("fixed_seed", "different seeds gave identical episodes"),
    ],
)
def test_what_training_can_survive_is_a_warning(probed, fault, message):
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
def test_a_breakdown_is_reported_with_its_step(probed, env_id, fault, message):
    with pytest.raises(PipelineError, match=message):
        probed(env_id, fault=fault)


def test_an_env_that_differs_only_after_a_reset_without_a_seed_does_not_ignore_its_seed(probed):
    found = probed(f"{OWN}:Reseeds")
    (warning,) = found.warnings
    assert "a reset() without a seed starts a new random stream" in warning and "ignores" not in warning
    assert (found.instances, found.order) == ("many", "auto")


def test_a_slow_env_takes_few_steps_and_is_not_called_endless(monkeypatch):
    monkeypatch.setattr(Slow, "steps_taken", 0)
    monkeypatch.setattr("pipeline.checks.survey._SECONDS", 0.1)
    monkeypatch.setattr("pipeline.checks.survey._SECONDS_TO_AN_ENDING", 0.2)
    found = survey(EnvFactory(EnvSpec(id=f"{OWN}:Slow", kwargs={"seconds": 0.05}))(1), EvalSpec())
    assert 0 < Slow.steps_taken <= 30 and not found.warnings


@pytest.mark.parametrize(
    ("name", "instances", "order", "reason"),
    [
        ("OneEngine", "per_process", "auto", "is disturbed by the first, in the same process"),
        ("StartsOnce", "per_process", "auto", "fails in the same process: building"),
        ("Noisy", "per_process", "auto", "cannot be told"),
        ("Licensed", "one", "auto", "fails even in another process"),
        ("OneServer", "one", "auto", "is disturbed by the first, even in another process"),
        ("Weeks", "many", "sequential", "keeps state across reset()"),
        ("SharedWeeks", "per_process", "sequential", "in the same process"),
    ],
)
def test_it_finds_out_how_an_env_must_be_run(probed, name, instances, order, reason):
    found = probed(f"{SIMULATORS}:{name}")
    assert (found.instances, found.order) == (instances, order) and reason in (found.why_instances or found.why_order)


def test_what_the_user_has_set_is_not_tried(probed, workdir):
    assert probed(f"{SIMULATORS}:Licensed", {"instances": "one"}).why_instances is None
    assert probed(f"{SIMULATORS}:Noisy", {"vec": "dummy"}).instances == "many"


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [("DrawnAtBuild", {}, "draws as it is built"), ("Breaks", {"fault": "raises"}, "close() raised")],
)
def test_building_and_closing_are_tried_too(probed, name, kwargs, message):
    (warning,) = probed(f"{SIMULATORS}:{name}", **kwargs).warnings
    assert message in warning


def test_a_wrapper_that_learns_does_not_make_an_env_sequential(probed):
    assert probed(f"{SIMULATORS}:Gauge", {"wrappers": [f"{SIMULATORS}:Centre", "NormalizeReward"]}).order == "auto"


def test_a_breakdown_stops_the_launch_only_if_no_env_works(runner):
    assert "SIGSEGV" in runner("check", FAULTY, "env.kwargs.fault=segfault", expect=2).err
    assert "Warning" in runner("check", "-m", FAULTY, "env.kwargs.fault=segfault,null").out


def test_warnings_do_not_block_a_run_and_capped_episodes_are_counted(runner):
    folder = runner.sweep(f"env.id={OWN}:Misfit", "env.kwargs.fault=endless", "eval.max_episode_steps=20")
    assert "no episode ended" in runner.last.out
    assert "11 of 11 episodes had not ended" in (folder / "report.html").read_text()
