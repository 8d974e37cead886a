"""Shows an agent playing, in a window or as a video."""

import os
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.agent.agent import Agent
from pipeline.agent.roles import sides_of
from pipeline.envs.wrappers.episode_statistics import EpisodeTotals, find_statistics
from pipeline.errors import InputError
from pipeline.evaluation.baseline import RANDOM
from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.episodes import Episode, pass_over_validation, run_episodes
from pipeline.evaluation.games import Contestant, outcome, require_same_wrappers, seated, side_returns
from pipeline.evaluation.playback import video
from pipeline.evaluation.playback.human import HUMAN, HumanPlayer
from pipeline.fields import Kwargs
from pipeline.seeds import derive, seed_globals
from pipeline.spec import AgentId, EvalSpec
from pipeline.usercode import UserCode

_PAST_TENSE = {"wins": "won", "draws": "drew", "losses": "lost"}


def play(agent: Agent, file: Path | None, count: int, settings: EvalSpec, kwargs: Kwargs) -> Iterator[EpisodeTotals]:
    """Plays the test episodes, from the first."""
    _prepare_display(file)
    kwargs = kwargs | {"render_mode": "rgb_array" if file else "human"}
    with ExitStack() as stack:
        envs = stack.enter_context(closing(_rendering_envs(agent, settings, kwargs)))
        envs.check_fit(agent)
        envs.wrapper_state = agent.wrapper_state
        env, player = envs.instance(0), envs.scoring.player([agent], settings)
        pass_over_validation(player, envs, settings)
        record = stack.enter_context(video.writer(file, env.metadata.get("render_fps") or 30)) if file else None
        for number in range(count):
            episode = Episode.of(settings, "test", number)
            (result,) = run_episodes(player, envs, [episode], (lambda env: record(env.render())) if record else None)
            yield EpisodeTotals(result.score, (find_statistics(env).completed or find_statistics(env)).length)


class Game(NamedTuple):
    """Says how a game went for the stored agent, which played `side`."""

    side: Sequence[AgentId]
    outcome: str
    score: float
    length: int


def play_against(
    agent: Agent, opponent: str | Agent, file: Path | None, count: int, settings: EvalSpec, kwargs: Kwargs
) -> Iterator[Game]:
    """`opponent` may be random, human or a rule. The sides change after each game. With no display, none is shown."""
    if not agent.is_multi_agent:
        raise InputError.of("--against", f"it needs an env with several agents, and {agent.manifest.env.id} has one.")
    if isinstance(opponent, Agent):
        require_same_wrappers(agent, opponent)
    elif opponent not in (HUMAN, RANDOM) and agent.manifest.env.wrappers:
        raise InputError.of("--against", "a rule takes the env's own observations, and this agent's env has wrappers.")
    if file or _has_display():
        _prepare_display(file)
    with ExitStack() as stack:
        envs = stack.enter_context(closing(_game_envs(agent, settings, kwargs, file, opponent == HUMAN)))
        envs.check_fit(agent)
        actions: Any = (env := envs.instance(0)).action_space
        own, sides = Contestant.of_agent(agent, settings.deterministic), sides_of(actions)
        if isinstance(opponent, Agent):
            envs.check_fit(opponent)
            other = Contestant.of_agent(opponent, settings.deterministic)
        else:
            other = Contestant(HumanPlayer) if opponent == HUMAN else Contestant.named(opponent, actions, UserCode())
        record = stack.enter_context(video.writer(file, env.metadata.get("render_fps") or 30)) if file else None
        for number in range(count):
            seat, episode = number % len(sides), Episode.of(settings, "test", number // len(sides))
            if opponent == HUMAN:  # who would otherwise know the deal, and the replies, from the last time
                episode = episode._replace(seed=secrets.randbelow(2**31))
            seed_globals(derive(episode.seed, f"game {seat}"))
            player = seated(own, sides[seat], other, actions)
            (result,) = run_episodes(player, envs, [episode], (lambda env: record(env.render())) if record else None)
            if opponent == HUMAN and env.unwrapped.render_mode == "ansi":
                print(f"\n{env.render()}")
            returns = side_returns(result, sides)
            yield Game(sides[seat], _PAST_TENSE[outcome(returns, seat)], returns[seat], find_statistics(env).length)


def _game_envs(agent: Agent, settings: EvalSpec, kwargs: Kwargs, file: Path | None, has_human: bool) -> EvaluationEnvs:
    if file:
        return _rendering_envs(agent, settings, kwargs | {"render_mode": "rgb_array"})
    envs = EvaluationEnvs(agent.factory(**kwargs), settings, agent.manifest.policy_agents, just_one=True)
    wanted = ["ansi"] * has_human + ["human"] * _has_display()
    if mode := next((each for each in wanted if each in envs.instance(0).metadata.get("render_modes", ())), None):
        envs.close()
        return _rendering_envs(agent, settings, kwargs | {"render_mode": mode})
    return envs


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))


def _prepare_display(file: Path | None) -> None:
    """Prepares to draw into that video, or else into a window."""
    if file:
        video.check(file)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if not _has_display():
        if file is None:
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
