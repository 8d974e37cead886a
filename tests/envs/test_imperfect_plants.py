"""Sensors, randomised attributes and the penalty of constrained training."""

import numpy as np
import pytest

from pipeline.checks.model import check_config
from pipeline.envs.make import EnvFactory
from pipeline.envs.wrappers.sensors import SensorDelay, SensorNoise
from pipeline.envs.wrappers.training import PenalizedReward
from pipeline.spec import Constraint
from pipeline.usercode import UserCode
from tests.support.config import job
from tests.support.jobs import settled
from tests.support.plants import PLANTS, Pump

PUMP = f"env.id={PLANTS}:Pump"


def prices(env):
    return np.ravel([env.reset(seed=3)[0], *(env.step([0])[0] for _ in range(400))])


def test_a_delay_repeats_the_first_reading_and_noise_follows_the_seed():
    true, noisy = prices(Pump()), prices(SensorNoise(Pump(), 0.2))
    assert np.array_equal(prices(SensorDelay(Pump(), 2)), [true[0], true[0], *true[:-2]])
    assert (noisy - true).std() == pytest.approx(0.2, rel=0.1)
    assert np.array_equal(noisy, prices(SensorNoise(Pump(), [0.2])))


def test_attributes_are_drawn_for_each_training_episode_and_never_in_evaluation():
    spec = settled(job(PUMP, "env.randomize.wear=[1,2]", "env.randomize.steps=[3,5]"))
    factories = EnvFactory.for_training(spec, UserCode()), EnvFactory(spec.env, UserCode())
    training, evaluation = (
        {(env.reset(seed=seed) and env.unwrapped.wear, env.unwrapped.left) for seed in range(20)}
        for env in (factory(0) for factory in factories)
    )
    assert len(training) == 20 and {steps for _, steps in training} == {3, 4, 5}
    assert all(1 <= wear <= 2 for wear, _ in training) and evaluation == {(0.5, 50)}


@pytest.mark.parametrize(("reduce", "value"), [("mean", 1), ("sum", 3), ("max", 1.5), ("min", 0.5), ("last", 1)])
def test_an_episodes_penalties_follow_its_distance_from_the_limit(reduce, value):
    env = PenalizedReward(Pump(steps=3, money=0), {"water": Constraint(max=0.25, reduce=reduce)})
    env.exchange_costs([2.0])
    env.reset(seed=0)
    penalty = -sum(env.step([rate])[1] for rate in (0.5, 1.5, 1))
    assert env.exchange_costs().episodes == [[value - 0.25]]
    assert penalty == 2 * {"mean": 3 * 0.75, "sum": 3}.get(reduce, value - 0.25)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env.randomize.waer=[1,2]", "Did you mean"),
        ("env.randomize.total=[1,2]", "sets it again"),
        ("train.constrained=true", "it needs limits"),
        (
            "train.constrained=true eval.constraints.water.max=1 env.wrappers=[{MaxAndSkipObservation:{skip:2}}]",
            "repeats actions",
        ),
        ("env.observation_names=[a,b]", "it has 2 names"),
        ("env.wrappers=[ClipAction,{SensorDelay:{steps:1}}]", "Put them first"),
    ],
)
def test_a_mistake_is_refused(workdir, words, message):
    assert message in str(check_config(job(PUMP, *words.split())).problems)
