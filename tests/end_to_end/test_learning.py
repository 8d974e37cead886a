"""Checks that the shipped presets learn. They take minutes: run them with `scripts/test -m long`."""

import pytest

import pipeline
from pipeline import stats
from pipeline.search import outcome
from pipeline.search.record import SearchRecord
from pipeline.selection.statistics import estimates
from tests.support.config import write

pytestmark = pytest.mark.long


def play(agent, seed):
    env, score, done = agent.make_env(), 0.0, False
    observation, _ = env.reset(seed=seed)
    agent.reset()
    while not done:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        score, done = score + reward, terminated or truncated
    return score


@pytest.mark.parametrize(
    ("words", "steps", "target"),
    [
        (["algo=a2c,ppo", "seed=0,1,2"], 100_000, 475),
        (["algo=dqn"], 100_000, 475),
        (["algo=sac", "env=pendulum"], 20_000, -250),
        (["algo=td3", "env=pendulum"], 20_000, -250),
        (["algo=ddpg", "env=pendulum"], 20_000, -250),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_winner_reaches_its_target_on_new_episodes(workdir, words, steps, target):
    sweep = pipeline.run([*words, f"train.total_timesteps={steps}"], quiet=True)
    agent = pipeline.load_agent(sweep.folder)
    score = sum(play(agent, seed) for seed in range(100)) / 100
    print(words, score)
    assert score >= target


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("algo=vpg", 475),
        ("algo=a3c", 475),
        ("algo=acktr", 475),
        ("algo=acktr env=acrobot", -100),
        ("env=simple_spread policies=shared", -15),
        ("env=simple_speaker_listener policies=separate train.total_timesteps=1e5", -25),
    ],
)
def test_each_of_three_seeds_reaches_its_target_on_test_episodes(workdir, words, target):
    (task,) = pipeline.run(f"{words} seed=0,1,2", quiet=True).selection.tasks
    (config,) = task.configs
    print(words, config.total_timesteps, config.scores, task.random_mean)
    assert len(config.scores) == 3 and min(config.scores) >= target


def test_a_search_recovers_from_a_poor_start_and_saves_steps(workdir):
    start = write(workdir / "poor.yaml", "algo: {learning_rate: 1e-6, gamma: 0.5}\ntrain: {total_timesteps: 50_000}")
    sweep = pipeline.run([f"experiment={start}", "search=default", "seed=0,1,2"], quiet=True)
    record, (task,) = SearchRecord.read(sweep.folder), sweep.selection.tasks
    print(task.verdict, task.configs[0].scores, *outcome.tally(record))
    assert len(record.trials) == 30 and record.winner and min(task.configs[0].scores) >= 475
    assert outcome.saving(record) >= 0.4


def test_recurrent_ppo_solves_a_memory_task_that_ppo_cannot(workdir):
    words = ["env.id=tests.support.own_envs:Recall", "env.n_envs=8", "algo.n_steps=32", "train.total_timesteps=2e4"]
    (task,) = pipeline.run(["algo=ppo,recurrent_ppo", *words], quiet=True).selection.tasks
    scores = {config.label: config.mean for config in task.configs}
    print(scores)
    assert scores["recurrent_ppo"] == 1 and scores["ppo"] < 0.7


def test_her_reaches_goals_that_plain_dqn_does_not(workdir):
    words = ["algo=dqn", "env.id=tests.support.own_envs:Flip", "env.kwargs.bits=10", "env.info_keys=is_success"]
    words += ["algo.learning_rate=1e-3", "algo.target_update_interval=200", "algo.train_freq=1", "algo.gamma=0.9"]
    buffers = "algo.replay_buffer_class=null,HerReplayBuffer"
    (task,) = pipeline.run([*words, buffers, "train.total_timesteps=2e4"], quiet=True).selection.tasks
    print(task.configs, task.best)
    assert "Her" in task.configs[0].label and task.best.test_info["is_success"] > 0.9


_SMALL = "preset=none algo.policy_kwargs.net_arch=[64,64] algo.batch_size=64 algo.learning_rate=3e-3"
_PENDULUM, _CARTPOLE = f"env=pendulum {_SMALL} algo.gamma=0.98", f"{_SMALL} algo.target_update_interval=250"
# Each has its words, and its steps.
COMPARED = {
    "ppo on CartPole": ("env=cartpole", 2e4),
    "ppo on Acrobot": ("env=acrobot", 5e4),
    "ppo on Pendulum": ("env=pendulum", 5e4),
    "gSDE": ("env=pendulum algo.use_sde=true algo.sde_sample_freq=4 algo.n_steps=256", 2e4),
    "vpg": ("algo=vpg", 2e4),
    "recurrent_ppo": ("algo=recurrent_ppo algo.policy_kwargs.lstm_hidden_size=64 algo.n_epochs=4 env.n_envs=4", 1e4),
    **{name: (f"algo={name} {_PENDULUM}", 2500) for name in ("sac", "tqc", "crossq")},
    **{name: (f"algo={name} {_PENDULUM} algo.action_noise=normal", 6000) for name in ("td3", "ddpg")},
    "droq": (f"algo=droq {_PENDULUM} algo.gradient_steps=3 algo.policy_delay=3", 1200),
    "dqn": (f"algo=dqn {_CARTPOLE}", 1e4),
    "qrdqn": (f"algo=qrdqn {_CARTPOLE} algo.policy_kwargs.n_quantiles=10", 1e4),
}


@pytest.mark.parametrize("case", COMPARED)
def test_the_fused_engine_learns_no_worse_than_sb3(workdir, case):
    """Final weights, on budgets short enough that scores are not all at their ceiling."""
    own, steps = COMPARED[case]
    words = [*own.split(), "seed=range(10)", f"train.total_timesteps={steps}", "train.checkpoint_every=1e9"]
    sweep = pipeline.run(
        [*words, "train.engine=fused,sb3", "eval.max_episodes=10", "eval.test_episodes=30"], quiet=True
    )
    fused, stock = (
        [j.result.test_mean for j in sweep.jobs if j.result.engine == engine] for engine in ("fused", "sb3")
    )
    assert_no_worse(fused, stock)


def assert_no_worse(ours, original):
    p_value = estimates.difference(estimates.Sample.of(ours), estimates.Sample.of(original)).p_value
    print(stats.mean(ours), stats.mean(original), p_value)
    assert stats.mean(ours) >= stats.mean(original) or p_value > 2 * stats.ALPHA  # one-sided


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("env=pong_ram train.total_timesteps=5e6 eval.episodes=3 eval.max_episodes=10 eval.test_episodes=20", 0),
        ("experiment=pong_a3c train.total_timesteps=1.5e6", -18),
    ],
    ids=["ppo", "a3c"],
)
def test_pong_is_learned_from_its_ram(workdir, words, target):
    (task,) = pipeline.run(words, quiet=True).selection.tasks
    print(task.best.test_mean, task.best.test_interval, task.random_mean)
    assert task.best.test_mean > target


@pytest.mark.parametrize(
    "words",
    [f"algo=sac {_PENDULUM} train.total_timesteps=3000", "algo=ppo env=acrobot train.total_timesteps=3e4"],
    ids=["sac", "ppo"],
)
def test_bfloat16_learns_no_worse_than_float32(workdir, words):
    common = "seed=range(10) train.checkpoint_every=1e9 eval.max_episodes=10 eval.test_episodes=30"
    jobs = pipeline.run(f"{words} {common} train.precision=bfloat16,float32", quiet=True).jobs
    scores = ([j.result.test_mean for j in jobs if j.spec.train.precision == each] for each in ("bfloat16", "float32"))
    assert_no_worse(*scores)
