"""A callback gets from the fused engine what it would from SB3's, or else the job runs on SB3's."""

import copy
from unittest import mock

import numpy as np
import pytest
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EveryNTimesteps,
    StopTrainingOnMaxEpisodes,
)

from pipeline.checks.model import check_config
from pipeline.engines.callbacks import unsupported_uses
from tests.support.fused import assert_close
from tests.support.jobs import ENVS, finished_job, new_learner, tiny_spec


class Recorder(BaseCallback):
    def __init__(self, keep=copy.deepcopy):
        super().__init__()
        self.steps, self.keep = [], keep

    def _on_step(self):
        names = ("new_obs", "rewards", "dones", "infos", "actions", "clipped_actions", "buffer_actions")
        seen = {name: self.keep(self.locals[name]) for name in names if name in self.locals}
        self.steps.append(seen | {"counts": (self.n_calls, self.num_timesteps, self.locals.get("n_steps", 0))})
        return True


def assert_alike(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs.keys() - {"t"}:
            assert_alike(ours[key], theirs[key])
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert (np.shape(ours), np.asarray(ours).dtype.kind) == (np.shape(theirs), np.asarray(theirs).dtype.kind)
        assert_close(ours, theirs)


@pytest.mark.parametrize("vec", ["dummy", "subproc"])
@pytest.mark.parametrize(
    ("name", "observations", "actions", "env"),
    [("ppo", "vectors", "box", {"frame_stack": 2, "normalize": True}), ("dqn", "dict", "discrete", {})],
)
def test_its_locals_are_sb3s_at_every_step(name, observations, actions, env, vec):
    kwargs = {"observations": observations, "actions": actions}
    env = env | {"id": f"{ENVS}:Shaped", "kwargs": kwargs, "n_envs": 2, "max_episode_steps": 4}
    fused, stock = (
        new_learner(tiny_spec(name, env=env | {"vec": own}, train={"engine": engine}))
        for engine, own in (("fused", vec), ("sb3", "dummy"))
    )
    fused.model.learn(32, [ours := Recorder(keep=lambda value: value)], log_interval=None)
    fused.envs.close()
    taken = iter([step["actions"] for step in ours.steps])

    def forward(observations):
        actions = stock.model.rollout_buffer.to_torch(next(taken))
        return actions, *stock.model.policy.evaluate_actions(observations, actions)[:2]

    with (
        mock.patch.object(stock.model.policy, "forward", forward),
        mock.patch.object(stock.model, "_sample_action", lambda *_: [next(taken)] * 2, create=True),
    ):
        stock.model.learn(32, [theirs := Recorder()], log_interval=None)
    assert len(ours.steps) == 16
    assert_alike(ours.steps, theirs.steps)


class Bonus(BaseCallback):
    def _on_step(self):
        self.locals["rewards"] += 100
        return self.num_timesteps < 12


def test_it_may_change_the_rewards_and_stop_the_training():
    model = new_learner(tiny_spec("dqn", env={"n_envs": 1})).model
    model.learn(64, [Bonus()], log_interval=None)
    assert model.num_timesteps == 12 and model.replay_buffer.rewards[:12].ravel().tolist() == [101] * 11 + [0]
    model = new_learner(tiny_spec("a2c", algo={"gamma": 0}, env={"n_envs": 1})).model
    with mock.patch.object(model, "train"):
        model.learn(8, [Bonus()], log_interval=None)
    assert_close(model.samples.returns, [101] * 8)


class Freezer:
    def apply(self, callback):
        callback.model.policy.requires_grad_(False)


def calling(step):
    return type("Calling", (BaseCallback,), {"_on_step": step})()


def anneal(self):
    self.model.ent_coef *= 0.9
    self.training_env.set_attr("level", self.locals.get("infos")[0]["level"] + self.model.num_timesteps)


def overrule(self):
    actions, rewards = self.locals["actions"], self.locals["rewards"]
    actions[rewards < 0] = 0


def halve(self):
    self.locals["new_obs"][:, 0] /= 2


def tally(self):
    self.counts[self.locals["actions"][0]] += 1
    self.locals["rewards"][self.locals["dones"]] -= 1


@pytest.mark.parametrize(
    ("callback", "use"),
    [
        (calling(overrule), "locals['actions'] by writing into it"),
        (calling(halve), "locals['new_obs'] by writing into it"),
        (calling(tally), None),
        (calling(anneal), None),
        (EveryNTimesteps(5, StopTrainingOnMaxEpisodes(3)), None),
        (calling(lambda self: Freezer().apply(self)), "model.policy"),
        (calling(lambda self: [each.item() for each in self.locals["values"]]), "locals['values']"),
        (calling(lambda self: [self.locals[key] for key in ("values", "log_probs")]), "locals as a whole"),
        (calling(lambda self: print(self.training_env)), "training_env as a whole"),
        (calling(lambda self: setattr(self.model, "n_steps", 4)), "model as a whole"),
        (EveryNTimesteps(5, CheckpointCallback(1, "saved")), "model.save"),
    ],
)
def test_what_the_engine_lacks_is_found_in_its_code(callback, use):
    assert next(unsupported_uses(callback), None) == use


def test_one_that_saves_the_model_runs_on_sb3s_engine(workdir):
    spec = tiny_spec(train={"callbacks": [{"CheckpointCallback": {"save_freq": 16, "save_path": "saved"}}]})
    assert "train.callbacks, where CheckpointCallback uses" in check_config(spec).why_engine
    assert finished_job(workdir, spec).result.engine == "sb3" and list(workdir.glob("saved/*.zip"))
