"""Every collector gives a callback the same things."""

import time
from contextlib import closing

import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule

from pipeline.checks.model import check_config
from pipeline.errors import RunError
from pipeline.records import Job
from tests.support.boards import BOARDS
from tests.support.envs import Steady
from tests.support.games import GAMES
from tests.support.jobs import ENVS, finished_job, learner_of, new_learner, nim, settled, tiny_spec

RELAY, MEMORY = {"id": f"{GAMES}:Relay"}, {"policy_kwargs": {"net_arch": [8], "lstm_hidden_size": 4}}
ON_POLICY = {
    "fused": ("a2c", "fused", {}, {}),
    "torch": ("a2c", "torch", {}, {}),
    "sb3": ("a2c", "sb3", {}, {}),
    "recurrent": ("recurrent_ppo", "sb3", MEMORY, {}),
    "maskable": ("maskable_ppo", "sb3", {}, {"id": f"{ENVS}:Masked"}),
    "several agents, fused": ("ppo", "fused", {}, RELAY),
    "several agents, torch": ("a2c", "torch", {}, RELAY),
    "several agents, sb3": ("a2c", "sb3", {}, RELAY),
    "several agents with memory": ("recurrent_ppo", "sb3", MEMORY, RELAY),
    "central critic": ("a2c", "fused", {"critic": "central"}, {"id": f"{BOARDS}:Nim"}),
    "self-play": None,
}
COLLECTORS = ON_POLICY | {f"off-policy, {engine}": ("dqn", engine, {}, {}) for engine in ("fused", "torch", "sb3")}


def spec_of(collector):
    if collector == "self-play":
        return settled(nim("a2c", env={"n_envs": 2}))
    name, engine, algo, env = COLLECTORS[collector]
    return settled(tiny_spec(name, algo=algo, env=env | {"n_envs": 2}, train={"engine": engine}))


class Calling(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


def trained(spec, *functions):
    """The learner, after 32 steps with a callback for each function."""
    learner = learner_of(spec)
    with closing(learner.envs):
        learner.model.learn(32, [Calling(each) for each in functions], log_interval=None)
    return learner


def weights(spec, *functions):
    return trained(spec, *functions).snapshot().weights_sha256


def setting(name, value):
    return lambda callback: setattr(callback.model, name, value)


@pytest.mark.parametrize("collector", COLLECTORS)
def test_a_callback_sees_every_step_and_can_change_rewards_and_rates_and_stop(collector):
    spec, steps = spec_of(collector), []

    def look(callback):
        seen = callback.locals
        assert [len(seen[name]) for name in ("rewards", "dones", "infos", "actions")] == [2] * 4
        assert ["episode" in info for info in seen["infos"]] == seen["dones"].tolist()
        assert seen["new_obs"] is not None and callback.model.lr_schedule(1) == callback.model.learning_rate
        steps.append(callback.num_timesteps)

    def punish(callback):
        callback.locals["rewards"][0] -= 100

    plain = weights(spec)
    assert weights(spec, look) == plain and steps == list(range(2, 33, 2))
    assert weights(spec, punish) != plain
    assert weights(spec, setting("lr_schedule", ConstantSchedule(0))) == learner_of(spec).snapshot().weights_sha256
    assert trained(spec, lambda callback: callback.n_calls < 3).model.num_timesteps == 6


@pytest.mark.parametrize("collector", ON_POLICY)
def test_a_hyperparameter_that_a_callback_sets_counts_as_if_it_were_configured(collector):
    spec, values = spec_of(collector), {"ent_coef": 0.5, "vf_coef": 0.1, "max_grad_norm": 0.2}
    configured = spec.replace(algo=spec.algo.replace(**values))
    assert weights(spec, *(setting(*pair) for pair in values.items())) == weights(configured) != weights(spec)


@pytest.mark.parametrize("vec", ["dummy", "subproc"])
def test_with_several_agents_the_locals_have_each_agents_part(vec):
    steps = []
    trained(settled(tiny_spec(env=RELAY | {"vec": vec})), lambda callback: steps.append(dict(callback.locals)))
    first = steps[0]
    assert (first["infos"][0][0], first["infos"][0][1]) == ({"id": 0}, {"id": 1})
    assert first["rewards"][0] == pytest.approx(sum(agent == own for agent, own in first["actions"][0].items()) / 3)
    assert sum(step["rewards"][0] for step in steps[:6]) == pytest.approx(steps[5]["infos"][0]["episode"]["r"])
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(first["dones"], True)


class ReadsValues(BaseCallback):
    def _on_step(self):
        return self.model.learners and self.locals["values"] is not None


def test_what_only_one_agent_allows_is_named():
    (warning,) = check_config(tiny_spec(env=RELAY, train={"callbacks": [f"{__name__}:ReadsValues"]})).warnings
    assert "ReadsValues uses locals['values']" in warning
    with pytest.raises(RunError, match="cannot call model\\.predict"):
        new_learner(tiny_spec(env=RELAY)).model.predict({})


class Slow(Steady):
    """Each step takes a second on the test's clock."""

    seconds = 0

    def step(self, action):
        Slow.seconds += 1
        return super().step(action)


def test_a_slow_env_shows_progress_at_every_step_and_gets_the_same_curve(workdir, monkeypatch):
    spec = tiny_spec(algo={"n_steps": 128}, env={"id": f"{__name__}:Slow"}, train={"total_timesteps": 256})
    quick, shown, clock = finished_job(workdir / "quick", spec), [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + Slow.seconds)
    monkeypatch.setattr(Job, "report_progress", lambda _, progress: shown.append((progress.phase, progress.step)))
    slow = finished_job(workdir / "slow", spec)
    assert slow.result.engine == "fused" and {*shown} >= {("training", step) for step in range(1, 257)}
    assert ("scoring", 128) in shown
    assert [line["step"] for line in slow.metrics()[0]] == [line["step"] for line in quick.metrics()[0]]
