"""The fused on-policy algorithms against stock SB3 and sb3-contrib."""

from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3.common.utils import obs_as_tensor

from pipeline.agent.policy import network_tensors
from pipeline.engines.samples import Samples
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.learners.build import build_learner
from pipeline.usercode import UserCode
from tests.support import fused as parity
from tests.support.fused import assert_close, twins
from tests.support.jobs import ENVS, settled, tiny_spec

pytestmark = pytest.mark.filterwarnings("ignore")

COMMON = {
    "n_steps": st.integers(3, 17),
    "learning_rate": st.sampled_from([3e-4, "lin_0.002"]),
    "gamma": st.floats(0.5, 1),
    "gae_lambda": st.floats(0, 1),
    "ent_coef": st.sampled_from([0, 0.1]),
    "vf_coef": st.floats(0.1, 1),
    "max_grad_norm": st.sampled_from([0.1, 0.5, 100]),
    "normalize_advantage": st.booleans(),
}
PROXIMAL = {
    "n_epochs": st.integers(1, 4),
    "batch_size": st.integers(2, 20),
    "clip_range": st.sampled_from([0.2, 0.002, "lin_0.01"]),
    "clip_range_vf": st.sampled_from([None, 0.005]),
    "target_kl": st.sampled_from([None, 2e-5]),
}
OWN = {
    "a2c": {"use_rms_prop": st.booleans()},
    "ppo": PROXIMAL,
    "maskable_ppo": PROXIMAL,
    "vpg": {"use_baseline": st.booleans()},
}
NORMALIZERS = (False, True, {"norm_obs": False}, {"clip_obs": 0.5, "clip_reward": 0.5})
DISCRETE, CONTINUOUS = ["discrete", "multi_discrete", "multi_binary"], ["box", "float64"]
# The algorithms, the actions, and the arguments that make each kind of distribution.
KINDS = {
    "plain": (["a2c", "ppo", "vpg"], [*DISCRETE, *CONTINUOUS, "mixed"], {}),
    "masks": (["a2c", "ppo", "vpg"], [*DISCRETE, "mixed"], {"use_masks": st.just(True)}),
    "maskable": (["maskable_ppo"], DISCRETE, {}),
    "gSDE": (["a2c", "ppo"], CONTINUOUS, {"use_sde": st.just(True), "sde_sample_freq": st.sampled_from([-1, 2])}),
}


@st.composite
def configs(draw, kind):
    names, actions, arguments = KINDS[kind]
    name, layer_norm = draw(st.sampled_from(names)), draw(st.booleans())
    widths = parity.normalized_widths if layer_norm else parity.widths
    kwargs = {
        "net_arch": draw(widths | st.fixed_dictionaries({"pi": widths, "vf": widths})),
        "layer_norm": layer_norm,
        "activation_fn": draw(parity.activations),
        **draw(parity.optimisers),
    }
    algo = draw(st.fixed_dictionaries(COMMON | OWN[name] | arguments)) | {"policy_kwargs": kwargs}
    return name, algo, draw(parity.envs(actions, NORMALIZERS, "Masked" if kind.startswith("mask") else "Shaped"))


class TorchWatchingClamps:
    def __getattr__(self, name):
        return getattr(torch, name)

    def clamp(self, values, low, high):
        """At an edge the gradient jumps, and rounding picks the side. No two programs agree on such a case."""
        assume(min((values - edge).abs().min() for edge in (low, high)) > 1e-6)
        return values.clamp(low, high)


def collect(model):
    model.collect_rollouts(model.env, model.callback, model.rollout_buffer, model.n_steps)


def collect_alike(fused, stock):
    """The stock model is made to take the actions that the fused one took."""
    collect(fused)
    taken = iter(torch.tensor(fused.samples.actions).reshape(fused.n_steps, fused.n_envs, -1))

    def forward(observations, **masks):
        actions = next(taken).reshape(-1, *stock.action_space.shape)
        actions = actions if isinstance(stock.action_space, spaces.Box | spaces.MultiBinary) else actions.long()
        return actions, *stock.policy.evaluate_actions(observations, actions, **masks)[:2]

    with mock.patch.object(stock.policy, "forward", forward):
        collect(stock)


def least_std(stock):
    observations = stock.rollout_buffer.observations
    rows = lambda part: part.reshape(-1, *part.shape[2:])  # noqa: E731
    seen = (
        {key: rows(part) for key, part in observations.items()}
        if isinstance(observations, dict)
        else rows(observations)
    )
    return stock.policy.get_distribution(obs_as_tensor(seen, stock.device)).distribution.stddev.min()


def buffer_rows(fused, stock, order):
    """SB3's buffer as `Samples`: by step as it was collected, or by env as SB3 numbers its minibatches."""

    def rows(array):
        if isinstance(array, dict):
            return {key: rows(part) for key, part in array.items()}
        return array.transpose(*order, *range(2, array.ndim)).reshape(stock.n_steps * stock.n_envs, -1).astype("f4")

    buffer = stock.rollout_buffer
    observations, actions, *rest = (rows(getattr(buffer, name)) for name in Samples._fields)
    masks = [rows(buffer.action_masks)] if hasattr(buffer, "action_masks") else []
    values, log_probs, advantages, returns = (column.ravel() for column in rest)
    observations, actions = map(np.ascontiguousarray, (np.hstack([fused.columns.rows(observations), *masks]), actions))
    return Samples(observations, actions, values, log_probs.astype(float), advantages, returns)


@pytest.mark.parametrize("kind", KINDS)
@parity.examples
@given(st.data())
def test_advantages_returns_and_statistics_agree(kind, data):
    fused, stock = twins(*data.draw(configs(kind)))
    for _ in range(2):
        collect_alike(fused, stock)
        for name, ours, theirs in zip(Samples._fields, fused.samples, buffer_rows(fused, stock, (0, 1)), strict=True):
            assert_close(ours, theirs, name)
    parity.assert_same_statistics(fused, stock)


@pytest.mark.parametrize("kind", KINDS)
@parity.examples
@given(st.data())
def test_updates_agree_in_weights_and_logged_losses(kind, data):
    fused, stock = twins(*data.draw(configs(kind)))
    assume(kind != "maskable" or stock.n_steps * stock.n_envs % stock.batch_size != 1)  # its advantage is NaN there
    start = network_tensors(stock.policy)
    for update in range(3):
        collect(stock)
        assume(not stock.use_sde or least_std(stock) > 0.03)  # below it, dividing by the variance magnifies rounding
        fused.samples = buffer_rows(fused, stock, (1, 0))
        for model in (fused, stock):
            np.random.seed(update)  # the same minibatches
            model._current_progress_remaining = 1 - update / 4
            with mock.patch(f"{type(stock).__module__}.th", TorchWatchingClamps(), create=True):
                model.train()
        parity.assert_same_log(fused, stock)
    parity.assert_same_weights(fused, stock, start)


@pytest.mark.parametrize(
    ("actions", "algo"),
    [
        *((actions, {}) for actions in ("multi_discrete", "multi_binary", "box")),
        ("mixed", {"use_masks": True}),
        ("box", {"use_sde": True, "sde_sample_freq": 1}),
    ],
)
def test_actions_are_drawn_from_the_policys_distribution(actions, algo):
    env = {"id": f"{ENVS}:{'Masked' if 'use_masks' in algo else 'Shaped'}", "kwargs": {"actions": actions}}
    fused, _ = twins("a2c", algo | {"n_steps": 10_000, "policy_kwargs": {"net_arch": []}}, env)
    with torch.no_grad():
        fused.policy.action_net.weight.zero_()
        fused.policy.action_net.bias.copy_(torch.linspace(-1, 1, fused.policy.action_net.out_features))
        getattr(fused.policy, "log_std", torch.zeros(1)).fill_(-0.5)
        collect(fused)
        if fused.use_sde:
            fused.policy.reset_noise(10_000)
        theirs = fused.policy(fused.policy.obs_to_tensor(fused.columns.observations(fused.samples.observations))[0])[0]
    ours, theirs = fused.samples.actions, theirs.numpy()
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.05)


@pytest.mark.parametrize("vec", ["auto", "subproc"])
def test_a_rollout_is_the_same_from_several_processes(vec):
    env = {"id": f"{ENVS}:Masked", "kwargs": {"observations": "dict"}, "n_envs": 3, "vec": vec, "normalize": True}
    spec, samples = settled(tiny_spec(algo={"use_masks": True}, env=env)), []
    for processes in (0, 2):
        with closing(SeededVecEnv(EnvFactory(spec.env), spec.seed, processes)) as envs:
            model = build_learner(spec, envs, UserCode()).model
            model.callback = model._setup_learn(1000)[1]
            collect(model)
            samples.append(model.samples)
    np.testing.assert_equal(*map(tuple, samples))
