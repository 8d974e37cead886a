"""The samples are today's models, rewritten as SB3 0.x and 1.x saved them."""

import base64
import io
import json
import pickle
import sys
import zipfile
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
import yaml
from gymnasium import spaces
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from pipeline.agent.agent import Agent
from pipeline.errors import AgentError, InputError
from pipeline.exchange.sb3_import import old_pickles, zoo_env
from pipeline.exchange.sb3_import.from_sb3 import import_zip
from pipeline.exchange.sb3_import.imported import ImportRequest
from tests.support.config import write

ON_POLICY = ("A2C", "PPO", "TRPO", "RecurrentPPO")


class Reduced:
    """Pickles as a function, its arguments and a state."""

    def __init__(self, *parts):
        self.parts = parts

    def __reduce__(self):
        return self.parts

    def __call__(self):
        """It may itself be the function of another."""


class Named(Reduced):
    """Pickles as a module and a name in it, neither of which need exist."""


GENERATORS = {
    "RandomState": Named("numpy.random._pickle", "__randomstate_ctor"),
    "Generator": Named("numpy.random._pickle", "__generator_ctor"),
    "gym's": Named("gym.utils.seeding", "RandomNumberGenerator._generator_ctor"),
    "gym's, through getattr": Reduced(
        getattr, (Named("gym.utils.seeding", "RandomNumberGenerator"), "_generator_ctor")
    ),
}


class OldPickler(pickle._Pickler):
    generator = GENERATORS["RandomState"]

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Named):
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*value.parts).encode())
        elif isinstance(value, spaces.Space):
            kind = type(value).__name__
            state = {key: each for key, each in vars(value).items() if key in ("low", "high", "n", "nvec", "spaces")}
            generator = Reduced(self.generator, ("MT19937",), {"state": "of another NumPy"})
            self.save(Named(f"gym.spaces.{kind.lower()}", kind))
            self.write(pickle.EMPTY_TUPLE + pickle.NEWOBJ)
            self.save(state | {"shape": value.shape, "dtype": value.dtype, "np_random": generator})
            self.write(pickle.BUILD)
        else:
            super().save(value)


def old_pickle(value):
    OldPickler(stream := io.BytesIO(), 4).dump(value)
    return stream.getvalue()


def model_of(name, venv, policy="MlpPolicy", **kwargs):
    small = {"n_steps": 128} if name in ON_POLICY else {} if name == "ARS" else {"buffer_size": 8}
    algorithm = getattr(sb3, name, None) or getattr(sb3_contrib, name)
    return algorithm("MlpLstmPolicy" if name == "RecurrentPPO" else policy, venv, policy_kwargs=kwargs, seed=0, **small)


def save_old(model, file, kwargs=None, rename=lambda name: name):
    """A tensor that `rename` gives no name is left out."""
    model.save(stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        data = json.loads(archive.read("data"))
    for key in ("observation_space", "action_space"):
        data[key] = {":serialized:": base64.b64encode(old_pickle(getattr(model, key))).decode()}
    data["policy_kwargs"] = data["policy_kwargs"] if kwargs is None else kwargs
    weights = {rename(name): each for name, each in model.policy.state_dict().items() if rename(name)}
    torch.save(weights, stream := io.BytesIO())
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", stream.getvalue())
    return file


def write_record(folder, env, **config):
    write(folder / "config.yml", yaml.dump(OrderedDict(config)))
    write(folder / "args.yml", yaml.dump(OrderedDict(env=env, env_kwargs=None)))


def imported(file, **env):
    import_zip(ImportRequest(file, file.with_suffix(".agent"), env, {}))
    return Agent.load(file.with_suffix(".agent"))


def assert_acts_alike(agent, model, venv):
    venv.seed(5)
    seen, env, memory = venv.reset(), agent.make_env(), None
    observation, _ = env.reset(seed=5)
    for _ in range(7):
        actions, memory = model.predict(seen, memory, deterministic=True)
        np.testing.assert_allclose(agent.act(observation), actions[0], atol=1e-5)
        seen, observation = venv.step(actions)[0], env.step(actions[0])[0]


def warmed(venv):
    normalizer = VecNormalize(venv)
    normalizer.reset()
    for _ in range(20):
        normalizer.step(np.array([venv.action_space.sample()]))
    normalizer.training = False
    return normalizer


@pytest.mark.parametrize("generator", GENERATORS)
def test_old_spaces_become_gymnasiums_without_importing_gym(monkeypatch, generator):
    monkeypatch.setattr(OldPickler, "generator", GENERATORS[generator])
    monkeypatch.setitem(sys.modules, "gym", None)
    choices = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 5])])
    space = spaces.Dict([("z", spaces.Box(-np.inf, 2, (2,), np.float64)), ("a", choices)])

    loaded = old_pickles.loads(old_pickle(space))
    assert (loaded, list(loaded), type(loaded["z"])) == (space, ["z", "a"], spaces.Box)
    assert loaded.sample() in space


def test_a_gymnasium_space_keeps_its_generator():
    space = spaces.Discrete(10**9, seed=1)
    assert old_pickles.loads(pickle.dumps(space)).sample() == space.sample()


@pytest.mark.parametrize("name", [*ON_POLICY, "DQN", "QRDQN", "SAC", "TD3", "DDPG", "TQC"])
def test_an_old_zoo_run_acts_as_it_did_with_its_statistics(tmp_path, name):
    env_id = "CartPole-v1" if "DQN" in name else "Pendulum-v1"
    normalizer = warmed(make_vec_env(env_id, wrapper_class=TimeFeatureWrapper))
    model = model_of(name, normalizer, net_arch=[8])
    critics = {"n_critics": 1} if name == "DDPG" else {}
    file = save_old(model, tmp_path / "model.zip", {"net_arch": [8], "sde_net_arch": None, "device": "cuda"} | critics)
    write_record(tmp_path / env_id, env_id, normalize=True, env_wrapper="utils.wrappers.TimeFeatureWrapper")
    state = {
        key: each for key, each in normalizer.__getstate__().items() if key not in ("norm_obs_keys", "render_mode")
    }
    (tmp_path / env_id / "vecnormalize.pkl").write_bytes(old_pickle(Reduced(object.__new__, (VecNormalize,), state)))

    agent = imported(file)
    assert agent.policy.manifest.algo.replace("_", "") == name.lower()
    assert_acts_alike(agent, model, normalizer)


def test_shared_layers_are_copied_into_both_heads(tmp_path):
    model = model_of("PPO", venv := make_vec_env("Pendulum-v1"), net_arch={"pi": [8, 7, 6], "vf": [8, 7]})
    old = {"policy_net.0": "shared_net.0", "policy_net.2": "shared_net.2", "policy_net.4": "policy_net.0"}

    def rename(name):
        layer = ".".join(name.split(".")[1:3])
        return None if "mlp_extractor.value_net" in name else name.replace(layer, old.get(layer, layer))

    agent = imported(save_old(model, tmp_path / "a.zip", {"net_arch": [8, 7, {"pi": [6]}]}, rename), id="Pendulum-v1")
    assert_acts_alike(agent, model, venv)
    assert agent.policy.network.mlp_extractor.value_net[2].weight.equal(model.policy.mlp_extractor.policy_net[2].weight)


def test_the_first_releases_critics_and_default_layers_are_understood(tmp_path):
    model = model_of("TD3", venv := make_vec_env("Pendulum-v1"), net_arch=[])
    file = save_old(model, tmp_path / "a.zip", {}, lambda name: name.replace("qf0", "q1_net").replace("qf1", "q2_net"))
    assert_acts_alike(imported(file, id="Pendulum-v1"), model, venv)


@pytest.mark.parametrize("given", [{}, {"id": "ALE/Pong-v5", "kwargs": {"repeat_action_probability": 0.0}}])
def test_an_atari_run_sees_the_frames_that_it_did(tmp_path, given):
    gym.register_envs(pytest.importorskip("ale_py"))
    venv = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
    model = model_of("A2C", venv, "CnnPolicy", features_extractor_kwargs={"features_dim": 8})
    file = save_old(model, tmp_path / "a.zip", {"features_extractor_kwargs": {"features_dim": 8}}, without_copies)
    wrappers = ["stable_baselines3.common.atari_wrappers.AtariWrapper"]
    write_record(tmp_path / "Pong", "PongNoFrameskip-v4", frame_stack=4, env_wrapper=wrappers)

    agent, inputs = imported(file, **given), []
    for network in (model.policy, agent.policy.network):
        network.features_extractor.register_forward_pre_hook(lambda _, batch: inputs.append(batch[0]))
    assert_acts_alike(agent, model, venv)
    assert inputs[-1].shape == (1, 4, 84, 84)
    assert inputs[-1].equal(inputs[-2])


def without_copies(name):
    return None if name.startswith(("pi_", "vf_")) else name


def test_a_retired_env_is_played_in_its_successor_only_on_request(tmp_path):
    venv = VecFrameStack(make_vec_env("Pendulum-v1", env_kwargs={"g": 3.0}), 2)
    model = model_of("A2C", venv)
    model.observation_space = spaces.Box(-np.inf, np.inf, (6,))  # as an earlier version may have had it
    file = save_old(model, tmp_path / "a.zip")
    write_record(tmp_path, "Pendulum-v0", frame_stack=2, env_kwargs={"g": 3.0})
    write(tmp_path / "env_kwargs.yml", "{}")  # as on Hugging Face

    with pytest.raises(InputError, match="Pendulum-v0 is retired. Add env.id=Pendulum-v1 "):
        imported(file)
    assert_acts_alike(imported(file, id="Pendulum-v1"), model, venv)


def test_the_nearest_version_is_named_rather_than_the_latest():
    with pytest.raises(InputError, match="Add env.id=Hopper-v4 "):
        zoo_env.build(zoo_env.env_spec({"id": "Hopper-v3"}, {}))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rl_zoo3.wrappers.TimeFeatureWrapper", "sb3_contrib.common.wrappers.TimeFeatureWrapper"),
        ("utils.wrappers.HistoryWrapper", "rl_zoo3.wrappers.HistoryWrapper"),
        ("utils.wrappers.Mine", "utils.wrappers.Mine"),
        ("gym.wrappers.time_limit.TimeLimit", "gymnasium.wrappers.TimeLimit"),
    ],
)
def test_a_wrapper_is_found_where_it_is_today(old, new):
    record = {"env": "CartPole-v1", "env_kwargs": {}, "env_wrapper": [{old: {"n": 2}}]}
    assert zoo_env.env_spec({}, record).wrappers == ({new: {"n": 2}},)


@pytest.mark.parametrize(("key", "name"), [("env_wrapper", "gym.wrappers.FrameStack"), ("vec_env_wrapper", "my.Vec")])
def test_a_wrapper_that_cannot_be_applied_is_refused_until_it_is_replaced(key, name):
    record = {"env": "CartPole-v1", "env_kwargs": {}, key: name}
    with pytest.raises(AgentError, match=f"{name}.*env.wrappers"):
        zoo_env.env_spec({}, record)
    assert zoo_env.env_spec({"wrappers": ["ClipReward"]}, record).wrappers == ("ClipReward",)


def test_another_algorithm_is_named_before_anything_else_fails(tmp_path):
    file = save_old(model_of("ARS", make_vec_env("Pendulum-v1")), tmp_path / "a.zip")
    write_record(tmp_path / "run", "Gone-v0", env_wrapper="gym.wrappers.Gone")
    with pytest.raises(AgentError, match="trained with ARS, "):
        imported(file)


def test_noise_with_a_network_of_its_own_is_refused(tmp_path):
    model = model_of("PPO", make_vec_env("Pendulum-v1"))
    model.policy.sde_features_extractor = torch.nn.Sequential(torch.nn.Linear(3, 64))
    with pytest.raises(AgentError, match="sde_net_arch"):
        imported(save_old(model, tmp_path / "a.zip", {"sde_net_arch": [64]}), id="Pendulum-v1")


class Seen(gym.Env):
    SPACES = {
        "keys": spaces.Dict([("b", spaces.Box(0, 1, (2,))), ("a", spaces.Box(0, 1, (3,)))]),
        "pixels": spaces.Box(0, 255, (1, 4, 4), np.uint8),
    }

    def __init__(self, kind):
        self.observation_space, self.action_space = self.SPACES[kind], spaces.Discrete(2)


@pytest.mark.parametrize(("kind", "policy"), [("keys", "MultiInputPolicy"), ("pixels", "MlpPolicy")])
def test_a_network_whose_weights_fit_but_would_get_other_inputs_is_refused(tmp_path, monkeypatch, kind, policy):
    monkeypatch.setitem(gym.registry, "Seen-v0", gym.envs.registration.EnvSpec("Seen-v0", Seen, kwargs={"kind": kind}))
    model = model_of("A2C", Seen(kind), policy)
    (tmp_path / "a_vecnormalize.pkl").write_bytes(old_pickle(VecNormalize(model.env)))
    with pytest.raises(AgentError, match=kind):
        imported(save_old(model, tmp_path / "a.zip"), id="Seen-v0")
