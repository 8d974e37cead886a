"""With `env.normalize.unit_free`, `env.rescale_actions` and `reset` padding, an env's units do not matter."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Stack
from pipeline.agent.preprocessing import FrameStacker
from pipeline.agent.pyfunc import Predictor
from pipeline.envs.actions import action_adapter
from pipeline.errors import AgentError, InputError
from pipeline.learners.warm_start import warm_start
from tests.support.jobs import ENVS, new_learner, nim, stored_agent, tiny_spec
from tests.support.units import UNITS, Tank

UNIT_FREE = {"normalize": {"unit_free": True}, "rescale_actions": True}
STACKED = {"frame_stack": 3, "frame_stack_padding": "reset"}


def tank(units, name="ppo", engine="fused", env=None, **kwargs):
    env = {"id": f"{UNITS}:Tank", "kwargs": {"units": units, **kwargs}, **UNIT_FREE, **STACKED} | (env or {})
    return tiny_spec(name, env=env, train={"engine": engine})


def weights(spec, steps=64):
    learner = new_learner(spec)
    with closing(learner.envs):
        learner.model.learn(steps)
    policies = learner.snapshot().policies.values()
    return np.concatenate([each.ravel() for policy in policies for each in policy.weights.values()])


BATCH = {"id": f"{UNITS}:tanks", "n_envs": 3}
CASES = {
    "fused ppo": {"env": {"n_envs": 3}},
    "fused ppo, dict": {"form": "dict"},
    "fused ppo, batch": {"env": BATCH},
    "fused sac": {"name": "sac", "form": "dict"},
    "torch a2c": {"name": "a2c", "engine": "torch", "form": "dict"},
    "sb3 ppo, batch": {"engine": "sb3", "env": BATCH},
    "sb3 dqn": {"name": "dqn", "engine": "sb3", "discrete": True},
}


@pytest.mark.parametrize("case", CASES)
def test_training_gives_the_same_weights_in_other_units(case):
    own, scaled, shifted = (weights(tank(units, **CASES[case])) for units in ("own", "scaled", "shifted"))
    assert np.abs(own - weights(tank("own", **CASES[case]), steps=0)).max() > 1e-4
    np.testing.assert_array_equal(scaled, own)
    np.testing.assert_allclose(shifted, own, atol=5e-6, rtol=0)


@pytest.mark.parametrize("engine", ["fused", "sb3"])
@pytest.mark.parametrize("reward", [0.0, 1e-7, -1e6])
def test_a_constant_reward_is_scaled_below_the_clip_and_keeps_its_sign(engine, reward):
    env = {"id": f"{ENVS}:Steady", "kwargs": {"length": 1, "reward": reward}, **UNIT_FREE}
    spec = tiny_spec("a2c", env=env, train={"engine": engine, "callbacks": [f"{UNITS}:Recorder"]})
    learner = new_learner(spec)
    learner.model.learn(8, learner.callbacks)
    np.testing.assert_allclose(learner.callbacks[0].rewards, np.full((8, 1), 4 * np.sign(reward)), rtol=1e-6)


@pytest.mark.parametrize("env", [{"n_envs": 3}, BATCH], ids=["list", "batch"])
def test_the_engines_show_the_same_observations_and_a_constant_reads_zero(env):
    """Each engine draws other noise, so the policy is given almost none."""
    seen = []
    for engine in ("fused", "sb3"):
        spec = tank("shifted", "a2c", engine, env)
        quiet = spec.algo.replace(policy_kwargs={"net_arch": [8], "log_std_init": -30.0})
        learner = new_learner(spec.replace(algo=quiet, train=spec.train.replace(callbacks=(f"{UNITS}:Recorder",))))
        learner.model.learn(16, learner.callbacks)
        seen.append(np.array(learner.callbacks[0].observations)[:8])
    np.testing.assert_allclose(*seen, atol=1e-4)
    assert seen[0][..., 0].all() and not seen[0][..., 3::4].any()


def test_reset_padding_is_gymnasiums():
    theirs = FrameStackObservation(Tank(discrete=True), 3, padding_type="reset")
    stacker = FrameStacker(Stack(frames=3, padding="reset"), {"": theirs.env.observation_space}, rows=2)
    for seed in range(2):
        stacker.reset(1)
        for stack in [theirs.reset(seed=seed)[0], *(theirs.step(0)[0] for _ in range(3))]:
            stacker({"": np.ones((2, 4))}, np.array([True, False]))  # the other row's turn
            ours = stacker({"": np.array([np.ones(4), stack[-1]])}, np.array([False, True]))
            np.testing.assert_array_equal(ours[""], [np.ones(12), stack.ravel()])


def test_act_and_predict_use_the_envs_own_units(tmp_path):
    actions = {}
    for units in ("own", "shifted"):
        stored_agent(tmp_path / units, tank(units), steps=64)
        agent, env = Agent.load(tmp_path / units), Tank(units, discrete=True)
        episode = [env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(4))]
        actions[units] = np.array([agent.act(observation) for observation in episode])
        np.testing.assert_array_equal(Predictor(agent).predict(np.array(episode)), actions[units])
    assert agent.action_space == Tank("shifted").action_space and np.ptp(actions["own"]) > 1e-3
    np.testing.assert_allclose(actions["shifted"], 300 + 20 * actions["own"], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("policies", "algo", "fines"),
    [("shared", {}, False), ("separate", {}, True), ("shared", {"critic": "central"}, True)],
)
def test_self_play_does_not_depend_on_the_stakes(policies, algo, fines):
    def game(stakes):
        env = {"id": f"{UNITS}:Stakes", "kwargs": {"stakes": stakes, "fines": fines}, "n_envs": 2, **UNIT_FREE}
        return nim(algo=algo, env=env | STACKED, save_every=32).replace(policies=policies)

    own = weights(game(1), 128)
    np.testing.assert_array_equal(weights(game(2**-20), 128), own)
    np.testing.assert_allclose(weights(game(1000), 128), own, atol=5e-6, rtol=0)
    assert np.abs(weights(game(0), 128) - own).max() > 1e-4


def test_rewards_on_the_other_sides_turn_set_the_scale():
    learner = new_learner(nim(env={"id": f"{UNITS}:Stakes", "kwargs": {"stakes": 1000, "fines": True}, **UNIT_FREE}))
    learner.model.learn(64)
    (policy,) = learner.learners.values()
    assert -5 < policy.normalizer.normalize_reward(np.array(-1000.0)) < -1


def test_only_a_bounded_box_of_floats_is_rescaled():
    for space in (
        spaces.Discrete(3),
        spaces.Box(0, 5, (2,), int),
        spaces.Tuple([spaces.Box(0, 5), spaces.Discrete(2)]),
    ):
        assert action_adapter(space, rescales=True).space == action_adapter(space).space
    uneven = spaces.Box(np.float32([[0.1, 7]]), np.float32([[1e6, 7]]))
    ends = action_adapter(uneven, rescales=True).to_env(np.float32([[-1, -1], [1, 1]]))
    np.testing.assert_array_equal(ends, [uneven.low, uneven.high], strict=True)
    with pytest.raises(InputError, match=r"env\.rescale_actions: it needs finite bounds"):
        action_adapter(spaces.Box(0, np.inf), rescales=True)


def test_the_settings_tell_configs_apart_but_not_tasks():
    changes = [{}, {"rescale_actions": True}, {"normalize": {"unit_free": True}}, {"frame_stack_padding": "reset"}]
    specs = [tiny_spec(env={"normalize": True, "frame_stack": 2} | each) for each in changes]
    assert len({spec.config_key for spec in specs}) == 4 and len({spec.task.model_name for spec in specs}) == 1
    with pytest.raises(ValueError, match=r"nothing to pad unless env\.frame_stack is 2"):
        tiny_spec(env={"frame_stack_padding": "reset"})


def test_a_warm_start_refuses_other_rescaling_where_that_changes_the_actions(tmp_path):
    def started(name, units):
        stored_agent(tmp_path / name / units, tank(units, name))
        return warm_start(new_learner(tank(units, name, env={"rescale_actions": False})), tmp_path / name / units)

    assert started("sac", "shifted") == started("ppo", "own") == []
    with pytest.raises(AgentError, match=r"env\.rescale_actions is true in the stored agent, but false here"):
        started("ppo", "shifted")
