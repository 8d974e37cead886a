import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import unwrap_vec_normalize

import pipeline
from pipeline.agent.agent import Agent
from pipeline.agent.policy import PolicyRunner
from pipeline.errors import AgentError
from pipeline.seeds import GlobalState, env_seed
from pipeline.usercode import UserCode
from tests.support.envs import Shaped, Steady
from tests.support.jobs import ALGOS, ENVS, new_learner, stored_agent, tiny_spec


def shaped(observations="box", actions="box", **more):
    return {"id": f"{ENVS}:Shaped", "kwargs": {"observations": observations, "actions": actions}, **more}


def assert_acts_as_the_model_did(folder, spec):
    """Plays the model on its training stack and the stored agent on a bare env, across several episodes."""
    learner = new_learner(spec)
    with closing(learner.envs):
        model, venv = learner.model, learner.model.get_env()
        model.learn(32)
        torch.manual_seed(0)
        with torch.no_grad():  # a barely trained network acts alike on any observation
            for parameter in model.policy.parameters():
                parameter += torch.randn_like(parameter) * parameter.shape[-1] ** -0.5 * (parameter.ndim == 2)
        learner.snapshot().save(folder, spec.env, UserCode(learner.spec.sources), learner.spec)
        if normalizer := unwrap_vec_normalize(venv):
            normalizer.training = False
        agent = Agent.load(folder)
        env = agent.make_env()
        venv.seed(3)
        theirs, (ours, _) = venv.reset(), env.reset(seed=env_seed("train", 3, 0))
        for _ in range(25):
            predicted, _ = model.predict(theirs, deterministic=True)
            action = agent.act(ours)
            np.testing.assert_allclose(action, agent.policy.actions.to_env(predicted)[0], atol=1e-4)
            assert action in env.action_space
            theirs, _, (done,), _ = venv.step(predicted)
            ours, *_ = env.step(action)
            if done:
                ours, _ = env.reset()
                agent.reset()
    return agent


@pytest.mark.parametrize("name", ALGOS)
@pytest.mark.parametrize("env", [{}, {"normalize": True, "frame_stack": 3}], ids=["plain", "preprocessed"])
def test_a_stored_agent_acts_as_its_model_did_through_numpy(tmp_path, name, env):
    spec = tiny_spec(name, env=shaped(actions="discrete" if name == "dqn" else "box", **env))
    assert assert_acts_as_the_model_did(tmp_path / "agent", spec).policy.fast_forward


@pytest.mark.parametrize(
    ("name", "algo"),
    [
        ("ppo", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        ("ppo", {"policy_kwargs": {"net_arch": [], "share_features_extractor": False}}),
        ("sac", {"use_sde": True}),
        *((name, {"policy_kwargs": {"net_arch": [8], "layer_norm": True}}) for name in ("ppo", "td3", "droq")),
        ("a2c", {"policy_kwargs": {"activation_fn": "gelu"}}),
        ("td3", {"policy_kwargs": {"activation_fn": "elu", "net_arch": {"pi": [4], "qf": [6]}}}),
    ],
)
def test_a_stored_agent_keeps_its_architecture(tmp_path, name, algo):
    assert assert_acts_as_the_model_did(
        tmp_path / "agent", tiny_spec(name, algo=algo, env=shaped())
    ).policy.fast_forward


@pytest.mark.parametrize(
    ("name", "observations", "actions"),
    [("ppo", "dict", "multi_discrete"), ("dqn", "multi_discrete", "discrete"), ("qrdqn", "discrete", "discrete")],
)
def test_discrete_actions_come_from_numpy_whatever_the_observations(tmp_path, name, observations, actions):
    spec = tiny_spec(name, env=shaped(observations, actions))
    assert assert_acts_as_the_model_did(tmp_path / "agent", spec).policy.fast_forward


@pytest.mark.parametrize(
    ("name", "observations", "actions", "algo"),
    [
        *(("ppo", "dict", actions, {}) for actions in ("box", "multi_binary", "mixed")),
        *(("ppo", "box", actions, {"use_masks": True}) for actions in ("mixed", "multi_binary")),
        ("sac", "dict", "box", {}),
        *((name, "box", "box", {}) for name in ("tqc", "crossq", "recurrent_ppo")),
        ("recurrent_ppo", "dict", "discrete", {"use_masks": True}),
    ],
)
def test_the_quick_path_has_the_very_bits_of_sb3s_predict(tmp_path, name, observations, actions, algo):
    """Earlier releases stored scores that were played through `predict`."""
    env = shaped(observations, actions) | ({"id": f"{ENVS}:Masked"} if algo else {})
    stored_agent(tmp_path / "agent", tiny_spec(name, algo=algo, env=env), steps=32)
    policy = Agent.load(tmp_path / "agent").policy
    (slow := copy.copy(policy)).fast_forward = None
    runners, space = [PolicyRunner(each, rows=10) for each in (policy, slow)], policy.observations.own_space
    space.seed(0)
    for step in range(6):
        observed = [space.sample() for _ in range(10)]
        for runner in runners:
            runner.reset(step)
            for row, observation in enumerate(observed):
                runner.observe(row, observation)
            if algo:
                runner.masks[step, 0] = False
        np.testing.assert_equal(*(runner.act(deterministic=True) for runner in runners))
    assert policy.fast_forward


class ScaledImages(Steady):
    def __init__(self):
        super().__init__(continuous=True)
        self.observation_space = spaces.Dict(eye=spaces.Box(0, 1, (1, 36, 36)), arm=spaces.Box(0, 1, (2,)))

    def observe(self):
        return {key: self.np_random.random(own.shape, np.float32) for key, own in self.observation_space.items()}


def test_an_image_of_floats_in_a_dict_goes_through_its_cnn(tmp_path):
    spec = tiny_spec(algo={"policy_kwargs": {"normalize_images": False}}, env={"id": f"{__file__}:ScaledImages"})
    assert not assert_acts_as_the_model_did(tmp_path / "agent", spec).policy.fast_forward


@pytest.mark.parametrize("observations", sorted(Shaped.OBSERVATIONS.keys() - {"text"}))
def test_a_stored_agent_reads_any_kind_of_observation(tmp_path, observations):
    agent = assert_acts_as_the_model_did(tmp_path / "a", tiny_spec(env=shaped(observations, normalize=True)))
    assert agent.observation_space == Shaped.OBSERVATIONS[observations]()


@pytest.mark.parametrize(
    ("name", "observations"),
    [("ppo", "image"), ("ppo", "small_image"), ("ppo", "matrix"), ("ppo", "boxes"), ("dqn", "boxes")],
)
def test_frames_of_any_shape_are_stacked_as_in_training(tmp_path, name, observations):
    env = shaped(observations, "discrete" if name == "dqn" else "box", frame_stack=2, normalize=True)
    assert_acts_as_the_model_did(tmp_path / "agent", tiny_spec(name, env=env))


@pytest.mark.parametrize("actions", sorted(Shaped.ACTIONS.keys() - {"text", "unbounded", "mixed"}))
def test_a_stored_agent_gives_any_kind_of_action(tmp_path, actions):
    agent = assert_acts_as_the_model_did(tmp_path / "agent", tiny_spec(env=shaped(actions=actions)))
    assert agent.action_space == Shaped.ACTIONS[actions]()


@pytest.mark.parametrize(("name", "algo"), [("ppo", {}), ("ppo", {"use_sde": True}), ("sac", {"use_sde": True})])
def test_sampled_actions_vary_between_episodes_and_stay_in_the_space(tmp_path, name, algo):
    stored_agent(tmp_path / "agent", tiny_spec(name, algo=algo, env=shaped()))
    agent, actions = Agent.load(tmp_path / "agent"), []
    torch.manual_seed(0)
    for _ in range(8):
        agent.reset()
        actions.append(agent.act(np.ones(3), deterministic=False))
    assert all(action in agent.action_space for action in actions)
    assert len(set(map(tuple, actions))) > 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "agent"
    stored_agent(folder, tiny_spec(env={"id": f"{ENVS}:Steady", "kwargs": {"length": 3, "reward": 2}}))
    return folder


def test_loading_and_acting_leave_the_global_generators_alone(folder):
    before = GlobalState.capture()
    Agent.load(folder).act([0.0, 0.0])
    assert before.matches(GlobalState.capture())


def test_make_env_lays_kwargs_over_the_stored_ones(folder):
    env = Agent.load(folder).make_env(length=8).unwrapped
    assert (env.length, env.reward) == (8, 2)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(3), r"has shape \(3,\), but its space has \(2,\)"),
        (np.zeros((4, 2)), r"has shape \(4, 2\)"),
        (None, "this is not one"),
        ((np.zeros(2), {}), "Unpack it first"),
    ],
)
def test_act_explains_what_is_not_an_observation(folder, observation, message):
    with pytest.raises(AgentError, match=message):
        Agent.load(folder).act(observation)


def test_threads_may_share_an_agent_without_memory_and_a_copy_acts_alike(tmp_path):
    stored_agent(tmp_path / "agent", tiny_spec("sac"))
    agent, observations = pipeline.load_agent(tmp_path / "agent"), np.random.default_rng(0).normal(size=(2000, 3))
    twin, interval = copy.deepcopy(agent), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            np.testing.assert_array_equal(list(pool.map(agent.act, observations)), list(map(twin.act, observations)))
    finally:
        sys.setswitchinterval(interval)
