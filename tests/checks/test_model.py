import numpy as np
import pytest
import torch

from pipeline.agent.manifest import manifest_sha256
from pipeline.checks.model import check_config
from pipeline.spec import Source
from pipeline.storage.store import sha256
from tests.support.jobs import ENVS, finished_job, settled, stored_agent, tiny_spec
from tests.support.own_envs import Flip
from tests.support.simulators import SIMULATORS

PICTURE = {"id": f"{SIMULATORS}:DepthCamera"}


def shaped(**kwargs):
    return {"id": f"{ENVS}:Shaped", "kwargs": kwargs}


@pytest.mark.parametrize(
    ("name", "sections", "message"),
    [
        (
            "sac",
            {"env": {"id": "CartPole-v1"}},
            "sac needs continuous (Box) actions, and the env's are Discrete",
        ),
        ("dqn", {"env": {"id": "Pendulum-v1"}}, "Use one of a2c, ppo, sac, td3, ddpg,"),
        ("ppo", {"algo": {"name": "ppo2"}}, "algo.name: there is no algorithm ppo2. Did you mean ppo?"),
        ("ppo", {"env": {"id": "CartPol-v1"}}, "Did you mean CartPole-v1?"),
        ("ppo", {"env": shaped(actions="unbounded")}, "env: its actions are unbounded"),
        ("ppo", {"env": shaped(observations="text")}, "is a Text space"),
        ("ppo", {"algo": {"policy": "MlpPolcy"}}, "Did you mean MlpPolicy?"),
        ("ppo", {"algo": {"policy": "CnnPolicy"}}, "Use MlpPolicy, or auto."),
        ("ppo", {"algo": {"use_sde": True}}, "algo.use_sde: needs actions that are all continuous"),
        ("ppo", {"algo": {"policy_kwargs": {"squash_output": True}}}, "works only with algo.use_sde=true"),
        ("ppo", {"algo": {"n_steps": 1}}, "algo.n_steps: normalize_advantage needs two samples"),
        ("ppo", {"algo": {"batch_size": 1}}, "algo.batch_size: normalize_advantage needs two samples"),
        ("td3", {"algo": {"train_freq": [1, "episode"]}, "env": {"n_envs": 2}}, "needs env.n_envs=1"),
        ("td3", {"algo": {"train_freq": (1, "episode")}, "env": {"n_envs": 2}}, "needs env.n_envs=1"),
        ("dqn", {"algo": {"replay_buffer_class": "ReplayBufer"}}, "Did you mean ReplayBuffer?"),
        ("ppo", {"algo": {"policy_kwargs": {"optimizer_kwargs": {"epz": 1}}}}, "ppo cannot be built with"),
        ("ppo", {"env": shaped(observations="dict") | {"frame_stack": 2}}, "only Box observations can be"),
        ("ppo", {"env": {"normalize": {"norm_obs_keys": ["speed"]}}}, "has no parts to choose from"),
        (
            "ppo",
            {"env": shaped(observations="dict") | {"normalize": {"norm_obs_keys": ["sped"]}}},
            "Did you mean speed?",
        ),
        (
            "sac",
            {"eval": {"env_kwargs": {"gg": 1}}},
            "eval.env_kwargs.gg: Pendulum-v1 takes no such argument",
        ),
        ("ppo", {"env": {"instances": "one", "n_envs": 2}}, "env.n_envs: CartPole-v1 can have only one instance"),
        ("ppo", {"env": {"instances": "per_process", "n_envs": 2, "vec": "dummy"}}, "needs subprocesses"),
        ("ppo", {"env": PICTURE, "algo": {"policy": "CnnPolicy"}}, "add algo.policy_kwargs.normalize_images=false"),
        (
            "dqn",
            {"env": PICTURE, "algo": {"buffer_size": 10**9}, "train": {"total_timesteps": 10**9}},
            "algo.buffer_size: the buffer would grow to 10,368.0 GB, and this machine has",
        ),
        (
            "sac",
            {"env": {"id": f"{SIMULATORS}:SingleGoals"}, "algo": {"replay_buffer_class": "HerReplayBuffer"}},
            "calls the env's compute_reward with batches, and for 3 goals it returned",
        ),
        ("ppo", {"env": {"id": f"{ENVS}:Steady"}, "eval": {"env_kwargs": {"width": 3}}}, "change a space"),
    ],
)
def test_a_config_that_cannot_run_gets_one_clear_problem(name, sections, message):
    (problem,) = check_config(tiny_spec(name, **sections)).problems
    assert message in problem


def test_a_cnn_takes_an_image_of_floats_that_is_scaled_already(tmp_path):
    algo = {"policy": "CnnPolicy", "policy_kwargs": {"normalize_images": False}}
    assert finished_job(tmp_path, tiny_spec(algo=algo, env=PICTURE)).result.test_mean == 12


def test_her_is_warned_of_an_episode_that_outlasts_learning_starts():
    algo = {"replay_buffer_class": "HerReplayBuffer", "learning_starts": 2}
    env = {"id": f"{SIMULATORS}:SingleGoals", "kwargs": {"axis": -1}}
    (warning,) = check_config(tiny_spec("sac", algo=algo, env=env)).warnings
    assert warning.startswith("algo.learning_starts: HER needs a whole episode")


class Crashes(Flip):
    def __init__(self, is_lenient=False):
        super().__init__()
        self.is_lenient = is_lenient

    def compute_reward(self, achieved, desired, info):
        infos = [] if isinstance(info, dict) else info
        costs = [each.get("crash", 0) if self.is_lenient else each["crash"] for each in infos]
        return super().compute_reward(achieved, desired, info) - np.sum(costs)

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | {"crash": 0}


def test_her_is_told_to_copy_the_infos_that_a_reward_reads():
    def checked(env, **options):
        algo = {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": options}
        found = check_config(tiny_spec("dqn", algo=algo, env=env))
        return [[each.partition(":")[0] for each in texts] for texts in (found.problems, found.warnings)]

    crashes, key = {"id": f"{__name__}:Crashes"}, "algo.replay_buffer_kwargs.copy_info_dict"
    assert checked(crashes) == [[key], []]
    assert checked(crashes | {"kwargs": {"is_lenient": True}}) == [[], [key]]
    assert checked(crashes, copy_info_dict=True) == checked({"id": "tests.support.own_envs:Flip"}) == [[], []]


@pytest.mark.parametrize(("name", "one_env", "ratio"), [("droq", 20, 2.5), ("crossq", 1, 0.125)])
def test_parallel_envs_that_dilute_the_updates_get_the_fix_named(name, one_env, ratio):
    def warnings(n_envs, gradient_steps):
        algo = {"train_freq": 1, "gradient_steps": gradient_steps}
        return check_config(tiny_spec(name, algo=algo, env={"n_envs": n_envs})).warnings

    (warning,) = warnings(8, one_env)
    assert f"makes {ratio} updates" in warning and f"algo.gradient_steps={8 * one_env} " in warning
    assert not warnings(8, 8 * one_env) and not warnings(1, one_env)


def test_starting_from_an_agent_that_saw_or_acted_otherwise_is_warned_of(workdir):
    def warnings(name="sac", algo=None, **changes):
        spec = tiny_spec(name, algo=algo, env=env | changes)
        found = check_config(spec.replace(start=Source(path=str(folder), sha256=manifest_sha256(folder))))
        assert not found.problems
        return " ".join(found.warnings)

    (file := workdir / "own.py").write_text("from gymnasium import Wrapper\nclass Same(Wrapper): pass\n")
    env = {"wrappers": ["own.py:Same", "NormalizeObservation"], "normalize": True}
    stored_agent(folder := workdir / "agent", tiny_spec("sac", env=env))
    assert warnings() == warnings(algo={"policy_kwargs": {"net_arch": [8], "log_std_init": -1}}, kwargs={"g": 5}) == ""
    assert "but ['NormalizeObservation'] here" in warnings(wrappers=["NormalizeObservation"])
    assert "env.normalize.clip_obs is 10.0 in the stored agent, but 1.0" in warnings(normalize={"clip_obs": 1})
    assert "action space is" in warnings(wrappers=[{"RescaleAction": {"min_action": 0, "max_action": 1}}])
    assert "normalize_images" in warnings(algo={"policy_kwargs": {"net_arch": [8], "normalize_images": False}})
    file.write_text(file.read_text() + "# edited\n")
    assert "the code of env.wrappers has changed" in warnings()


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="needs a machine with no GPU")
def test_cuda_is_refused_without_a_gpu():
    (problem,) = check_config(tiny_spec(train={"device": "cuda"})).problems
    assert problem.startswith("train.device")


def test_independent_mistakes_are_reported_together():
    sections = {"algo": {"policy_kwargs": {"net_arch": [0]}}, "eval": {"env_kwargs": {"gg": 1}}}
    problems = check_config(tiny_spec("sac", env={"id": "CartPole-v1"}, **sections)).problems
    assert {problem.split(":")[0] for problem in problems} == {
        "eval.env_kwargs.gg",
        "algo",
        "algo.policy_kwargs.net_arch",
    }


def test_one_step_rollouts_are_fine_when_several_envs_fill_them():
    assert settled(tiny_spec(algo={"n_steps": 1}, env={"n_envs": 4})).algo.arguments["n_steps"] == 1


def test_settling_is_done_once_and_for_all():
    spec = settled(tiny_spec(algo={"policy_kwargs": {"activation_fn": "relu"}}, env={"id": f"{ENVS}:Steady"}))
    assert settled(spec) == spec


def test_the_users_files_are_hashed_and_an_edit_makes_another_job(workdir):
    def spec_with(text):
        (workdir / "maze.py").write_text(text)
        return settled(tiny_spec(env={"id": "maze.py:Steady", "wrappers": "RecordEpisodeStatistics"}))

    text = "from tests.support.envs import Steady\n"
    first, edited = spec_with(text), spec_with(text + "# edited\n")
    assert {key: source.sha256 for key, source in first.sources.items()} == {"maze.py:Steady": sha256(text.encode())}
    assert first.name != edited.name


def test_memory_counts_only_the_part_of_the_buffer_that_will_fill():
    spec = tiny_spec("dqn", algo={"buffer_size": 10**9}, train={"total_timesteps": 1000})
    assert check_config(spec).memory == 1000 * 2 * 4 * 4


def test_actions_with_no_bounds_are_refused_and_the_wrapper_that_removed_them_is_named():
    wide = {"id": "Pendulum-v1", "wrappers": [{"RescaleAction": {"min_action": 0, "max_action": 3000}}]}
    assert "ClipAction makes them so" in check_config(tiny_spec(env=wide | {"wrappers": ["ClipAction"]})).problems[0]
