"""The fused `recurrent_ppo` against sb3-contrib's."""

from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

from pipeline.agent.policy import network_tensors
from pipeline.engines.choice import choose_engine
from pipeline.learners.multi_agent.recurrent import FusedRecurrentActorCritic, RecurrentActorCritic
from tests.engines.test_fused_on_policy import COMMON, NORMALIZERS, PROXIMAL, TorchWatchingClamps, buffer_rows, collect
from tests.support import fused as parity
from tests.support.fused import assert_close, twins
from tests.support.jobs import new_learner, tiny_spec
from tests.support.worlds import WORLDS

pytestmark = pytest.mark.filterwarnings("ignore")

KINDS = {
    "plain": (["discrete", "multi_discrete", "box", "mixed"], {}),  # sb3-contrib's update fails on MultiBinary
    "masks": (["discrete", "mixed"], {"use_masks": st.just(True)}),
    "gSDE": (["box"], {"use_sde": st.just(True)}),
}


@st.composite
def configs(draw, kind):
    actions, arguments = KINDS[kind]
    kwargs = {"net_arch": draw(parity.widths), "activation_fn": draw(parity.activations), **draw(parity.optimisers)}
    kwargs |= {"lstm_hidden_size": draw(st.integers(2, 12)), "n_lstm_layers": draw(st.integers(1, 2))}
    kwargs |= {"log_std_init": 1} if kind == "gSDE" else {}
    algo = draw(st.fixed_dictionaries(COMMON | PROXIMAL | arguments)) | {"policy_kwargs": kwargs}
    return "recurrent_ppo", algo, draw(parity.envs(actions, NORMALIZERS, "Masked" if kind == "masks" else "Shaped"))


def collect_alike(fused, stock):
    """The stock model is made to take the actions that the fused one took."""
    collect(fused)
    taken, sample = (
        iter(torch.tensor(fused.samples.actions).reshape(fused.n_steps, fused.n_envs, -1)),
        stock.policy.forward,
    )

    def forward(*inputs):
        actions = next(taken).reshape(-1, *stock.action_space.shape)
        actions = actions if isinstance(stock.action_space, spaces.Box | spaces.MultiBinary) else actions.long()
        return actions, *stock.policy.evaluate_actions(inputs[0], actions, *inputs[1:])[:2], sample(*inputs)[3]

    with mock.patch.object(stock.policy, "forward", forward):
        collect(stock)


@pytest.mark.parametrize("kind", KINDS)
@parity.examples
@given(st.data())
def test_rollouts_and_updates_agree(kind, data):
    fused, stock = twins(*data.draw(configs(kind)))
    assume(stock.n_steps * stock.n_envs % stock.batch_size != 1)  # sb3-contrib's advantage is NaN there
    start = network_tensors(stock.policy)
    for update in range(3):
        collect_alike(fused, stock)
        for ours, theirs in zip(fused.samples[1:], buffer_rows(fused, stock, (0, 1))[1:], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)
        for model in (fused, stock):
            np.random.seed(update)  # the same minibatches
            model._current_progress_remaining = 1 - update / 4
            with mock.patch(f"{type(stock).__module__}.th", TorchWatchingClamps()):
                model.train()
        parity.assert_same_log(fused, stock)
    parity.assert_same_weights(fused, stock, start)


def test_with_several_agents_the_update_agrees_on_the_same_samples(monkeypatch):
    env = {
        "id": f"{WORLDS}:Turns",
        "n_envs": 2,
        "kwargs": {"actions": "discrete", "observations": "box", "agents": ["red_0", "red_1"]},
    }
    algo = {"n_steps": 24, "batch_size": 100, "policy_kwargs": {"net_arch": [8], "lstm_hidden_size": 5}}
    specs = (tiny_spec("recurrent_ppo", algo=algo, env=env, train={"engine": each}) for each in ("fused", "sb3"))
    fused, stock = (new_learner(spec).model for spec in specs)
    (ours,), (theirs,) = ([each.model for each in model.learners.values()] for model in (fused, stock))
    start, take, taken = network_tensors(theirs.policy), FusedRecurrentActorCritic.take, []
    monkeypatch.setattr(FusedRecurrentActorCritic, "take", lambda *given: taken.append(given[1]) or take(*given))
    monkeypatch.setattr(np.random, "randint", lambda _: 3)
    fused.learn(48)
    (samples,) = taken
    (other := RecurrentActorCritic(theirs, 4)).take(samples)
    assert_close(other.values_of(samples.observations), samples.values)
    theirs.train()
    parity.assert_same_weights(ours, theirs, start)


def test_an_lstm_that_the_kernels_lack_stays_on_sb3():
    spec = tiny_spec("recurrent_ppo", algo={"policy_kwargs": {"enable_critic_lstm": False}})
    engine, why = choose_engine(spec, [spaces.Box(0, 1, (2,))], [])
    assert engine == "sb3" and "enable_critic_lstm=False" in why
