"""The C export acts as the agent does, and refuses bad input."""

import csv
import shutil
import subprocess

import numpy as np
import pytest

from pipeline.agent.agent import Agent
from pipeline.envs import signals
from pipeline.envs.masks import masks_for
from pipeline.errors import InputError
from pipeline.exchange.export.c import export as to_c
from pipeline.exchange.export.subject import Subject
from pipeline.exchange.export.wrappers import Absorbed
from pipeline.exchange.export.write import export
from tests.support.games import GAMES
from tests.support.jobs import ENVS, stored_agent, tiny_spec
from tests.support.plants import PLANTS
from tests.support.worlds import WORLDS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not to_c.has_compiler(), reason="needs a C compiler")]
STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-O2"
CORTEX_M4 = "arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 50}
SCALED = {"normalize": {"unit_free": True}, "rescale_actions": True}


def world(actions, observations="box"):
    return {"id": f"{WORLDS}:Single", "kwargs": {"actions": actions, "observations": observations}}


def network(**more):
    return {"policy_kwargs": {"net_arch": [32, 32], **more}}


def rarely(*case):
    return pytest.param(*case, marks=pytest.mark.long)


FAMILIES = [
    ("ppo", network(), PENDULUM | SCALED | {"frame_stack": 3, "frame_stack_padding": "reset"}),
    ("ppo", network(layer_norm=True, activation_fn="elu"), world("mixed", "dict")),
    ("recurrent_ppo", network(lstm_hidden_size=8, n_lstm_layers=2), PENDULUM | {"normalize": True}),
    ("dqn", network() | {"dueling": True, "use_masks": True}, world("masked", "discrete")),
    ("crossq", network(), PENDULUM | {"frame_stack": 2}),
    *(rarely(name, network(), PENDULUM | SCALED) for name in ("sac", "td3", "ddpg", "tqc", "droq", "trpo", "acktr")),
    *(rarely(name, network(), {}) for name in ("a2c", "vpg", "a3c", "qrdqn")),
    *(rarely("a2c", network(activation_fn=each), PENDULUM) for each in ("relu", "leaky_relu", "gelu", "silu")),
    rarely("ppo", network(squash_output=True) | {"use_sde": True}, PENDULUM),
    rarely("sac", network() | {"use_sde": True}, PENDULUM),
    rarely("maskable_ppo", network(), world("masked")),
    rarely("ppo", network() | {"use_masks": True}, world("masked", "dict")),
    rarely("ppo", network(), world("multi_discrete", "image")),
    rarely("recurrent_ppo", network(lstm_hidden_size=8), world("discrete", "dict")),
    rarely("ppo", network(), {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "tuple", "actions": "matrix"}}),
]


def exported(folder, name="ppo", algo=None, env=None):
    stored_agent(folder / "agent", tiny_spec(name, algo=algo, env=env), steps=200)
    agent = Agent.load(folder / "agent")
    return agent, " ".join(export(agent, "c", folder / "c"))


def runner_of(agent, folder):
    return to_c.Runner(Subject(agent, agent.policy, folder / "c", Absorbed()))


def assert_compiles_cleanly_and_passes_its_test(folder):
    subprocess.run(["cc", *STRICT, "policy.c", "test_policy.c", "-lm"], cwd=folder, check=True)
    assert "steps agree" in subprocess.check_output(["./a.out"], cwd=folder, text=True)
    if shutil.which(CORTEX_M4[0]):
        subprocess.run([*CORTEX_M4, *STRICT, "-c", "policy.c"], cwd=folder, check=True)


@pytest.mark.parametrize(("name", "algo", "env"), FAMILIES)
def test_it_matches_act_over_whole_episodes(tmp_path, name, algo, env):
    agent, said = exported(tmp_path, name, algo, env)
    assert "in 200 of 200 steps" in said
    assert_compiles_cleanly_and_passes_its_test(tmp_path / "c")
    played, (low, high, _) = agent.make_env(), signals.bounds_of(agent.action_space)
    for seed in range(5):
        agent.reset()
        in_c, observation, ends = runner_of(agent, tmp_path), played.reset(seed=1000 + seed)[0], ()
        while not any(ends):
            masks = masks_for(played, None) if agent.mask_size(None) else None
            action = agent.act(observation, action_masks=masks)
            assert (
                abs(in_c(observation, masks) - signals.row_of(agent.action_space, action)) <= 1e-5 * (high - low)
            ).all()
            observation, _, *ends, _ = played.step(action)


def test_the_wrappers_of_an_onnx_file_are_inside_and_sensors_are_not(tmp_path):
    wrappers = [{"SensorNoise": {"std": 0.1}}, {"RescaleObservation": {"min_obs": 0, "max_obs": 5}}]
    wrappers += [{"RescaleAction": {"min_action": 10, "max_action": 12}}, "TimeAwareObservation"]
    wrappers += [{"FrameStackObservation": {"stack_size": 3}}, "FlattenObservation", {"DiscretizeAction": {"bins": 5}}]
    _, said = exported(tmp_path, env=PENDULUM | {"wrappers": wrappers})
    assert "in 200 of 200 steps" in said and "lacks" not in said and "env.rescale_actions=true" in said
    assert_compiles_cleanly_and_passes_its_test(tmp_path / "c")


def test_bad_input_is_refused_and_unfamiliar_input_is_flagged(tmp_path):
    names = {"observation_names": ["=price */ €"], "action_names": ["rate"]}
    agent, _ = exported(tmp_path, env={"id": f"{PLANTS}:Pump", "frame_stack": 2} | names)
    assert_compiles_cleanly_and_passes_its_test(tmp_path / "c")
    in_c, statuses = runner_of(agent, tmp_path), []
    for price in (1.0, np.nan, np.inf, 1.9, 2.1, -0.1):
        action = in_c([price], None)
        statuses.append(in_c.status)
        assert action == pytest.approx(agent.act([price]) if np.isfinite(price) else [np.nan], abs=1e-5, nan_ok=True)
    assert statuses == [0, -1, -1, 0, 1, 1]
    assert "=price */ €: from 0.5 to 1.5, and from 0.5" in (tmp_path / "c/model_card.md").read_text()
    with (tmp_path / "c/test_vectors.csv").open() as file:
        assert next(csv.reader(file)) == ["episode", " =price */ €", "rate"]

    source = tmp_path / "c/policy.c"
    source.write_text(source.read_text().replace("+= factor", "+= 1 + factor"))
    with pytest.raises(subprocess.CalledProcessError, match=r"a\.out"):
        assert_compiles_cleanly_and_passes_its_test(tmp_path / "c")


def test_each_of_several_policies_is_written_even_with_no_compiler(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        agent, said = exported(tmp_path, env={"id": f"{GAMES}:Relay"})
    assert "not verified, since there is no compiler" in said
    for name in agent.policies:
        assert_compiles_cleanly_and_passes_its_test(tmp_path / "c" / name)


def test_a_cnn_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="has a CNN"):
        exported(tmp_path, env={"id": f"{ENVS}:Shaped", "kwargs": {"observations": "image"}})
    assert not (tmp_path / "c").exists()
