"""`play` shows an agent playing, and prints each episode's result."""

import os
from argparse import Namespace

from pipeline.agent.agent import Agent
from pipeline.config.command import Command
from pipeline.config.conditions import resolve_conditions
from pipeline.errors import InputError
from pipeline.evaluation.baseline import is_stored_agent
from pipeline.evaluation.playback.human import HUMAN
from pipeline.evaluation.playback.play import play, play_against
from pipeline.sources import agent_folder


def run(arguments: Namespace) -> int:
    sweep, (conditions,) = resolve_conditions(Command(tuple(arguments.overrides)))
    if ignored := conditions.env.keys() - {"kwargs"} | conditions.eval.keys() - {"seed", "env_kwargs", "deterministic"}:
        raise InputError(
            f"{min(ignored)} has no effect on play, which takes env.kwargs.*, eval.seed and eval.deterministic."
        )
    agent = Agent.load(agent_folder(arguments.agent, sweep, arguments.task))
    settings = conditions.eval_for([agent.manifest.job.eval] if agent.manifest.job else [])
    kwargs = settings.env_kwargs | settings.test_env_kwargs | conditions.eval.get("env_kwargs", {})
    kwargs |= conditions.env.get("kwargs", {})
    os.environ.update((agent.manifest.job.variables if agent.manifest.job else {}) | conditions.launcher.variables)
    if arguments.against:
        who = arguments.against
        opponent = Agent.load(agent_folder(who, sweep)) if who != HUMAN and is_stored_agent(who) else who
        games = play_against(agent, opponent, arguments.video, arguments.episodes, settings, kwargs)
        for number, game in enumerate(games, 1):
            side, details = " and ".join(map(str, game.side)), f"a return of {game.score:g} in {game.length} steps"
            print(f"Game {number}: the agent {game.outcome} as {side}, with {details}", flush=True)
    else:
        unit = " (mean per agent)" if agent.is_multi_agent else ""
        metric = "score" if settings.metric == "return" else settings.metric
        for number, episode in enumerate(play(agent, arguments.video, arguments.episodes, settings, kwargs), 1):
            scenario = f" {options}" if (options := settings.scenario("test", number - 1)) else ""
            print(f"Episode {number}{scenario}: {metric} {episode.score:g}{unit} in {episode.length} steps", flush=True)
    if arguments.video:
        print(f"Wrote {arguments.video}")
    return 0
