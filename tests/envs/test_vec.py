import os
import signal
from contextlib import closing

import numpy as np
import pytest
from joblib.externals.loky import ProcessPoolExecutor

from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import NaNAction, SeededVecEnv, make_vec
from pipeline.errors import InputError, RunError
from pipeline.seeds import GlobalState, env_seed
from pipeline.spec import EnvSpec
from tests.support.jobs import ENVS
from tests.support.processes import is_running, start_script


def vec_env(env_id, seed=0, **spec):
    return closing(make_vec(EnvFactory(EnvSpec(id=env_id, **spec)), seed))


def trajectory(envs, steps=30):
    seen = [envs.reset().tolist()]
    for step in range(steps):
        observations, rewards, dones, infos = envs.step((np.arange(envs.num_envs) + step // 9) % 2)
        ends = [(i["terminal_observation"].tolist(), i["episode"]["r"]) for i in infos if "episode" in i]
        seen.append((observations.tolist(), rewards.tolist(), dones.tolist(), ends))
    return seen


@pytest.mark.parametrize("env_id", ["CartPole-v1", f"{ENVS}:GlobalDraws"])
def test_no_two_envs_start_alike_within_a_seed_or_across_seeds(env_id):
    starts = set()
    for seed in range(3):
        with vec_env(env_id, seed, n_envs=4) as envs:
            starts |= set(map(tuple, envs.reset()))
    assert len(starts) == 12


def test_reseeding_uses_the_allotted_seeds_and_not_consecutive_ones():
    with vec_env(f"{ENVS}:SeedEcho", n_envs=3) as envs:
        envs.seed(7)
        envs.reset()
        assert envs.get_attr("latest_seed") == [env_seed("train", 7, index) for index in range(3)]


@pytest.mark.parametrize(
    ("env_id", "processes", "vec"), [("CartPole-v1", 3, "subproc"), (f"{ENVS}:GlobalDraws", 2, "auto")]
)
def test_dummy_and_subproc_give_the_same_trajectories(env_id, processes, vec):
    factory = EnvFactory(EnvSpec(id=env_id, n_envs=3, vec=vec))
    with closing(SeededVecEnv(factory, 5)) as here, closing(SeededVecEnv(factory, 5, processes)) as apart:
        expected = trajectory(here)
        assert trajectory(apart) == expected
        assert apart.apply(lambda _: os.getpid()).count(os.getpid()) == (vec == "auto")
    assert any(ends for *_, ends in expected[1:])


def test_an_env_that_draws_from_the_global_generators_leaves_the_learners_alone():
    before = GlobalState.capture()
    with vec_env(f"{ENVS}:GlobalDraws", n_envs=2) as envs:
        trajectory(envs)
        assert len(set(envs.get_attr("built_with"))) == 2
    assert before.matches(GlobalState.capture())


def test_subproc_works_inside_a_joblib_worker():
    def first_observations(vec):
        with closing(make_vec(EnvFactory(EnvSpec(n_envs=2, vec=vec)), 0)) as envs:
            return envs.reset().tolist()

    with ProcessPoolExecutor(max_workers=1) as loky:
        assert loky.submit(first_observations, "subproc").result() == first_observations("dummy")


def test_subproc_works_from_a_script_with_no_main_guard_and_ends_with_it(tmp_path):
    source = """
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import make_vec
from pipeline.spec import EnvSpec
print("started")
envs = make_vec(EnvFactory(EnvSpec(n_envs=2, vec="subproc")), 0)
print(len(envs.reset()), *(child.pid for child in envs.workers.children))
"""
    with start_script(tmp_path, source) as script:
        started, rows, *pids = script.stdout.read().split()
    assert (script.returncode, started, rows, len(pids)) == (0, "started", "2", 2)
    assert not any(is_running(int(pid)) for pid in pids)


def test_a_workers_exception_arrives_with_its_own_traceback():
    with vec_env(f"{ENVS}:Faulty", kwargs={"fault": "raise"}, n_envs=2, vec="subproc") as envs:
        with pytest.raises(RunError, match="env worker 0 failed: ValueError: the gearbox jammed") as raised:
            trajectory(envs)
        assert 'raise ValueError("the gearbox jammed")' in str(raised.value)
        with pytest.raises(RunError, match="closed"):
            envs.reset()


def test_a_dead_worker_is_an_error_and_the_others_are_ended():
    with vec_env("CartPole-v1", n_envs=2, vec="subproc") as envs:
        envs.reset()
        first, second = (child.pid for child in envs.workers.children)
        os.kill(second, signal.SIGKILL)
        with pytest.raises(RunError, match="env worker 1 failed: the process was killed by SIGKILL"):
            envs.step(np.zeros(2, int))
        assert not is_running(first)


def test_a_mistake_found_in_a_worker_is_still_the_users():
    with pytest.raises(InputError, match="Did you mean CartPole-v1"):
        vec_env("CartPol-v1", vec="subproc")


@pytest.mark.parametrize("vec", ["dummy", "subproc"])
def test_attributes_and_methods_reach_the_envs_asked_for(vec):
    with vec_env(f"{ENVS}:Steady", n_envs=3, vec=vec) as envs:
        envs.set_attr("length", 9, indices=[2])
        assert envs.get_attr("length", indices=[2, 0]) == [9, 5]
        assert not envs.has_attr("depth")
        with pytest.raises(AttributeError, match="depth"):
            envs.get_attr("depth")
        assert len(envs.env_method("observe", indices=1)) == 1


@pytest.mark.parametrize("part", ["observation", "reward"])
def test_nan_out_of_the_env_is_blamed_on_the_env(part):
    with (
        vec_env(f"{ENVS}:Faulty", kwargs={"fault": f"nan_{part}"}) as envs,
        pytest.raises(RunError, match=f"the env returned NaN in its {part} at step 4"),
    ):
        trajectory(envs)


def test_a_nan_action_never_reaches_the_env():
    with vec_env(f"{ENVS}:Steady", kwargs={"continuous": True}) as envs:
        envs.reset()
        with pytest.raises(NaNAction):
            envs.step(np.array([[np.nan]]))
        assert envs.get_attr("lifetime") == [0]


@pytest.mark.parametrize(("limit", "last", "truncated"), [(None, 1.0, False), (2, 0.5, True), (4, 1.0, False)])
def test_an_ending_keeps_its_observation_and_tells_a_time_limit_apart(limit, last, truncated):
    with vec_env(f"{ENVS}:ReusedBuffer", kwargs={"length": 4}, max_episode_steps=limit) as envs:
        envs.reset()
        for _ in range(limit or 4):
            observations, _, (done,), (info,) = envs.step(np.zeros(1, int))
    assert done and info["TimeLimit.truncated"] == truncated
    assert (info["terminal_observation"][0], observations[0, 0]) == (last, 0.0)


def test_an_episode_reports_the_envs_own_reward_beneath_wrappers():
    wrappers = [{"ClipReward": {"min_reward": 0, "max_reward": 1}}, "RecordEpisodeStatistics"]
    spec = {"kwargs": {"length": 2, "reward": 10}, "wrappers": wrappers, "info_keys": "is_success"}
    with vec_env(f"{ENVS}:Steady", **spec) as envs:
        envs.reset()
        envs.step(np.zeros(1, int))
        _, (reward,), _, (info,) = envs.step(np.zeros(1, int))
    assert reward == 1
    assert [info["episode"][key] for key in ("r", "l", "is_success")] == [20, 2, True]
