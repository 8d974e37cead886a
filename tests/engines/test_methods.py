"""Subclasses of `pipeline.methods`, on both engines."""

import numpy as np
import pytest
import torch

from pipeline import load_agent
from pipeline.agent.policy import network_tensors
from pipeline.checks.model import check_config
from pipeline.learners.build import prepare_process
from pipeline.training import resume_state
from tests.support import methods
from tests.support.config import job, problem, resolved
from tests.support.jobs import finished_job, learner_of, settled
from tests.support.methods import METHODS
from tests.support.worlds import WORLDS

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
ENGINES = pytest.mark.parametrize("engine", ["fused", "torch"])
_ON_POLICY = ["algo.n_steps=16"]
_OFF_POLICY = ["algo.buffer_size=200", "algo.learning_starts=15", "algo.batch_size=8", "algo.train_freq=16"]
_CONTINUOUS = [*_OFF_POLICY, "env.id=Pendulum-v1", "algo.gradient_steps=2"]
SMALL = {
    **{"ppo": [*_ON_POLICY, "algo.batch_size=6", "algo.n_epochs=2"], "a2c": _ON_POLICY, "dqn": _OFF_POLICY},
    **dict.fromkeys(["sac", "td3"], _CONTINUOUS),
}
MASKED, MIXED = (
    [f"env.id={WORLDS}:Single", "env.kwargs.observations=box", f"env.kwargs.actions={each}"]
    for each in ("masked", "mixed")
)


def spec_of(algo, parent, *words):
    name = algo if algo in SMALL or ":" in algo else f"{METHODS}:{algo}"
    return job(f"algo={name}", "preset=none", "algo.policy_kwargs.net_arch=[8]", *SMALL[parent], *words)


def weights_after_each_update(algo, parent, *words):
    prepare_process(0)
    model = learner_of(settled(spec_of(algo, parent, *words))).model
    yield network_tensors(model.policy)
    for _ in range(4):
        yield network_tensors(model.learn(16, reset_num_timesteps=False).policy)


def assert_same_updates(ours, theirs, atol=1e-5):
    ours, theirs = list(ours), list(theirs)
    assert any((theirs[0][name] != theirs[-1][name]).any() for name in theirs[0])
    for own, other in zip(ours, theirs, strict=True):
        for name in other:
            np.testing.assert_allclose(own[name], other[name], atol=atol, rtol=0, err_msg=name)


@ENGINES
@pytest.mark.parametrize("parent", SMALL)
def test_a_class_that_overrides_nothing_gives_its_parents_weights_exactly(parent, engine):
    runs = (
        weights_after_each_update(each, parent, f"train.engine={engine}")
        for each in (f"pipeline.methods:{parent.upper()}", parent)
    )
    assert_same_updates(*runs, atol=0)


@ENGINES
@pytest.mark.parametrize(
    ("algo", "words"),
    [
        *((f"Restated{parent.upper()}", []) for parent in SMALL),
        ("RestatedPPO", ["env.id=Pendulum-v1", "algo.use_sde=true", "algo.ent_coef=0.1"]),
        ("RestatedPPO", [*MASKED, "algo.use_masks=true"]),
        ("RestatedA2C", MIXED),
        ("RestatedSAC", ["algo.use_sde=true", "algo.n_steps=3", "algo.policy_kwargs.n_critics=3"]),
        ("RestatedDQN", ["algo.double_q=true", "algo.dueling=true", "algo.target_update_interval=40"]),
        ("ThroughTorchPPO", [*MASKED, "algo.use_masks=true", "env.kwargs.observations=dict"]),
        ("ThroughTorchTD3", []),
        ("ThroughTorchDQN", []),
    ],
)
def test_a_restated_loss_matches_each_update(algo, words, engine):
    parent = algo[-3:].lower()
    assert_same_updates(
        *(weights_after_each_update(a, parent, f"train.engine={engine}", *words) for a in (algo, parent))
    )


def test_a_restated_dqn_keeps_its_masks_and_the_weights_of_prioritised_replay():
    words = *MASKED, "algo.use_masks=true", "algo.prioritized_replay=true", "algo.gradient_steps=4"
    assert_same_updates(*(weights_after_each_update(algo, "dqn", *words) for algo in ("RestatedDQN", "dqn")))


@ENGINES
@pytest.mark.parametrize(
    ("algo", "parent", "words"),
    [("EntropyInLoss", "ppo", "algo.ent_coef=0.1"), ("HalfGamma", "td3", "algo.gamma=0.495")],
)
def test_another_loss_trains_as_the_setting_that_it_amounts_to(algo, parent, words, engine):
    common = f"train.engine={engine}", "algo.learning_rate=0.01"
    own, changed, unchanged = (
        list(weights_after_each_update(*each, *common))
        for each in ((algo, parent), (parent, parent, words), (parent, parent))
    )
    assert_same_updates(own, changed)
    with pytest.raises(AssertionError):
        assert_same_updates(own, unchanged)


def test_td3_on_the_torch_engine_is_sb3s():
    assert_same_updates(*(weights_after_each_update("td3", "td3", f"train.engine={each}") for each in ("torch", "sb3")))


@ENGINES
def test_a_value_that_after_update_assigns_is_the_one_that_acts_and_trains(engine):
    model = learner_of(settled(spec_of("Assigning", "ppo", f"train.engine={engine}"))).model.learn(16)
    model.ep_info_buffer.clear()
    model.learn(64, reset_num_timesteps=False)
    assert max(episode["l"] for episode in list(model.ep_info_buffer)[1:]) < 12  # always pushing right


@ENGINES
def test_resets_and_the_classes_own_state_resume_exactly(engine, tmp_path):
    spec = settled(spec_of("Resetting", "sac", f"train.engine={engine}"))
    (first := learner_of(spec)).model.learn(32)
    resume_state.save(tmp_path / "state", first, resume_state.LoopState())
    expected = network_tensors(first.model.learn(32, reset_num_timesteps=False).policy)
    start = resume_state.restore(tmp_path / "state", learner_of(spec))
    start.restore_rng()
    model = start.learner.model.learn(32, reset_num_timesteps=False)
    assert all((expected[name] == own).all() for name, own in network_tensors(model.policy).items())
    steps = (
        model.optimisers["actor"].steps[0]
        if engine == "fused"
        else model.actor.optimizer.state[model.actor.mu.bias]["step"]
    )
    assert (model._updates, steps) == (4, 2)


@ENGINES
@pytest.mark.parametrize(
    ("algo", "parent", "message"),
    [
        ("Raising", "ppo", "Raising.value_loss raised AttributeError: this batch has no values. Did you mean value?"),
        ("Unreduced", "ppo", "must return the shape (), not (7,). Return a mean."),
        ("Detached", "ppo", "has no gradient. Compute it from batch.log_prob or batch.entropy"),
        ("Dividing", "a2c", "is NaN or inf on its first batch"),
        ("Column", "sac", "Column.target must return the shape (7,), not (7, 1)"),
        ("Number", "dqn", "must return a torch tensor, not float"),
        ("Replacing", "ppo", "has replaced a layer or a parameter"),
    ],
)
def test_the_check_finds_a_faulty_hook(algo, parent, message, engine):
    (found,) = check_config(spec_of(algo, parent, f"train.engine={engine}")).problems
    assert message in found


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["algo.epsilon=wide"], "algo.epsilon: must be a number"),
        (["algo.kind=other"], "algo.kind: must be 'plain' or 'abs'"),
        (["train.engine=sb3"], "cannot run a subclass of pipeline.methods"),
        (["algo.rollout_buffer_class=RolloutBuffer"], "cannot run with algo.rollout_buffer_class"),
        ([f"algo={METHODS}:Clashing"], "the algorithm has an attribute network of its own"),
    ],
)
def test_the_check_refuses_a_setting_that_the_class_cannot_have(words, message):
    (found,) = check_config(spec_of("SPO", "ppo", *words)).problems
    assert message in found


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["WrongHook"], "WrongHook.actor_loss is no hook"),
        (["OwnTrain"], "overrides _sample_action, which an engine may bypass"),
        (["Classy"], "Classy.policy_kwargs is not plain data"),
        (["NoDefault"], "NoDefault.beta has no default"),
        (["SPO", "algo.epsilom=1"], "Did you mean epsilon?"),
        (["SPO", "algo.power=1.5"], "must be a whole number"),
        (["SPO", "algo.title=x"], "takes no such argument"),
        (["SPO", "algo.n_steps=0"], "must be at least 1"),
    ],
)
def test_a_mistake_in_a_class_or_its_arguments_is_named(words, message):
    assert message in problem(f"algo={METHODS}:{words[0]}", *words[1:])


def test_a_method_has_its_parents_preset_beneath_its_own_values():
    parent, method = job("algo=ppo"), job(f"algo={METHODS}:SPO")
    own = {"epsilon": 0.2, "power": 2, "kind": "abs", "vf_coef": 0.25}
    assert method.algo.arguments == parent.algo.arguments | own
    assert (method.preset, method.env, method.train) == ("tuned/ppo.yml", parent.env, parent.train)
    assert job(f"algo={METHODS}:SPO", "algo.vf_coef=1").algo.arguments["vf_coef"] == 1


def test_two_spellings_of_a_field_are_one_config():
    keys = [settled(spec_of("SPO", "ppo", f"algo.epsilon={each}")).config_key for each in ("1", "1.0", "0.5")]
    assert keys[0] == keys[1] != keys[2]


def test_a_plain_subclass_gets_its_parents_preset_only_on_request():
    assert job(f"algo={METHODS}:Plain").algo.arguments == {}
    asked = job(f"algo={METHODS}:Plain", "preset=ppo")
    assert (
        asked.preset == "tuned/ppo.yml" and asked.algo.arguments["n_steps"] == job("algo=ppo").algo.arguments["n_steps"]
    )
    assert job(f"algo={METHODS}:Plain", "preset=ppo", "env.id=Blackjack-v1").preset == job("env.id=Blackjack-v1").preset


def test_an_argument_applies_to_the_algorithms_of_a_grid_that_take_it():
    algos = f"algo=a2c,ppo,{METHODS}:SPO,{METHODS}:Plain"
    found = resolved("-m", algos, "algo.epsilon=0.3", "algo.n_epochs=3", "algo.beta=2")
    values = [[each.algo.arguments.get(key) for key in ("epsilon", "n_epochs", "beta")] for each in found.jobs]
    assert values == [[None, None, None], [None, 3, None], [0.3, 3, None], [None, 3, 2]]
    assert "a2c takes no algo.n_epochs, so that applies only to the other algorithms." in found.notes


def test_a_method_refuses_to_train_without_an_engine():
    with pytest.raises(TypeError, match="only the pipeline can train SPO"), torch.random.fork_rng():
        methods.SPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8).learn(8)


def test_a_method_trains_several_agents_with_a_central_critic(workdir):
    words = (
        f"env.id={WORLDS}:Parallel",
        "env.kwargs.actions=discrete",
        "env.kwargs.observations=box",
        "algo.critic=central",
    )
    words += (
        "env.kwargs.agents=[red_0,blue_0]",
        "train.total_timesteps=64",
        "eval.test_episodes=2",
        "eval.max_episodes=10",
    )
    own, parent = (
        load_agent(finished_job(workdir, spec_of(algo, "ppo", *words)).checkpoints[-1].resolve())
        for algo in ("RestatedPPO", "ppo")
    )
    for name, policy in parent.policies.items():
        for key, weights in network_tensors(policy.network).items():
            np.testing.assert_allclose(network_tensors(own.policies[name].network)[key], weights, atol=1e-5)
