from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import pipeline
from pipeline.agent.agent import Agent
from pipeline.errors import AgentError
from pipeline.exchange.sb3_import.from_sb3 import import_zip
from pipeline.exchange.sb3_import.imported import ImportRequest
from pipeline.records import Selection
from tests.support.config import write

FEW = ("eval.episodes=2", "eval.max_episodes=2", "eval.test_episodes=2")


def trained(name, venv, seed=0, **arguments):
    small = {"n_steps": 64} if name in ("A2C", "PPO") else {"buffer_size": 100}
    kwargs = {"policy_kwargs": {"net_arch": [8]}, **small, **arguments}
    return getattr(sb3, name)("MlpPolicy", venv, seed=seed, **kwargs).learn(64)


def imported(file, **env):
    import_zip(ImportRequest(file, file.with_suffix(".agent"), env, {}))
    return Agent.load(file.with_suffix(".agent"))


def assert_acts_alike(agent, model, venv):
    venv.seed(5)
    seen, env = venv.reset(), agent.make_env()
    observation, _ = env.reset(seed=5)
    for _ in range(7):
        actions, _ = model.predict(seen, deterministic=True)
        np.testing.assert_allclose(agent.act(observation), actions[0], atol=1e-5)
        seen, observation = venv.step(actions)[0], env.step(actions[0])[0]


@pytest.mark.parametrize("name", ["A2C", "PPO", "DQN", "SAC", "TD3", "DDPG"])
def test_the_algorithm_is_detected_and_acts_as_it_did(tmp_path, name):
    env_id = "CartPole-v1" if name == "DQN" else "Pendulum-v1"
    model = trained(name, venv := make_vec_env(env_id), **({"use_sde": True} if name in ("PPO", "SAC") else {}))
    model.save(tmp_path / "model.zip")

    agent = imported(tmp_path / "model.zip", id=env_id)
    assert agent.policy.manifest.algo == name.lower()
    assert_acts_alike(agent, model, venv)


@pytest.mark.parametrize("stack_first", [True, False])
def test_stacking_and_its_order_with_normalisation_are_worked_out(tmp_path, stack_first):
    venv = make_vec_env("Pendulum-v1")
    normalizer = VecNormalize(VecFrameStack(venv, 3) if stack_first else venv)
    venv = normalizer if stack_first else VecFrameStack(normalizer, 3)
    model = trained("PPO", venv)
    normalizer.training = False
    model.save(tmp_path / "rl_model_64_steps.zip")
    normalizer.save(tmp_path / "rl_model_vecnormalize_64_steps.pkl")
    for decoy in ("rl_model_vecnormalize_640_steps.pkl", "vecnormalize.pkl"):
        write(tmp_path / decoy, "not these")

    assert_acts_alike(imported(tmp_path / "rl_model_64_steps.zip", id="Pendulum-v1"), model, venv)


def test_a_zip_that_lost_its_statistics_is_refused_unless_the_user_insists(tmp_path):
    trained("A2C", VecNormalize(make_vec_env("CartPole-v1"))).save(tmp_path / "model.zip")
    with pytest.raises(AgentError, match="trained with VecNormalize"):
        imported(tmp_path / "model.zip", id="CartPole-v1")
    assert imported(tmp_path / "model.zip", id="CartPole-v1", normalize=None).policy.manifest.preprocessing == ()


def test_a_zoo_run_brings_its_env_wrappers_and_statistics(tmp_path):
    venv = VecNormalize(make_vec_env("Pendulum-v1", wrapper_class=gym.wrappers.TimeAwareObservation))
    model = trained("PPO", venv)
    venv.training = False
    model.save(tmp_path / "best_model.zip")
    config = OrderedDict(normalize=True, env_wrapper="gymnasium.wrappers.TimeAwareObservation")
    write(tmp_path / "Pendulum-v1/config.yml", yaml.dump(config))
    write(tmp_path / "Pendulum-v1/args.yml", yaml.dump(OrderedDict(env="Pendulum-v1", env_kwargs=None)))
    venv.save(tmp_path / "Pendulum-v1/vecnormalize.pkl")

    assert_acts_alike(imported(tmp_path / "best_model.zip"), model, venv)


def test_a_folder_of_zips_is_searched_and_sorted_into_configs_and_seeds(runner, workdir):
    venv = make_vec_env("CartPole-v1")
    for seed in (0, 1):
        model = trained("PPO", venv, seed)
        model.save(f"logs/ppo/{seed}/early.zip")
        model.learn(64, reset_num_timesteps=False).save(f"logs/ppo/{seed}/late.zip")
    trained("PPO", venv, gamma=0.5, policy_kwargs={"net_arch": [4, 4]}).save("logs/other.zip")
    trained("A2C", make_vec_env("Acrobot-v1")).save("logs/acrobot.zip")
    write(workdir / "logs/broken.zip", "half a zip")

    assert "env.id" in runner("evaluate", "logs/ppo", expect=2).err
    out = runner("evaluate", "logs", "env.id=CartPole-v1", *FEW, "name=zips", expect=1).out
    selection = Selection.read(workdir / "outputs/zips")
    assert sorted(config.seeds for config in selection.tasks[0].configs) == [(0,), (0, 1)]
    assert [failure.source for failure in selection.failed] == ["../../logs/acrobot.zip", "../../logs/broken.zip"]
    assert "pickles" in out
    assert pipeline.load_agent("outputs/zips").act(np.zeros(4)) in (0, 1)
    runner("evaluate", "outputs/zips", *FEW)
    runner("export", "outputs/zips", "--format", "sb3", "--out", "back")


@pytest.mark.parametrize("is_normalised", [True, False])
def test_an_off_policy_zip_takes_its_folders_statistics_only_if_they_are_its_own(tmp_path, is_normalised):
    trained("DQN", normalizer := VecNormalize(make_vec_env("CartPole-v1", seed=0))).save(tmp_path / "True.zip")
    normalizer.save(tmp_path / "vec_normalize.pkl")
    trained("DQN", make_vec_env("CartPole-v1")).save(tmp_path / "False.zip")
    agent = imported(tmp_path / f"{is_normalised}.zip", id="CartPole-v1")
    assert bool(agent.policy.manifest.preprocessing) == is_normalised


def test_runs_that_share_a_seed_or_have_none_are_never_pooled(runner, workdir):
    for folder, seed in (("a", 0), ("b", 0), ("c", None), ("d", None)):
        (workdir / "logs" / folder).mkdir(parents=True)
        trained("A2C", make_vec_env("CartPole-v1"), seed).save(f"logs/{folder}/model.zip")
    runner("evaluate", "logs", "env.id=CartPole-v1", *FEW, "name=zips")
    configs = Selection.read(workdir / "outputs/zips").tasks[0].configs
    assert sorted(config.label for config in configs) == [f"a2c folder=logs/{folder}" for folder in "abcd"]
