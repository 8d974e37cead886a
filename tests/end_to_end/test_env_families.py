import pytest

import pipeline
from tests.support.sweeps import only_task

SHORT = ("algo=a2c", "env.n_envs=2", "train.total_timesteps=40", "train.checkpoint_every=40")
FEW = ("eval.episodes=1", "eval.max_episodes=1", "eval.test_episodes=1", "eval.max_episode_steps=30")


@pytest.mark.parametrize(
    ("env", "policy"),
    [
        ("env=frozenlake", "ActorCriticPolicy"),
        ("env.id=Blackjack-v1", "MultiInputActorCriticPolicy"),
        ("env.id=CliffWalking-v1", "ActorCriticPolicy"),
        ("env=lunarlander", "ActorCriticPolicy"),
        ("env=halfcheetah", "ActorCriticPolicy"),
        ("env.id=MiniGrid-Empty-5x5-v0", "ActorCriticPolicy"),
        ("env=pong_ram", "ActorCriticPolicy"),
        ("env=pong", "ActorCriticCnnPolicy"),
    ],
)
def test_a_short_sweep_reaches_a_selected_agent(runner, env, policy):
    runner(env, *SHORT, *FEW, "name=short")
    assert only_task(runner.folder("short")).random_mean is not None
    agent = pipeline.load_agent(runner.folder("short"))
    assert type(agent.policy.network).__name__ == policy
    assert agent.act(agent.make_env().reset(seed=0)[0]) in agent.action_space
