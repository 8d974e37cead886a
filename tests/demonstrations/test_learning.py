"""What each kind of algorithm makes of a rule, a log and a stored agent."""

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.checks.model import check_config
from pipeline.demonstrations.start import start_from_demonstrations
from tests.support.config import job
from tests.support.jobs import finished_job, new_learner, tiny_spec
from tests.support.plants import PLANTS, Lock, Pump, best_pump, combination, log_of
from tests.support.sweeps import jobs_of, only_task

PUMP, PRICES = {"id": f"{PLANTS}:Pump"}, np.float32([[0.6], [1], [1.4]])
NETWORK = {"policy_kwargs": {"net_arch": [32]}}
RESCALED = {"wrappers": [{"RescaleAction": {"min_action": -1.0, "max_action": 1.0}}]}
BRIEF = ("eval.episodes=2", "eval.max_episodes=2", "eval.test_episodes=3", "n_jobs=1")


@pytest.fixture
def log(workdir):
    log_of(Pump(), best_pump, episodes=10).to_csv("log.csv")
    return "log.csv"


@pytest.mark.parametrize(
    ("name", "source", "env", "engine"),
    [
        ("ppo", "log", {"normalize": True, "rescale_actions": True}, "fused"),
        ("a2c", "rule", {"frame_stack": 2}, "sb3"),
        ("sac", "log", {"normalize": True, "frame_stack": 2}, "fused"),
        ("td3", "log", RESCALED, "sb3"),
        ("tqc", "rule", RESCALED, "auto"),
    ],
)
def test_checkpoint_0_is_a_clone_that_acts_as_the_rule_does(log, workdir, name, source, env, engine):
    given = {"demonstrations": log} if source == "log" else {"demonstrations": f"{PLANTS}:best_pump"}
    train = given | {"cloning_steps": 400, "engine": engine} | ({} if source == "log" else {"demonstration_steps": 300})
    finished = finished_job(workdir, tiny_spec(name, algo=NETWORK, env=PUMP | env, train=train))
    clone = pipeline.load_agent(finished.checkpoints[0])
    actions = [clone.act(price) + (env is RESCALED) for price in PRICES]
    assert finished.checkpoints[0].name == "0" and np.allclose(actions, best_pump(PRICES), atol=0.15)
    assert max(line.get("demonstrations/held_out_r2", 0) for line in finished.metrics()[0]) > 0.9


@pytest.mark.parametrize("engine", ["sb3", "torch"])
def test_half_of_an_off_policy_batch_is_from_the_log(log, engine):
    train = {"demonstrations": log, "cloning_steps": 1, "engine": engine}
    start_from_demonstrations(learner := new_learner(tiny_spec("sac", env=PUMP, train=train)))
    learner.model.replay_buffer.add(*np.full((2, 1, 1), 9.0), np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    batch = learner.model.replay_buffer.sample(10)
    prices, rates = batch.observations[:5].numpy(), batch.actions[:5].numpy() + 1
    assert (batch.observations[5:] == 9).all() and np.allclose(rates, best_pump(prices), atol=1e-6)
    assert np.allclose(batch.rewards[:5], prices * rates - rates**2 / 2, atol=1e-6)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.long
def test_a_task_that_random_play_never_solves_is_learned_and_not_forgotten(workdir, name):
    log_of(Lock(), combination, episodes=3).to_csv("log.csv")
    words = f"env.id={PLANTS}:Lock", "train.demonstrations=log.csv"
    spec = job(f"algo={name}", *words, "train.total_timesteps=8192", "train.checkpoint_every=2048", *BRIEF[:3])
    scores = [line["validation/mean"] for line in finished_job(workdir, spec).metrics()[0] if "validation/mean" in line]
    assert scores == [1] * 5


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_the_first_updates_leave_the_clone_as_it_is_however_short_the_warm_up(log, workdir, name):
    train = {"demonstrations": log, "cloning_steps": 4, "critic_warm_up": 1, "checkpoint_every": 8}
    checkpoints = finished_job(workdir, tiny_spec(name, env=PUMP, train=train)).checkpoints
    actions = {int(each.name): pipeline.load_agent(each).act(PRICES[0])[0] for each in checkpoints}
    assert actions[0] == actions[16 if name == "ppo" else 24] != actions[64]


@pytest.mark.long
def test_td3_bc_beats_bc_on_a_log_of_mixed_quality(workdir):
    generator = np.random.default_rng(0)
    log_of(Pump(), lambda _: generator.uniform(0.8, 2, 1), episodes=40).to_csv("log.csv")
    words = f"env.id={PLANTS}:Pump", "train.demonstrations=log.csv", "train.total_timesteps=1500", *BRIEF[:3]
    words += ("algo.policy_kwargs.net_arch=[32,32]", "algo.batch_size=64", "algo.learning_rate=0.002")
    bc = finished_job(workdir, job("algo=bc", *words)).result
    td3_bc = finished_job(workdir, job("algo=td3_bc", "algo.gamma=0.5", *words)).result
    assert td3_bc.test_mean > bc.test_mean + 2


@pytest.mark.long
def test_a_stored_agent_teaches_and_its_clone_is_extended_and_exported(runner, log):
    words = "algo=bc", f"env.id={PLANTS}:Pump", "train.total_timesteps=300", "algo.learning_rate=0.003", *BRIEF
    assert "The best agent predicts" in runner(*words, f"train.demonstrations={log}", "name=first").out
    taught = "train.demonstrations=outputs/first", "train.demonstration_steps=200", "train.cloning_steps=20"
    runner(*words, *taught, "name=second")
    runner("extend", "outputs/second", "train.total_timesteps=400", "name=longer")
    assert [each.result.timesteps for each in jobs_of(runner.folder("longer"))] == [400]
    first, second = (only_task(runner.folder(name)).best.test_mean for name in ("first", "second"))
    assert second == pytest.approx(first, rel=0.05)
    log_of(Pump(), best_pump, episodes=2).to_csv(log)
    runner(*words, f"train.demonstrations={log}", "name=edited")
    assert jobs_of(runner.folder("edited"))[0].name != jobs_of(runner.folder("first"))[0].name
    assert "200 of 200 steps" in runner("export", "outputs/second", "--out", "clone", "--format", "sb3").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=bc", "bc learns from them alone"),
        ("algo=recurrent_ppo train.demonstrations=log.csv", "do not work with algo=recurrent_ppo"),
        ("algo=sac train.demonstrations=bare.csv", "sac needs each step's reward"),
        ("train.cloning_steps=5", "it has no effect"),
        (f"train.demonstrations={PLANTS}:log_of", "train.demonstrations"),
        ("train.demonstrations=log.csv env.wrappers=NormalizeObservation", "keeps statistics of its own"),
    ],
)
def test_what_cannot_work_is_refused(log, words, message):
    log_of(Pump(), best_pump, episodes=1).drop(columns="reward").to_csv("bare.csv")
    assert message in str(check_config(job(f"env.id={PLANTS}:Pump", *words.split())).problems)


@pytest.mark.long
def test_td3_bc_beats_bc_on_pendulum_where_most_of_the_log_is_random_play(runner):
    runner(
        "env=pendulum", "algo=sac", "algo.policy_kwargs.net_arch=[64,64]", "eval.baselines.dice=random", "name=teacher"
    )
    runner("trace", "outputs/teacher", "--episodes", 100, "eval.seed=1", "--out", "seen")
    good, poor = (pd.read_csv(f"seen/{name}.csv") for name in ("agent", "dice"))
    pd.concat([good[good.episode <= 25], poor[poor.episode > 25]]).to_csv("log.csv")
    words = "env.id=Pendulum-v1", "train.demonstrations=log.csv", "train.total_timesteps=20000", "seed=0,1"
    runner("-m", "algo=bc,td3_bc", *words, "name=mixed")
    scores = {each.label: each.scores for each in only_task(runner.folder("mixed")).configs}
    print(scores, only_task(runner.folder("teacher")).best.test_mean)
    assert min(scores["td3_bc"]) > max(scores["bc"])
