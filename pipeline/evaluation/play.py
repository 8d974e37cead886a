"""Shows an agent playing, in a window or as a video."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from pipeline.agent.agent import Agent
from pipeline.envs.episode_statistics import EpisodeTotals, find_statistics
from pipeline.errors import InputError
from pipeline.evaluation import video
from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.episodes import Episode, pass_over_validation, run_episodes
from pipeline.evaluation.players import player_for
from pipeline.fields import Kwargs
from pipeline.spec import EvalSpec


def play(agent: Agent, file: Path | None, count: int, settings: EvalSpec, kwargs: Kwargs) -> Iterator[EpisodeTotals]:
    """Plays the test episodes, from the first."""
    if file:
        video.check(file)
    _prepare_display(windowed=file is None)
    kwargs = kwargs | {"render_mode": "rgb_array" if file else "human"}
    with ExitStack() as stack:
        envs = stack.enter_context(closing(_rendering_envs(agent, settings, kwargs)))
        envs.check_fit(agent)
        envs.wrapper_state = agent.wrapper_state
        env, player = envs.instance(0), player_for(agent, settings)
        pass_over_validation(player, envs, settings)
        record = stack.enter_context(video.writer(file, env.metadata.get("render_fps") or 30)) if file else None
        for number in range(count):
            episode = Episode.of(settings, "test", number)
            (result,) = run_episodes(player, envs, [episode], (lambda env: record(env.render())) if record else None)
            yield EpisodeTotals(result.score, (find_statistics(env).completed or find_statistics(env)).length)


def _prepare_display(windowed: bool) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if sys.platform == "linux" and not any(os.environ.get(name) for name in screens):
        if windowed:
            raise InputError("there is no display for a window. Add --video play.gif, or --video play.mp4.")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("MUJOCO_GL", "egl")


def _rendering_envs(agent: Agent, settings: EvalSpec, kwargs: Kwargs) -> EvaluationEnvs:
    try:
        return EvaluationEnvs(agent.factory(**kwargs), settings, agent.manifest.policy_agents, just_one=True)
    except InputError as error:
        if all(problem.key != "env.kwargs.render_mode" for problem in error.problems):
            raise
        fix = 'Give its constructor a render_mode argument, and have render() return a picture for "rgb_array".'
        raise InputError(f"{agent.manifest.env.id} cannot be shown. {fix}") from None
