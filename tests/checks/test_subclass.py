"""A user's algorithm class has its parent's traits, and keeps the identity that release 091b1f8 gave it."""

import pytest
import yaml

from pipeline.checks.model import check_config
from pipeline.config.hydra.overrides import KeyOverride
from pipeline.config.stored import laid_over
from pipeline.records import read_config
from tests.support.config import job, problem, write
from tests.support.jobs import ENVS, finished_job, learner_of, new_job, settled

SOURCE = """
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

class Same(PPO): pass
class MySAC(SAC): pass
class MyDQN(DQN): pass

class Small(DQN):
    def __init__(self, *arguments, volume=3, api_key="hunter2", shape=(1, 2), **kwargs):
        kwargs.setdefault("gamma", 0.5)
        super().__init__(*arguments, buffer_size=100, **kwargs)

class OwnMasks(PPO):
    def __init__(self, *arguments, use_masks=False, ent_coef=0.0, **kwargs):
        super().__init__(*arguments, **kwargs)
        self.told = use_masks, ent_coef

class OwnLoop(PPO):
    def learn(self, *arguments, **options):
        return super().learn(*arguments, **options)

class Bypass(DQN):
    def __init__(self, policy, env, **kwargs):
        OffPolicyAlgorithm.__init__(self, policy, env, 1e-3, **kwargs)
"""
MASKED, RELAY = f"env.id={ENVS}:Masked", "env.id=tests.support.games:Relay"
IMAGES = (f"env.id={ENVS}:Shaped", "env.kwargs.observations=image")
TINY = ("algo.n_steps=16", "algo.batch_size=16", "train.total_timesteps=32", "train.checkpoint_every=32")
TINY += ("eval.episodes=2", "eval.max_episodes=2", "eval.test_episodes=2")


@pytest.fixture(autouse=True)
def _classes(workdir):
    write(workdir / "own.py", SOURCE)


def own(name, *words):
    return job(f"algo=own.py:{name}", *words)


def test_arguments_have_the_parents_types():
    model = learner_of(settled(own("MySAC", "env=pendulum", "algo.ent_coef=auto_0.1", "algo.buffer_size=8"))).model
    assert model.log_ent_coef.exp().item() == pytest.approx(0.1)
    found = check_config(own("Same", "algo.ent_coef=auto_0.1", "algo.normalize_advantage=maybe")).problems
    assert [each.key for each in found] == ["algo.ent_coef", "algo.normalize_advantage"]
    assert "no such key" in problem("algo=own.py:Same", "algo.subclass.parent=sac")


def test_an_argument_that_the_class_declares_is_its_own():
    spec = settled(own("OwnMasks", MASKED, "algo.use_masks=true", "algo.ent_coef=auto"))
    assert learner_of(spec).model.told == (True, "auto") and not spec.algo.adds_masks


def test_the_buffer_is_estimated_from_the_size_that_the_parent_gets():
    budget, transition = "train.total_timesteps=1e9", 2 * 36 * 40 * 3
    assert check_config(own("MyDQN", *IMAGES, budget)).memory == 10**6 * transition
    assert check_config(own("Small", *IMAGES, budget)).memory == 100 * transition
    (found,) = check_config(own("MyDQN", *IMAGES, budget, "env.frame_stack=1000")).problems
    assert found.startswith("algo.buffer_size: the buffer would grow to 8,640.0 GB")


def test_unused_masks_get_the_parents_warning_whose_fixes_work(tmp_path):
    (warning,) = check_config(own("Same", MASKED)).warnings
    assert "has action masks, which own.py:Same will not use. Add algo.use_masks=true" in warning
    quiet = check_config(own("Same", MASKED, "algo.use_masks=false"))
    assert not quiet.warnings and quiet.spec.name == settled(own("Same", MASKED)).name
    doors = own("Same", "env.id=tests.support.actions:Doors", "algo.use_masks=true", *TINY)  # it asserts its masks
    assert finished_job(tmp_path, doors).result.status == "finished"


def test_spaces_are_the_parents_unless_its_constructor_is_bypassed():
    (found,) = check_config(own("MyDQN", "env=pendulum")).problems
    assert "own.py:MyDQN needs Discrete actions" in found
    traits = check_config(own("Bypass", *IMAGES)).spec.algo.traits
    assert (traits.base, traits.family) == (None, "off_policy")


@pytest.mark.parametrize("env", [RELAY, "env.id=tests.support.actions:Dispatch"])
def test_a_class_that_changes_nothing_trains_as_its_parent_on_several_agents_and_mixed_actions(tmp_path, env):
    specs = own("Same", env, *TINY), job("algo=ppo", "preset=none", "train.engine=sb3", env, *TINY)
    ours, parents = (finished_job(tmp_path, spec).result for spec in specs)
    assert ours.status == "finished" and ours.weights_sha256 == parents.weights_sha256


def test_a_loop_that_several_agents_would_bypass_is_refused():
    (found,) = check_config(own("OwnLoop", RELAY)).problems
    assert "overrides neither learn nor collect_rollouts" in found


def test_the_stored_config_lists_the_defaults_outside_of_the_identity(tmp_path):
    stored = new_job(tmp_path, own("Small", "algo.batch_size=32"))
    listed = yaml.safe_load(stored.config_file.read_text())["algo"]
    expected = {"volume": 3, "shape": [1, 2], "gamma": 0.5, "buffer_size": 100, "batch_size": 32, "tau": 1.0}
    assert listed.items() >= expected.items() and not listed.keys() & {"api_key", "seed", "verbose"}

    spec = stored.spec
    assert (spec.name, spec.preset, spec.train.engine) == ("Small-CartPole-v1-fcfeafbb-seed0", "none", "sb3")
    assert spec.algo.arguments == {"batch_size": 32} and learner_of(spec).model.gamma == 0.5
    released = spec.replace(algo=spec.algo.replace(subclass=None))
    assert settled(laid_over(released, [], [])[1]) == settled(laid_over(spec, [], [])[1]) == spec
    assert settled(laid_over(spec, [KeyOverride("algo.tau", 1.0)], [])[1]).name != spec.name

    stored.config_file.write_text(stored.config_file.read_text().replace("tau: 1.0", "tau: 0.25", 1))
    assert read_config(stored.config_file).algo.arguments == {"batch_size": 32, "tau": 0.25}
