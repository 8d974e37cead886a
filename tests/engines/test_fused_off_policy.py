"""The fused off-policy algorithms against stock SB3 and sb3-contrib."""

import copy
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from pipeline.agent.policy import network_tensors
from pipeline.engines.fused.off_policy.replay import FlatReplayBuffer
from tests.support import fused as parity
from tests.support.fused import assert_close, twins
from tests.support.jobs import ENVS

pytestmark = pytest.mark.filterwarnings("ignore")

COMMON = {
    "learning_rate": st.sampled_from([3e-4, "lin_0.001"]),
    "buffer_size": st.sampled_from([21, 200]),  # the first wraps around
    "batch_size": st.integers(2, 20),
    "gamma": st.floats(0.5, 1),
    "tau": st.sampled_from([0.005, 0.5, 1]),
    "train_freq": st.just(9),
    "learning_starts": st.sampled_from([0, 12]),
    "n_steps": st.sampled_from([1, 3]),
}
SOFT = {
    "ent_coef": st.sampled_from(["auto", "auto_0.2", 0.1, 0]),
    "target_entropy": st.sampled_from(["auto", 0.5]),
    "target_update_interval": st.sampled_from([1, 2]),
    "use_sde": st.booleans(),
}
GREEDY = {"target_update_interval": st.sampled_from([1, 7]), "max_grad_norm": st.sampled_from([0.05, 10])}
GREEDY |= {"double_q": st.booleans(), "dueling": st.booleans()}
OWN = {
    "sac": SOFT,
    "tqc": SOFT | {"top_quantiles_to_drop_per_net": st.integers(0, 2)},
    "droq": SOFT | {"policy_delay": st.integers(1, 3)},
    "crossq": SOFT | {"policy_delay": st.integers(1, 3), "batch_size": st.integers(8, 20)},
    "td3": {"policy_delay": st.integers(1, 3), "target_noise_clip": st.sampled_from([0.1, 0.5])},
    "ddpg": {"action_noise": st.sampled_from([None, "normal", "ornstein-uhlenbeck"])},
    "dqn": GREEDY,
    "qrdqn": GREEDY,
}
# SB3 stores a final observation as clipped by the normaliser, where the fused engine keeps the env's own.
NORMALIZERS = (False, {"clip_obs": 1e4}, {"norm_obs": False, "clip_reward": 0.5})
NORMALIZING = {
    "droq": {"dropout_rate": st.sampled_from([0, 0.01, 0.2])},
    "crossq": {
        "renorm_warmup_steps": st.sampled_from([0, 2, 100]),
        "batch_norm_momentum": st.sampled_from([0.01, 0.5]),
    },
}


@st.composite
def configs(draw, name):
    algo, is_discrete = draw(st.fixed_dictionaries(COMMON | OWN[name])), name.endswith("dqn")
    layer_norm = name != "crossq" and draw(st.booleans())
    widths = parity.normalized_widths if layer_norm or name in NORMALIZING else parity.widths
    kwargs = {"net_arch": draw(widths if is_discrete else widths | st.fixed_dictionaries({"pi": widths, "qf": widths}))}
    kwargs |= draw(st.fixed_dictionaries(NORMALIZING.get(name, {}))) | {"layer_norm": layer_norm}
    algo = {
        key: value for key, value in algo.items() if name != "crossq" or key not in ("tau", "target_update_interval")
    }
    kwargs |= {"activation_fn": draw(parity.activations), **draw(parity.optimisers)}
    # A bias before batch normalisation may have a gradient of only rounding errors, which Adam's eps of 1e-8 magnifies.
    assume(name != "crossq" or "optimizer_kwargs" in kwargs)
    kwargs |= {} if is_discrete else {"n_critics": draw(st.integers(1, 3))}
    kwargs |= {"n_quantiles": draw(st.integers(3, 9))} if name in ("tqc", "qrdqn") else {}
    kwargs |= {"clip_mean": draw(st.sampled_from([0, 0.1, 2]))} if algo.get("use_sde") else {}
    actions = ["discrete"] if is_discrete else ["box", "float64", "scalar"]
    env = draw(parity.envs(actions, NORMALIZERS, dicts=algo["n_steps"] == 1 and name != "crossq"))
    assume(not (env["normalize"] and env["kwargs"]["observations"] == "discrete"))  # SB3 fails on it
    return algo | {"policy_kwargs": kwargs}, env


def collect(model):
    arguments = model.train_freq, model.replay_buffer, model.action_noise, model.learning_starts
    model.collect_rollouts(model.env, model.callback, *arguments)


def collect_alike(fused, stock):
    """The stock model is made to take the actions that the fused one took."""
    taken, act = [], fused._act

    def recorded(*arguments):
        actions, shape = act(*arguments), (-1, *stock.action_space.shape)
        taken.append((actions.reshape(shape).copy(), fused.buffer_actions.astype(actions.dtype).reshape(shape)))
        return actions

    with (
        mock.patch.object(fused, "_act", recorded),
        mock.patch.object(stock, "_sample_action", lambda *_: taken.pop(0)),
    ):
        collect(fused)
        if isinstance(taken[0][0].flat[0], np.floating):
            assert_close(taken[0][0], stock.policy.unscale_action(taken[0][1]))
        collect(stock)


@contextmanager
def drawing_from(generator, stock):
    """The stock model samples the minibatches and the noise that the kernels would get from `generator`."""
    buffer = stock.replay_buffer

    def sample(size, env):
        positions, envs = np.divmod((generator.random(size) * buffer.size() * buffer.n_envs).astype(int), buffer.n_envs)
        with mock.patch("numpy.random.randint", return_value=envs):
            return buffer._get_samples(positions, env)

    def standard_normal(shape, **_):
        is_for_envs = len(shape) == 3  # gSDE's matrices, which no update uses
        return torch.zeros(shape) if is_for_envs else torch.tensor(generator.standard_normal(tuple(shape))).float()

    def dropout(values, rate, is_training, _):
        assert is_training
        kept, position = torch.ones(values.numel()), -1
        while rate and (position := position + 1 + int(np.log1p(-generator.random()) / np.log1p(-rate))) < len(kept):
            kept[position] = 0
        return values * kept.view(values.shape) / (1 - rate)

    def tanh(values):
        assume(values.abs().max() < 4)  # beyond it, SB3's log(1 - action^2) is mostly the rounding of float32
        return values.tanh()

    with (
        mock.patch("torch.tanh", tanh),
        mock.patch("torch.nn.functional.dropout", dropout),
        mock.patch.object(buffer, "sample", sample),
        mock.patch("torch.distributions.normal._standard_normal", standard_normal),
        mock.patch("torch.Tensor.normal_", lambda tensor, _, std: std * standard_normal(tensor.shape)),
    ):
        yield


@pytest.mark.parametrize("name", OWN)
@parity.examples
@given(st.data())
def test_transitions_statistics_losses_and_weights_agree(name, data):
    fused, stock = twins(name, *data.draw(configs(name)))
    start = network_tensors(stock.policy)
    for gradient_steps in (1, 3, 2):
        collect_alike(fused, stock)
        with drawing_from(copy.deepcopy(fused.generator), stock):
            stock.train(gradient_steps, stock.batch_size)
        fused.train(gradient_steps, fused.batch_size)
        parity.assert_same_log(fused, stock)
    ours, theirs = fused.replay_buffer, stock.replay_buffer
    assert type(ours) is FlatReplayBuffer and (ours.pos, ours.full) == (theirs.pos, theirs.full)
    for field in ("actions", "rewards", "dones", "timeouts"):
        assert_close(getattr(ours, field), getattr(theirs, field), field)
    parity.assert_same_statistics(fused, stock)
    parity.assert_same_weights(fused, stock, start)


@pytest.mark.parametrize("name", OWN)
def test_the_default_optimiser_is_the_policys(name):
    fused, stock = twins(name, {}, {})
    theirs = getattr(stock.policy, "critic", stock.policy).optimizer.defaults
    assert {((each.beta1, each.beta2), each.epsilon) for each in fused.optimisers.values()} == {
        (theirs["betas"], theirs["eps"])
    }


@pytest.mark.parametrize(
    ("name", "env", "algo"),
    [
        ("dqn", {"id": "tests.support.own_envs:Flip", "normalize": True}, {"replay_buffer_class": "HerReplayBuffer"}),
        (
            "dqn",
            {"n_envs": 2},
            {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        ),
        ("td3", {}, {"replay_buffer_class": "NStepReplayBuffer", "replay_buffer_kwargs": {"n_steps": 2, "gamma": 0.9}}),
    ],
)
def test_another_replay_buffer_is_filled_and_sampled_as_sb3_would(name, env, algo):
    fused, stock = twins(name, algo | {"train_freq": 60}, env)
    start = network_tensors(stock.policy)
    collect_alike(fused, stock)
    sample, generator = stock.replay_buffer.sample, copy.deepcopy(fused.generator)
    np.random.seed(0)
    with drawing_from(generator, stock), mock.patch.object(stock.replay_buffer, "sample", sample):
        stock.train(4, stock.batch_size)
    np.random.seed(0)
    fused.train(4, fused.batch_size)
    assert type(fused.replay_buffer) is type(stock.replay_buffer)
    parity.assert_same_log(fused, stock)
    parity.assert_same_weights(fused, stock, start)


@pytest.mark.parametrize(
    ("name", "algo", "is_warming_up"),
    [
        ("sac", {}, True),
        ("sac", {}, False),
        ("sac", {"use_sde": True, "policy_kwargs": {"net_arch": [8], "log_std_init": -1}}, False),
        ("td3", {"action_noise": "normal", "noise_std": 0.7}, False),
        ("dqn", {}, False),
        ("qrdqn", {}, False),
    ],
)
def test_actions_are_drawn_as_sb3_draws_them(name, algo, is_warming_up):
    env = {"id": f"{ENVS}:Shaped", "kwargs": {"actions": "discrete" if name.endswith("dqn") else "box"}, "n_envs": 2}
    fused, stock = twins(name, algo, env)
    fused.exploration_rate = stock.exploration_rate = 0.4

    def theirs():
        if stock.use_sde:
            stock.actor.reset_noise(2)
        return stock._sample_action(int(is_warming_up), stock.action_noise, 2)[0].reshape(2, -1)

    ours, theirs = (
        np.array([draw().copy() for _ in range(2000)]) for draw in (lambda: fused._act(is_warming_up, 0), theirs)
    )
    error = 4 * (2 / 2000) ** 0.5 * theirs.std(0).max()
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=error)


def test_a_large_offset_that_is_normalised_away_costs_no_precision():
    fused, _ = twins("dqn", {}, {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "timestamp"}, "normalize": True})
    collect(fused)
    stored = fused.replay_buffer.next_observations[:8].ravel() + fused.replay_buffer.origin
    assert len(set(stored)) == 8 and abs(stored[-1] - fused.flat_envs.state.reached[0, 0]) < 0.05


def test_a_users_buffer_may_keep_what_it_is_given():
    env = {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "dict"}}
    fused, stock = twins("dqn", {"replay_buffer_class": "DictReplayBuffer"}, env)
    with mock.patch.object(fused.replay_buffer, "add") as ours, mock.patch.object(stock.replay_buffer, "add") as theirs:
        collect_alike(fused, stock)
    np.testing.assert_equal(*([call.args[:5] for call in each.call_args_list] for each in (ours, theirs)))
    assert ours.call_args.args[0]["gear"].dtype == np.int64
