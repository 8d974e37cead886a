"""For comparing the fused engine with stock SB3."""

import os

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from pipeline.agent.policy import network_tensors
from pipeline.agent.preprocessing import moments_of
from tests.support.jobs import ENVS, learner_of, settled, tiny_spec

examples = settings(max_examples=int(os.environ.get("PARITY_EXAMPLES", 10)))
widths = st.lists(st.integers(1, 20), max_size=3)
normalized_widths = st.lists(st.integers(4, 20), min_size=1, max_size=2)  # fewer units magnify rounding
activations = st.sampled_from(["tanh", "relu"])
optimisers = st.sampled_from(
    [
        {},
        {"optimizer_class": "Adam", "optimizer_kwargs": {"betas": [0.8, 0.9], "eps": 1e-4}},
        {"optimizer_class": "RMSprop", "optimizer_kwargs": {"alpha": 0.9, "eps": 1e-4}},
    ]
)
_STACKABLE = ["box", "float64", "matrix", "vectors"]
_OTHERS = ["discrete", "multi_discrete", "multi_binary", "tuple", "dict", "nested"]


@st.composite
def envs(draw, actions, normalizers, kind="Shaped", dicts=True):
    is_allowed = lambda name: dicts or name not in ("vectors", "tuple", "dict", "nested")  # noqa: E731
    observations = draw(st.sampled_from(list(filter(is_allowed, _STACKABLE + _OTHERS))))
    return {
        "id": f"{ENVS}:{kind}",
        "kwargs": {"observations": observations, "actions": draw(st.sampled_from(actions))},
        "n_envs": draw(st.integers(1, 3)),
        "max_episode_steps": draw(st.sampled_from([None, 4])),
        "normalize": draw(st.sampled_from(normalizers)),
        "frame_stack": draw(st.sampled_from([1, 3])) if observations in _STACKABLE else 1,
    }


def twins(name, algo, env):
    """A fused model and a stock one, with the same weights and the same envs, ready to collect."""
    models, spec = [], settled(tiny_spec(name, algo=algo, env=env, train={"engine": "fused"}))
    for engine in ("fused", "sb3"):
        model = learner_of(spec.replace(train=spec.train.replace(engine=engine))).model
        model.callback = model._setup_learn(1000)[1]
        models.append(model)
    return models


def assert_close(ours, theirs, name=""):
    np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5, err_msg=name)


def assert_same_statistics(fused, stock):
    assert [(e["r"], e["l"]) for e in fused.ep_info_buffer] == [
        pytest.approx((e["r"], e["l"])) for e in stock.ep_info_buffer
    ]
    if stock.get_vec_normalize_env():
        for ours, theirs in zip(*(_moments(model.get_vec_normalize_env()) for model in (fused, stock)), strict=True):
            for field, value in vars(ours).items():
                assert_close(value, getattr(theirs, field), field)


def _moments(normalizer):
    return [normalizer.ret_rms, *(moments_of(normalizer).values() if normalizer.norm_obs else ())]


def assert_same_log(fused, stock):
    theirs = {key: float(value) for key, value in stock.logger.name_to_value.items()}
    assert dict(fused.logger.name_to_value) == pytest.approx(theirs, abs=1e-5, rel=1e-5, nan_ok=True)


def assert_same_weights(fused, stock, start):
    ours, theirs = network_tensors(fused.policy), network_tensors(stock.policy)
    assert any((theirs[name] != start[name]).any() for name in start)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, rtol=0, err_msg=name)
