"""Preset files in RL Zoo's format."""

import pytest

from pipeline.checks.model import check_config
from pipeline.spec import calls
from tests.support.config import job, problem, resolved, write

ON_POLICY = """
base: &base
  policy: 'MlpPolicy'
  n_timesteps: !!float 2e4
  learning_rate: lin_0.001
  gamma: 0.5

CartPole-v1:
  <<: *base
  gamma: 0.9
  n_envs: 2
  frame_stack: 3
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  env_wrapper:
    - gymnasium.wrappers.FlattenObservation
    - gymnasium.wrappers.ClipReward:
        min_reward: -1
        max_reward: 1
  policy_kwargs: "dict(activation_fn=nn.GELU, optimizer_class=RMSpropTFLike,
                       optimizer_kwargs=dict(eps=1e-5), net_arch=dict(pi=[8], vf=[8, 8]))"
"""

OFF_POLICY = """
Pendulum-v1:
  ent_coef: 'auto'
  train_freq: [1, "episode"]
  noise_type: 'ornstein-uhlenbeck'
  noise_std: 0.5
  env_wrapper: gymnasium.wrappers.FlattenObservation
  policy_kwargs: "dict(log_std_init=-3)"
"""


def preset(folder, text):
    return f"preset={write(folder / 'mes réglages/zoo.yml', text)}"


def test_an_on_policy_entry_is_read_unchanged(tmp_path):
    spec = job(preset(tmp_path, ON_POLICY))
    assert (spec.train.total_timesteps, spec.env.n_envs, spec.env.frame_stack) == (20_000, 2, 3)
    assert (spec.env.normalize.norm_obs, spec.env.normalize.norm_reward) == (True, False)
    assert calls(spec.env.wrappers)[1] == ("gymnasium.wrappers.ClipReward", {"min_reward": -1, "max_reward": 1})
    assert [spec.algo.arguments[key] for key in ("gamma", "learning_rate", "n_steps")] == [
        0.9,
        "lin_0.001",
        2048,
    ]
    results = check_config(spec)
    assert results.problems == []
    assert results.spec.algo.policy_kwargs["activation_fn"] == "torch.nn.GELU"
    assert results.spec.algo.policy_kwargs["net_arch"] == {"pi": [8], "vf": [8, 8]}


def test_an_off_policy_entry_is_read_unchanged(tmp_path):
    spec = job("algo=sac", "env=pendulum", preset(tmp_path, OFF_POLICY))
    expected = {"train_freq": [1, "episode"], "action_noise": "ornstein-uhlenbeck", "noise_std": 0.5}
    assert {key: spec.algo.arguments[key] for key in expected} == expected
    assert spec.algo.policy_kwargs == {"log_std_init": -3}
    assert check_config(spec).problems == []


def test_the_default_entry_serves_envs_without_their_own(tmp_path):
    word = preset(tmp_path, "default: {gamma: 0.1}\nCartPole-v1: {gamma: 0.2}")
    jobs = resolved("-m", "env=cartpole,acrobot", word).jobs
    assert [spec.algo.arguments["gamma"] for spec in jobs] == [0.2, 0.1]


@pytest.mark.parametrize(
    "code", ["open('ran', 'w')", "dict(a=open('ran', 'w').name)", "dict(**open('ran', 'w'))", "[8] * 2"]
)
def test_code_is_refused_and_never_run(workdir, code):
    assert "never run" in problem(preset(workdir, f'CartPole-v1:\n  policy_kwargs: "{code}"'))
    assert not (workdir / "ran").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Acrobot-v1: {gamma: 0.9}", "has no entry for CartPole-v1"),
        ("CartPole-v0: {gamma: 0.9}", "an entry for CartPole-v0, but none for CartPole-v1"),
        ("CartPole-v1: 5", "must be a map"),
        ("CartPole-v1: {policy_kwargs: 'dict(a='}", "cannot be read"),
        ("CartPole-v1:\n  gamma: 0,9", "line 2"),
        ("CartPole-v1: {gama: 0.9}", "Did you mean gamma?"),
        ("CartPole-v1: {gamma: 9}", "must be at most 1"),
    ],
)
def test_a_fault_names_the_file(tmp_path, text, expected):
    message = problem(preset(tmp_path, text))
    assert expected in message
    assert "zoo.yml" in message


def test_auto_says_when_only_another_version_is_tuned():
    result = resolved("env.id=CartPole-v0")
    assert result.jobs[0].preset == "none"
    assert "an entry for CartPole-v1, but none for CartPole-v0" in result.notes[0]
