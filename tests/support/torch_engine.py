"""Cases for the torch engine's parity with SB3, on either device."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from pipeline.training import resume_state
from tests.support.jobs import new_learner, tiny_spec


class Dot(gym.Env):
    """Say on which side the dot is."""

    def __init__(self, is_continuous=False, is_dict=False):
        screen, self.is_dict = spaces.Box(0, 255, (36, 36, 1), np.uint8), is_dict
        self.observation_space = spaces.Dict(screen=screen, steps=spaces.Box(0, 9, (1,))) if is_dict else screen
        self.action_space = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observation(), {}

    def _observation(self):
        screen, self.place = self.np_random.integers(60, size=(36, 36, 1), dtype=np.uint8), self.np_random.integers(32)
        screen[10:20, self.place : self.place + 4] = 255
        return {"screen": screen, "steps": np.float32([self.steps])} if self.is_dict else screen

    def step(self, action):
        reward, self.steps = float((np.sum(action) > 0) == (self.place >= 16)), self.steps + 1
        return self._observation(), reward, self.place == 0, self.steps == 7, {}


class Viewing(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2 * 3 * 3)
        self.convolution = torch.nn.Conv2d(1, 2, 12, 12)

    def forward(self, images):
        return self.convolution(images).view(len(images), -1)


class OwnPolicy(ActorCriticCnnPolicy):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, features_extractor_class=Viewing, **options)
        first, *rest = self.parameters()
        self.optimizer = torch.optim.Adam([{"params": [first], "weight_decay": 0.1}, {"params": rest}])


def pixels(**kwargs):
    return {"id": f"{__name__}:Dot", "kwargs": kwargs, "n_envs": 2}


# Adam's first steps are the learning rate times the sign of a gradient, however tiny. A larger eps smooths that.
_CNN = {"policy_kwargs": {"net_arch": [8], "features_extractor_kwargs": {"features_dim": 16}}}
_CNN["policy_kwargs"]["optimizer_kwargs"] = {"eps": 1e-3}
_DICT = {"policy_kwargs": _CNN["policy_kwargs"] | {"features_extractor_kwargs": {"cnn_output_dim": 16}}}
_STACKED = pixels() | {"frame_stack": 2}
CASES = {
    "a2c": ("a2c", _CNN | {"use_rms_prop": False, "normalize_advantage": True}, _STACKED),
    "a2c with RMSprop": ("a2c", {"use_rms_prop": True}, {"id": "Pendulum-v1"}),
    "ppo": ("ppo", _CNN | {"n_epochs": 2, "batch_size": 12, "clip_range": "lin_0.1", "clip_range_vf": 0.01}, _STACKED),
    "ppo in shards": ("ppo", _CNN | {"n_steps": 70, "batch_size": 140, "ent_coef": 0.1}, pixels()),
    "ppo with a Dict": ("ppo", _DICT, pixels(is_dict=True, is_continuous=True) | {"normalize": True}),
    "ppo with target_kl": (
        "ppo",
        {"n_epochs": 9, "target_kl": 1e-4, "learning_rate": 0.01, "use_sde": True},
        {"id": "Pendulum-v1"},
    ),
    "ppo with several agents": ("ppo", {}, {"id": "tests.support.games:Relay"}),
    "dqn": ("dqn", _CNN | {"n_steps": 3, "target_update_interval": 16, "gradient_steps": 2}, _STACKED),
    "dqn with a Dict": ("dqn", _DICT, pixels(is_dict=True) | {"normalize": True}),
    "sac": ("sac", _CNN | {"gradient_steps": 2, "learning_rate": "lin_1e-3"}, pixels(is_continuous=True)),
    "sac with gSDE": ("sac", {"use_sde": True, "ent_coef": 0.1, "target_update_interval": 2, "gradient_steps": 3}, {}),
}


def spec_of(case, engine, **train):
    name, algo, env = CASES[case]
    return tiny_spec(name, algo=algo, env=env, train={"engine": engine, **train})


def assert_trains_as_sb3(case, device, tolerance=1e-5, **train):
    """The engines draw the same random numbers. A callback keeps SB3's own replay buffer in the comparison."""

    def trained(engine, **train):
        learner = new_learner(spec_of(case, engine, device=device, **train))
        before = [each.detach().clone() for each in learner.model.policy.parameters()]
        learner.model.learn(96)
        changes = [
            (now - then).detach().cpu() for now, then in zip(learner.model.policy.parameters(), before, strict=True)
        ]
        logged = {key: float(value) for key, value in learner.model.logger.name_to_value.items() if "train/" in key}
        return np.concatenate([each.flatten() for each in changes]), logged

    ours, logged = trained("torch", **train)
    theirs, expected = trained(
        "sb3", callbacks=[{"StopTrainingOnMaxEpisodes": {"max_episodes": 999}}] * ("agents" not in case)
    )
    assert np.abs(theirs).max() > 10 * tolerance
    np.testing.assert_allclose(ours, theirs, atol=tolerance)
    if not expected.get("train/clip_range", 1):  # at the end of a schedule, the fraction only counts rounding errors
        del logged["train/clip_fraction"], expected["train/clip_fraction"]
    assert logged == pytest.approx(expected, rel=100 * tolerance, abs=10 * tolerance)


def assert_resumes_exactly(file, case, **train):
    learner = new_learner(spec := spec_of(case, "torch", **train))
    learner.model.learn(64)
    resume_state.save(file, learner, resume_state.LoopState())
    learner.model.learn(64, reset_num_timesteps=False)
    start = resume_state.restore(file, new_learner(spec))
    start.restore_rng()
    start.learner.model.learn(64, reset_num_timesteps=False)
    assert start.learner.snapshot().weights_sha256 == learner.snapshot().weights_sha256
