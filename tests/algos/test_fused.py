"""The fused engine against stock SB3."""

import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from pipeline.agent.policy import network_tensors
from pipeline.algos.fused import cache, rollout
from pipeline.algos.fused.network import tanh
from pipeline.algos.samples import Samples
from pipeline.checks.model import check_config
from pipeline.errors import RunError
from tests.support.jobs import ENVS, finished_job, new_learner, settled, tiny_spec

widths = st.lists(st.integers(1, 20), max_size=3)
networks = st.fixed_dictionaries(
    {
        "net_arch": widths | st.fixed_dictionaries({"pi": widths, "vf": widths}),
        "activation_fn": st.sampled_from(["tanh", "relu"]),
    },
)
optimisers = st.sampled_from(
    [
        {},
        {"optimizer_class": "Adam", "optimizer_kwargs": {"betas": [0.8, 0.9], "eps": 1e-4}},
        {"optimizer_class": "RMSprop", "optimizer_kwargs": {"alpha": 0.9, "eps": 1e-4}},
    ]
)
envs = st.fixed_dictionaries(
    {
        "id": st.just(f"{ENVS}:Shaped"),
        "kwargs": st.fixed_dictionaries(
            {
                "observations": st.sampled_from(
                    ["box", "float64", "matrix", "discrete", "multi_discrete", "multi_binary"]
                ),
                "actions": st.sampled_from(["discrete", "multi_discrete", "box", "float64"]),
            }
        ),
        "n_envs": st.integers(1, 3),
        "max_episode_steps": st.sampled_from([None, 4]),
        "normalize": st.sampled_from([False, True, {"norm_obs": False}, {"clip_obs": 0.5, "clip_reward": 0.5}]),
    }
)
common = {
    "n_steps": st.integers(3, 17),
    "learning_rate": st.sampled_from([3e-4, "lin_0.002"]),
    "gamma": st.floats(0.5, 1),
    "gae_lambda": st.floats(0, 1),
    "ent_coef": st.sampled_from([0, 0.1]),
    "vf_coef": st.floats(0.1, 1),
    "max_grad_norm": st.sampled_from([0.1, 0.5, 100]),
    "normalize_advantage": st.booleans(),
}
proximal = {
    "n_epochs": st.integers(1, 4),
    "batch_size": st.integers(2, 20),
    "clip_range": st.sampled_from([0.2, 0.002, "lin_0.01"]),
    "clip_range_vf": st.sampled_from([None, 0.005]),
    "target_kl": st.sampled_from([None, 2e-5]),
}
algorithms = st.tuples(st.just("a2c"), st.fixed_dictionaries(common | {"use_rms_prop": st.booleans()})) | st.tuples(
    st.just("ppo"), st.fixed_dictionaries(common | proximal)
)


class TorchWatchingClamps:
    def __getattr__(self, name):
        return getattr(torch, name)

    def clamp(self, values, low, high):
        """At an edge the gradient jumps, and rounding picks the side. No two programs agree on such a case."""
        assume(min((values - edge).abs().min() for edge in (low, high)) > 1e-6)
        return values.clamp(low, high)


def twins(name, algo, env):
    """A fused model and a stock one, with the same weights and the same envs, ready to collect."""
    models = []
    for engine in ("fused", "sb3"):
        model = new_learner(tiny_spec(name, algo=algo, env=env, train={"engine": engine})).model
        model.callback = model._setup_learn(1000)[1]
        models.append(model)
    return models


def collect_alike(fused, stock):
    """The stock model is made to take the actions that the fused one took."""
    samples = rollout.collect(fused, fused.network, fused.generator, lambda: True)
    taken = iter(torch.tensor(samples.actions).reshape(fused.n_steps, fused.n_envs, -1))

    def forward(observations):
        actions = next(taken).reshape(-1, *stock.action_space.shape)
        actions = actions if hasattr(stock.policy, "log_std") else actions.long()
        return actions, *stock.policy.evaluate_actions(observations, actions)[:2]

    stock.policy.forward = forward
    stock.collect_rollouts(stock.env, stock.callback, stock.rollout_buffer, stock.n_steps)
    return samples


def buffer_rows(model, order):
    """SB3's buffer as `Samples`: by step as it was collected, or by env as SB3 numbers its minibatches."""
    arrays = (
        getattr(model.rollout_buffer, name).transpose(*order, *range(2, getattr(model.rollout_buffer, name).ndim))
        for name in Samples._fields
    )
    count = model.n_steps * model.n_envs
    observations, actions, *rest = (np.ascontiguousarray(a, np.float32).reshape(count, -1) for a in arrays)
    values, log_probs, advantages, returns = (column.ravel() for column in rest)
    return Samples(observations, actions, values, log_probs.astype(float), advantages, returns)


@pytest.mark.filterwarnings("ignore")
@given(algorithms, networks, envs)
def test_advantages_returns_and_statistics_agree(algorithm, network, env):
    fused, stock = twins(algorithm[0], algorithm[1] | {"policy_kwargs": network}, env)
    for _ in range(2):
        samples = collect_alike(fused, stock)
        for name, ours, theirs in zip(Samples._fields, samples, buffer_rows(stock, (0, 1)), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5, err_msg=name)
    assert [(e["r"], e["l"]) for e in fused.ep_info_buffer] == [(e["r"], e["l"]) for e in stock.ep_info_buffer]
    if theirs := stock.get_vec_normalize_env():
        for name in ("obs_rms", "ret_rms")[not theirs.norm_obs :]:
            for field, value in vars(getattr(fused.get_vec_normalize_env(), name)).items():
                np.testing.assert_allclose(value, getattr(getattr(theirs, name), field), atol=1e-5, rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
@given(algorithms, networks, optimisers, envs)
def test_updates_agree_in_weights_and_logged_losses(algorithm, network, optimiser, env):
    fused, stock = twins(algorithm[0], algorithm[1] | {"policy_kwargs": network | optimiser}, env)
    start = network_tensors(stock.policy)
    for update in range(3):
        stock.collect_rollouts(stock.env, stock.callback, stock.rollout_buffer, stock.n_steps)
        fused.samples = buffer_rows(stock, (1, 0))
        for model in (fused, stock):
            np.random.seed(update)  # the same minibatches
            model._current_progress_remaining = 1 - update / 4
            with mock.patch("stable_baselines3.ppo.ppo.th", TorchWatchingClamps()):
                model.train()
        assert dict(fused.logger.name_to_value) == pytest.approx(
            {key: float(value) for key, value in stock.logger.name_to_value.items()}, abs=1e-5, rel=1e-5, nan_ok=True
        )
    ours, theirs = network_tensors(fused.policy), network_tensors(stock.policy)
    assert any((theirs[name] != start[name]).any() for name in start)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize("actions", ["multi_discrete", "box"])
def test_actions_are_drawn_from_the_policys_distribution(actions):
    env = {"id": f"{ENVS}:Shaped", "kwargs": {"actions": actions}}
    fused, _ = twins("a2c", {"n_steps": 20_000, "policy_kwargs": {"net_arch": []}}, env)
    with torch.no_grad():
        fused.policy.action_net.weight.zero_()
        fused.policy.action_net.bias.copy_(torch.linspace(-1, 1, fused.policy.action_net.out_features))
        getattr(fused.policy, "log_std", torch.zeros(1)).fill_(-0.5)
        theirs = fused.policy(torch.zeros(20_000, 3))[0].numpy()
    ours = rollout.collect(fused, fused.network, fused.generator, lambda: True).actions
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.03)


def test_the_rational_tanh_is_exact_to_float32():
    points = np.linspace(-12, 12, 20_001, dtype=np.float32)
    assert max(abs(tanh(x) - np.tanh(float(x))) for x in points) < 5e-7
    assert np.isnan(tanh(np.float32("nan")))


@pytest.mark.parametrize("vec", ["dummy", "subproc"])
@pytest.mark.parametrize(("fault", "what"), [("nan_observation", "observation"), ("nan_reward", "reward")])
def test_a_nan_from_the_env_is_caught_at_its_step(tmp_path, vec, fault, what):
    env = {"id": f"{ENVS}:Faulty", "kwargs": {"fault": fault}, "n_envs": 2, "normalize": True, "vec": vec}
    with pytest.raises(RunError, match=f"the env returned NaN in its {what} at step 8"):
        finished_job(tmp_path, tiny_spec(env=env, train={"engine": "fused"}))


@pytest.mark.parametrize(
    ("name", "sections", "reason"),
    [
        ("dqn", {}, "dqn, only a2c and ppo"),
        ("ppo", {"algo": {"use_sde": True}, "env": {"id": "Pendulum-v1"}}, "algo.use_sde"),
        ("ppo", {"algo": {"policy_kwargs": {"activation_fn": "gelu"}}}, "activation_fn=torch.nn.GELU"),
        (
            "ppo",
            {"algo": {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}},
            "optimizer_kwargs.weight_decay",
        ),
        ("a2c", {"env": {"id": "Blackjack-v1"}}, "Dict, Tuple or image observations"),
        ("a2c", {"env": {"frame_stack": 2}}, "env.frame_stack"),
    ],
)
def test_auto_falls_back_to_sb3_where_fused_is_an_error(name, sections, reason):
    assert settled(tiny_spec(name, **sections)).train.engine == "sb3"
    (problem,) = check_config(tiny_spec(name, **sections, train={"engine": "fused"})).problems
    assert f"cannot run {reason}." in problem


def test_auto_leaves_a_very_large_network_to_sb3():
    large = {"policy_kwargs": {"net_arch": [1024, 1024], "ortho_init": False}}
    assert settled(tiny_spec(algo=large)).train.engine == "sb3"
    assert settled(tiny_spec(algo=large, train={"engine": "fused"})).train.engine == "fused"


@pytest.mark.slow
def test_a_new_process_loads_every_kernel_from_the_cache_and_compiles_a_damaged_one_again(tmp_path):
    def compiled_in_a_new_process():
        program = (
            "from pipeline.algos.fused import compiled, steps, update\n"
            "kernels = (vars(steps) | vars(update)).items()\n"
            "print(*(name for name, each in kernels if hasattr(each, 'stats') and each.stats.cache_misses))"
        )
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()

    new_learner(tiny_spec())  # fills the cache
    copy = shutil.copytree(cache.folder(), tmp_path / "rl-pipeline" / cache.folder().name)
    assert compiled_in_a_new_process() == []
    (file,) = copy.rglob("update.explained_variance*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert "explained_variance" in compiled_in_a_new_process()
