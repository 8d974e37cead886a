"""Checks that the shipped presets learn. They take minutes: run them with `scripts/test -m long`."""

import pytest

import pipeline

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
    sweep = pipeline.run(words, quiet=True)
    assert {job.spec.train.total_timesteps for job in sweep.jobs} == {steps}
    agent = pipeline.load_agent(sweep.folder)
    score = sum(play(agent, seed) for seed in range(100)) / 100
    print(words, score)
    assert score >= target
