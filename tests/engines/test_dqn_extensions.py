"""Double Q-learning, the dueling head, prioritised replay, ez-greedy and masks, for DQN and QR-DQN."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from pipeline.agent.agent import Agent
from pipeline.agent.policy import network_tensors
from pipeline.checks.model import check_config
from pipeline.errors import RunError
from tests.support import fused as parity
from tests.support.actions import ACTIONS
from tests.support.jobs import ENVS, finished_job, learner_of, new_learner, settled, tiny_spec

pytestmark = pytest.mark.filterwarnings("ignore")

ALL = dict.fromkeys(["double_q", "dueling", "prioritized_replay", "ez_greedy", "use_masks"], True)
RANDOM = {"learning_starts": 10**6, "buffer_size": 10**4}


def masked(observations="box", **more):
    return {"id": f"{ENVS}:Masked", "kwargs": {"observations": observations}, **more}


def trained(steps, name="dqn", **sections):
    return new_learner(tiny_spec(name, **sections)).model.learn(steps)


def on_sb3(spec, **changes):
    return learner_of(spec.replace(algo=spec.algo.replace(**changes), train=spec.train.replace(engine="sb3"))).model


@pytest.mark.parametrize(("name", "observations"), [("dqn", "box"), ("dqn", "dict"), ("qrdqn", "discrete")])
def test_an_update_with_every_extension_is_that_of_plain_torch(name, observations):
    kwargs = {"net_arch": [8, 8], **({"n_quantiles": 5} if name == "qrdqn" else {})}
    algo = ALL | {"n_steps": 3, "max_grad_norm": 1e9, "learning_rate": 0.01, "policy_kwargs": kwargs}
    spec = settled(tiny_spec(name, algo=algo | {"gradient_steps": 0}, env=masked(observations, n_envs=2)))
    fused, stock = learner_of(spec).model.learn(100), on_sb3(spec, n_steps=1, prioritized_replay=False, ez_greedy=False)
    start, batch = network_tensors(stock.policy), fused.minibatch
    stock._update_learning_rate(stock.policy.optimizer)

    def observed(rows, masks):
        return {key: torch.tensor(part) for key, part in fused.columns.observations(np.hstack([rows, masks])).items()}

    def transition(row):
        masks, column = batch.next_masks[row], lambda values: torch.tensor(values[row]).reshape(1, 1)
        before, after = observed(batch.observations[row], masks | True), observed(batch.next_observations[row], masks)
        ends = torch.zeros(1, 1), column(batch.rewards), column(batch.discounts)
        return ReplayBufferSamples(before, column(batch.actions), after, *ends)

    for _ in range(20):
        fused.train(1)
        stock.policy.optimizer.zero_grad()
        (sum(float(weight) * stock.loss(transition([row])) for row, weight in enumerate(batch.weights)) / 8).backward()
        stock.policy.optimizer.step()
    assert batch.weights.min() < 0.99 and not batch.next_masks.all()
    parity.assert_same_weights(fused, stock, start)


def test_the_torch_engine_has_the_same_double_q_update():
    spec = settled(tiny_spec("dqn", algo={"double_q": True, "dueling": True, "learning_rate": 0.01}))
    single = network_tensors(on_sb3(spec, double_q=False).learn(200).policy)
    ours = learner_of(spec.replace(train=spec.train.replace(engine="torch"))).model.learn(200)
    parity.assert_same_weights(ours, on_sb3(spec).learn(200), single)


def test_transitions_are_drawn_and_weighted_by_their_errors():
    algo = {"prioritized_replay": True, "prioritized_replay_alpha": 0.5, "prioritized_replay_beta": 0.7}
    model = trained(90, algo=algo | {"buffer_size": 39, "gradient_steps": 4}, env={"n_envs": 3})
    batch, priorities, counts = model.minibatch, model.replay_buffer.tree[39:], np.zeros(39)
    model.train(1)
    np.testing.assert_allclose(priorities[batch.indices], (abs(batch.errors) + 1e-6) ** 0.5, rtol=1e-5)
    priorities_before = priorities.copy()
    for _ in range(5000):
        model.replay.sample()
        np.add.at(counts, batch.indices, 1)
    np.testing.assert_allclose(counts / counts.sum(), priorities / priorities.sum(), atol=0.003)
    weights = priorities[batch.indices] ** -0.7
    np.testing.assert_allclose(batch.weights, weights / weights.max(), rtol=1e-5)
    np.testing.assert_array_equal(batch.observations, model.replay_buffer.observations.reshape(39, -1)[batch.indices])
    model.replay.add(model.buffer_actions, np.zeros(3), {})
    assert (priorities.reshape(13, 3)[model.replay_buffer.pos - 1] >= priorities_before.max()).all()


def test_a_step_that_only_reset_its_env_has_no_priority():
    model = trained(200, algo={"prioritized_replay": True}, env={"n_envs": 2, "vec": "native"})
    is_reset_step = np.isnan(model.replay_buffer.actions).ravel()
    assert is_reset_step.any() and not model.replay_buffer.tree[200:][is_reset_step].any()


def test_ez_greedy_repeats_for_zeta_durations_within_an_episode():
    model = trained(8, algo=RANDOM | {"ez_greedy": True})
    durations = []
    for _ in range(4000):
        model.repeats[:] = 0
        model._act(True, 0)
        durations.append(model.repeats[0, 1] + 1)
    shares = np.bincount(np.minimum(durations, 4))[1:4] / 4000
    np.testing.assert_allclose(shares, 6 / np.pi**2 / np.array([1, 4, 9]), atol=0.02)

    actions = trained(6000, algo=RANDOM | {"ez_greedy": True}, env={"id": f"{ENVS}:Shaped"}).replay_buffer.actions
    repeated = np.diff(actions[:6000].ravel(), append=0).reshape(-1, 6) == 0  # an episode has six steps
    assert repeated[:, :5].mean() > 0.6 and repeated[:, 5].mean() == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize("vec", ["dummy", "subproc"])
def test_the_next_masks_are_those_of_the_state_reached_even_at_a_time_limit(vec):
    env = masked(max_episode_steps=3, n_envs=2, vec=vec)
    learner = new_learner(tiny_spec("dqn", algo=ALL, env=env))
    buffer = learner.model.learn(48).replay_buffer
    learner.envs.close()
    odd, even = [True, True, False], [False, True, True]
    assert buffer.next_masks[:24, 1].tolist() == [odd, even, odd] * 8
    for position, forbidden in zip(range(24), itertools.cycle([0, 2, 0])):
        assert forbidden not in buffer.actions[position]


def test_masks_that_allow_nothing_are_an_error():
    model = new_learner(tiny_spec("dqn", algo=ALL, env=masked())).model
    model.env.unwrapped.set_attr("cornered_at", 2)
    with pytest.raises(RunError, match="mask"):
        model.learn(8)


@pytest.mark.parametrize("name", ["dqn", "qrdqn"])
def test_it_learns_a_masked_task_and_never_plays_an_illegal_move(tmp_path, name):
    kwargs = {"net_arch": [16], **({"n_quantiles": 5} if name == "qrdqn" else {})}
    algo = ALL | {"learning_rate": 0.01, "train_freq": 2, "target_update_interval": 50, "policy_kwargs": kwargs}
    env, train = {"id": f"{ACTIONS}:Doors", "frame_stack": 3}, {"total_timesteps": 1500, "checkpoint_every": 1500}
    job = finished_job(tmp_path, tiny_spec(name, algo=algo, env=env, train=train))
    agent = Agent.load(job.checkpoints[-1])
    for pair, unlocked in itertools.product(range(2), [[1, 0, 0, 1], [0, 1, 1, 0]]):
        for is_quick in (True, False):
            policy = agent.policy_of(None)
            with mock.patch.object(policy, "fast_forward", policy.fast_forward if is_quick else None):
                assert bool(policy.fast_forward) == is_quick
                agent.reset()
                assert agent.act(np.eye(3, dtype=np.float32)[pair], action_masks=[1, 0, 0, 0]) == 0
                assert agent.act(np.float32([0, 0, 1]), action_masks=[1, 0, 0, 0]) == 0
                action = agent.act(np.float32([0, 0, 1]), action_masks=unlocked)
            assert unlocked[action] and action // 2 == pair


def test_the_defaults_change_no_identity_and_each_extension_does():
    defaults = {"double_q": False, "dueling": False, "ez_greedy": False, "prioritized_replay_alpha": 0.6}
    released = check_config(tiny_spec("dqn", env=masked()))
    assert "Add algo.use_masks=true" in released.warnings[0] and not released.spec.algo.adds_masks
    assert settled(tiny_spec("dqn", algo=defaults, env=masked())).name == released.spec.name
    names = {tiny_spec("dqn", algo={key: True}).name for key in ALL}
    assert len(names - {tiny_spec("dqn").name}) == len(ALL)


IMAGES = {"id": f"{ENVS}:Masked", "kwargs": {"observations": "image"}}
OWN_BUFFER = {"replay_buffer_class": "ReplayBuffer"}


@pytest.mark.parametrize(
    ("algo", "env", "engine", "message"),
    [
        ({"use_masks": True}, IMAGES, "auto", "algo.use_masks: only the fused engine has it"),
        ({"prioritized_replay": True}, {}, "torch", "cannot run algo.prioritized_replay"),
        ({"ez_greedy": True}, {}, "sb3", "cannot run algo.ez_greedy"),
        ({"prioritized_replay": True, **OWN_BUFFER}, {}, "auto", "cannot run it with algo.replay_buffer_class"),
        ({"prioritized_replay_beta": 1}, {}, "auto", "has no effect without algo.prioritized_replay=true"),
        ({"dueling": True, "policy": "stable_baselines3.dqn:MlpPolicy"}, {}, "auto", "only SB3's own policies"),
    ],
)
def test_what_cannot_work_is_refused(algo, env, engine, message):
    (problem,) = check_config(tiny_spec("dqn", algo=algo, env=env, train={"engine": engine})).problems
    assert message in str(problem)


def test_a_wide_network_stays_on_the_only_engine_that_has_the_extension():
    algo = {"ez_greedy": True, "policy_kwargs": {"net_arch": [1024, 1024]}}
    assert settled(tiny_spec("dqn", algo=algo)).train.engine == "fused"
