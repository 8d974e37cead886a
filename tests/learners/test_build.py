import numpy as np
import pytest
from stable_baselines3.common import noise

from pipeline.seeds import env_seed
from tests.support.jobs import ALGOS, ENVS, new_learner, settled, tiny_spec


@pytest.mark.parametrize("name", ALGOS)
def test_the_model_is_the_named_algorithm_with_the_given_arguments(name):
    model = new_learner(tiny_spec(name, algo={"gamma": 0.5}, env={"normalize": True})).model
    assert (type(model).__name__.removeprefix("Fused"), model.gamma) == (name.upper(), 0.5)
    assert model.get_vec_normalize_env().gamma == 0.5


def test_building_the_model_does_not_overwrite_the_envs_seeds():
    learner = new_learner(tiny_spec(seed=4, env={"id": f"{ENVS}:SeedEcho", "n_envs": 2}))
    learner.model.learn(1)
    assert learner.envs.get_attr("latest_seed") == [env_seed("train", 4, index) for index in range(2)]


def test_a_linear_schedule_stops_at_zero_when_the_budget_is_overshot():
    model = new_learner(tiny_spec(algo={"learning_rate": "lin_1e-2", "clip_range": "lin_0.2"})).model
    assert [model.lr_schedule(1.0), model.clip_range(0.5)] == [0.01, 0.1]
    model.learn(20)
    assert model.logger.name_to_value["train/learning_rate"] == 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [("normal", noise.NormalActionNoise), ("ornstein-uhlenbeck", noise.OrnsteinUhlenbeckActionNoise)],
)
def test_action_noise_is_built_by_name(name, kind):
    built = new_learner(tiny_spec("td3", algo={"action_noise": name, "noise_std": 0.3})).model.action_noise
    assert isinstance(built, kind)
    np.testing.assert_array_equal(built._sigma, [0.3])


def test_train_freq_may_count_episodes():
    model = new_learner(tiny_spec("ddpg", algo={"train_freq": [2, "episode"]})).model
    assert model.learn(1).num_timesteps == 40


@pytest.mark.parametrize(
    ("observations", "policy"),
    [
        ("box", "MlpPolicy"),
        ("small_image", "MlpPolicy"),
        ("image", "CnnPolicy"),
        ("tuple", "MultiInputPolicy"),
    ],
)
def test_the_automatic_policy_follows_the_observations(observations, policy):
    spec = tiny_spec(env={"id": f"{ENVS}:Shaped", "kwargs": {"observations": observations}})
    assert settled(spec).algo.policy == policy


def test_only_vectors_are_normalised():
    env = {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "boxes"}, "normalize": True}
    assert new_learner(tiny_spec(env=env)).model.get_vec_normalize_env().norm_obs_keys == ["speed"]


@pytest.mark.parametrize("engine", ["sb3", "torch"])
def test_normalised_integers_are_not_rounded_in_the_rollout_buffer(engine):
    env = {"id": f"{ENVS}:Bytes", "normalize": True}
    model = new_learner(tiny_spec(env=env, train={"engine": engine})).model
    model.learn(1)
    np.testing.assert_allclose(model.rollout_buffer.observations.ravel()[1:4], [1, 1.5**0.5, 1.8**0.5], atol=1e-2)
