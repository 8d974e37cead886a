"""Shows an agent playing, in a window or as a video."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from pipeline.agent.agent import Agent
from pipeline.agent.mapping import mean_returns, score_key
from pipeline.envs.episode_statistics import Episode, EpisodeStatistics, find_statistics
from pipeline.envs.masks import action_masks
from pipeline.envs.multi_agent import TERMINATED, TRUNCATED, TURN, MultiAgentAdapter
from pipeline.errors import InputError
from pipeline.evaluation import video
from pipeline.evaluation.envs import step_cap
from pipeline.seeds import env_seed
from pipeline.spec import EvalSpec


def play(
    agent: Agent, file: Path | None, episodes: int, settings: EvalSpec, kwargs: dict[str, Any]
) -> Iterator[Episode]:
    """Plays the test episodes, from the first."""
    if file:
        video.check(file)
    _prepare_display(windowed=file is None)
    with ExitStack() as stack:
        env = stack.enter_context(closing(_rendering_env(agent, "rgb_array" if file else "human", kwargs)))
        record = file and stack.enter_context(video.writer(file, env.metadata.get("render_fps") or 30))
        for index in range(episodes):
            yield _episode(agent, env, env_seed("test", settings.seed, index), settings, record or None)


def _prepare_display(windowed: bool) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if sys.platform == "linux" and not any(os.environ.get(name) for name in screens):
        if windowed:
            raise InputError("there is no display for a window. Add --video play.gif, or --video play.mp4.")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("MUJOCO_GL", "egl")


def _rendering_env(agent: Agent, mode: str, kwargs: dict[str, Any]) -> gym.Env:
    try:
        return agent.factory(**kwargs | {"render_mode": mode})()
    except InputError as error:
        if "render_mode" not in str(error):
            raise
        raise InputError(
            f"{agent.manifest.env.id} cannot be shown. Give its constructor a render_mode argument, and have "
            'render() return a picture when that is "rgb_array".'
        ) from None


def _episode(
    agent: Agent, env: gym.Env, seed: int, settings: EvalSpec, record: Callable[[Any], None] | None
) -> Episode:
    statistics = find_statistics(env)
    statistics.whole_episodes, statistics.running = True, False
    observation, _ = env.reset(seed=seed)
    statistics.completed = None
    agent.reset()
    cap = step_cap(settings, statistics)
    while True:
        if record:
            record(env.render())
        if statistics.completed or statistics.length >= cap:
            return _result(statistics, agent, settings.score)
        if isinstance(game := env.unwrapped, MultiAgentAdapter):
            observation = {each: observation[each] for each in game.inner.agents}
        masks = action_masks(env) if not agent.is_multi_agent and agent.policy.is_masked else None
        action = agent.act(observation, deterministic=settings.deterministic, action_masks=masks)
        observation, _, terminated, truncated, info = env.step(action)
        for each, turn in (
            zip(game.inner.agent_spaces, info[TURN].T, strict=True) if isinstance(game, MultiAgentAdapter) else ()
        ):
            if turn[TERMINATED] or turn[TRUNCATED]:
                agent.reset(each)
        if (terminated or truncated) and not statistics.completed:  # by a wrapper, as on a lost life
            observation, _ = env.reset()
            agent.reset()


def _result(statistics: EpisodeStatistics, agent: Agent, score: str) -> Episode:
    if not isinstance(game := statistics.unwrapped, MultiAgentAdapter):
        return statistics.completed or Episode(statistics.score, statistics.length)
    return Episode(
        mean_returns(game.unshaped.returns, agent.manifest.policy_agents).get(score_key(score), 0.0), statistics.length
    )
