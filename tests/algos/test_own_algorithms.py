"""VPG and ACKTR, against their definitions."""

import itertools

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C
from torch import nn
from torch.nn.utils import parameters_to_vector

from pipeline import load_agent
from pipeline.algos.kfac import KFAC
from pipeline.checks.model import check_config
from pipeline.exchange.export.write import export
from tests.support.games import GAMES
from tests.support.jobs import ENVS, finished_job, new_learner, tiny_spec

DAMPING = 0.01


def flat_gradient(value, layer):
    return torch.cat([part.ravel() for part in torch.autograd.grad(value, layer.parameters(), retain_graph=True)])


@pytest.mark.parametrize("radius", [1e-4, 1e3], ids=["at the edge of the trust region", "within it"])
def test_the_kfac_step_is_that_of_the_explicit_fisher_matrix(radius):
    """A linear Gaussian policy, with every state paired with every noise: inputs and slopes are independent."""
    torch.manual_seed(0)
    layer, spread = nn.Linear(3, 2).double(), torch.tensor([0.5, 2.0])
    pairs = itertools.product(torch.randn(6, 3).double() + 1, torch.randn(5, 2).double())
    states, noise = map(torch.stack, zip(*pairs, strict=True))
    kfac = KFAC([layer], {}, radius=radius, damping=DAMPING, decay=0.9, momentum=0.0, refresh_every=1)
    with kfac.watching():
        policy = torch.distributions.Normal(layer(states), spread)
    log_probs = policy.log_prob(policy.mean.detach() + spread * noise).sum(1)
    loss = -(torch.randn(30) * log_probs).mean()

    scores = torch.stack([flat_gradient(each, layer) for each in log_probs])
    fisher = scores.T @ scores / len(scores) + DAMPING * torch.eye(8)
    natural = torch.linalg.solve(fisher, flat_gradient(loss, layer))
    size = min(0.25, (2 * radius / (natural @ fisher @ natural)).sqrt().item())

    before = parameters_to_vector(layer.parameters()).detach()
    kfac.track(log_probs)
    loss.backward()
    assert kfac.step(0.25) == pytest.approx(size) and (size < 0.25) == (radius < 1)
    torch.testing.assert_close(before - parameters_to_vector(layer.parameters()), size * natural, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_acktr_moves_its_policy_by_about_its_trust_region(env):
    algo = {"n_steps": 256, "kfac_clip": 1e-3, "kfac_momentum": 0.0, "learning_rate": 100.0}
    spec = tiny_spec("acktr", algo=algo, env={"id": env, "normalize": True})
    before, after = new_learner(spec).model, new_learner(spec).model.learn(1)
    seen = torch.as_tensor(after.rollout_buffer.observations)
    policies = (model.policy.get_distribution(seen).distribution for model in (before, after))
    assert 0.8e-3 < torch.distributions.kl_divergence(*policies).mean().item() < 1e-3


def test_vpg_without_a_baseline_weighs_actions_by_the_return_that_followed():
    algo = {"use_baseline": False, "gamma": 0.5, "n_steps": 6}
    env = {"id": f"{ENVS}:Steady", "kwargs": {"length": 3}}
    model = new_learner(tiny_spec("vpg", algo=algo, env=env, train={"engine": "sb3"})).model
    critic = parameters_to_vector(model.policy.mlp_extractor.value_net.parameters()).detach()
    model.learn(6)
    assert model.rollout_buffer.advantages.ravel().tolist() == [1.75, 1.5, 1] * 2
    assert critic.equal(parameters_to_vector(model.policy.mlp_extractor.value_net.parameters()))


@pytest.mark.parametrize("name", ["vpg", "a3c", "acktr"])
def test_each_learns_to_play_several_agents_and_exports_to_stock_sb3(tmp_path, name):
    env = {"id": f"{GAMES}:Relay", "n_envs": 4}
    algo = {"kfac_clip": 0.05, "kfac_momentum": 0.0} if name == "acktr" else {"learning_rate": 0.02}
    train = {"total_timesteps": 640, "checkpoint_every": 640}
    job = finished_job(tmp_path, tiny_spec(name, algo=algo, env=env, train=train, policies="separate"))
    assert job.result.test_mean == 11 / 3
    agent = load_agent(job.folder)
    assert 'Load it with A2C.load("model.zip").' in export(agent, "sb3", tmp_path)
    assert A2C.load(tmp_path / agent.mapping[2] / "model.zip").predict(np.array([3, 0.5]), deterministic=True)[0] == 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tiny_spec("acktr", env={"id": f"{GAMES}:Unlike"}), "acktr trains plain MLPs"),
        (tiny_spec("acktr", algo={"policy_kwargs": {"optimizer_class": "adam"}}), "optimiser is K-FAC"),
        (tiny_spec("vpg", algo={"workers": 2}, train={"callbacks": ["CallbackList"]}), "set algo.workers=1"),
    ],
)
def test_what_cannot_work_is_refused(spec, message):
    assert message in " ".join(check_config(spec).problems)
