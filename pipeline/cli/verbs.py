"""The verbs that train, score or use agents. Each imports what it needs, and returns the exit status."""

import os
import re
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from pipeline.config.command import Command
from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.agent.agent import Agent
    from pipeline.spec import SweepSpec


def train(arguments: Namespace) -> int:
    if arguments.cfg or arguments.info:
        return _show(arguments)
    with _session() as session:
        from pipeline.sweep.driver import run_sweep

        return 1 if run_sweep(_command(arguments), session).selection.failed else 0


def check(arguments: Namespace) -> int:
    if arguments.cfg or arguments.info:
        return _show(arguments)
    with _session() as session:
        from pipeline.sweep.driver import check_sweep

        check_sweep(_command(arguments), session)
    return 0


def evaluate(arguments: Namespace) -> int:
    settings = [word for word in arguments.words if _is_setting(word) or word.startswith("hydra/launcher=")]
    sources = [word for word in arguments.words if word not in settings]
    if not sources:
        raise InputError("evaluate needs a source, such as outputs/NAME.")
    command = Command(tuple(settings), arguments.multirun, tuple(arguments.config_dir))
    with _session() as session:
        from pipeline.sweep.evaluate import evaluate_sources

        return 1 if evaluate_sources(sources, command, session).failed else 0


def resume(arguments: Namespace) -> int:
    with _session() as session:
        from pipeline.sweep.resume import resume_sweep

        return 1 if resume_sweep(arguments.sweep, arguments.overrides, session).selection.failed else 0


def rerun(arguments: Namespace) -> int:
    with _session() as session:
        from pipeline.sweep.rerun import rerun_source

        command = Command(tuple(arguments.overrides), arguments.multirun)
        return 1 if rerun_source(arguments.source, command, session).selection.failed else 0


def extend(arguments: Namespace) -> int:
    with _session() as session:
        from pipeline.sweep.extend import extend_source

        return (
            1 if extend_source(arguments.source, arguments.task, arguments.overrides, session).selection.failed else 0
        )


def play(arguments: Namespace) -> int:
    from pipeline.config.conditions import resolve_conditions
    from pipeline.evaluation.play import play, play_against

    sweep, (conditions,) = resolve_conditions(Command(tuple(arguments.overrides)))
    if ignored := conditions.env.keys() - {"kwargs"} | conditions.eval.keys() - {"seed", "env_kwargs", "deterministic"}:
        raise InputError(
            f"{min(ignored)} has no effect on play, which takes env.kwargs.*, eval.seed and eval.deterministic."
        )
    agent = _agent(arguments, sweep)
    settings = conditions.eval_for([agent.manifest.job.eval] if agent.manifest.job else [])
    kwargs = settings.env_kwargs | settings.test_env_kwargs | conditions.eval.get("env_kwargs", {})
    kwargs |= conditions.env.get("kwargs", {})
    os.environ.update((agent.manifest.job.variables if agent.manifest.job else {}) | conditions.variables)
    if arguments.against:
        opponent = _opponent(arguments.against, sweep)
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


def _opponent(who: str, sweep: "SweepSpec") -> "Agent | str":
    from pipeline.agent.agent import Agent
    from pipeline.evaluation.baseline import is_stored_agent
    from pipeline.evaluation.human import HUMAN
    from pipeline.sources import agent_folder

    return Agent.load(agent_folder(who, sweep)) if who != HUMAN and is_stored_agent(who) else who


def export(arguments: Namespace) -> int:
    from pipeline.config.resolve import sweep_settings
    from pipeline.exchange.export import export

    agent = _agent(arguments, sweep_settings(arguments.overrides))
    os.environ.update(agent.manifest.job.variables if agent.manifest.job else {})  # the env's bounds may follow them
    for line in export(agent, arguments.format, arguments.out):
        print(line, flush=True)
    return 0


def _session() -> Any:
    """It comes before a verb's imports, so that the fork server warms up meanwhile."""
    from pipeline.launch.session import open_session

    return open_session()


def _agent(arguments: Namespace, sweep: "SweepSpec") -> "Agent":
    from pipeline.agent.agent import Agent
    from pipeline.sources import agent_folder

    return Agent.load(agent_folder(arguments.agent, sweep, arguments.task))


def _is_setting(word: str) -> bool:
    """A path may have an = in it too."""
    return bool(re.match(r"[+~]*[\w.]+=", word)) and not os.path.lexists(word)


def _show(arguments: Namespace) -> int:
    from pipeline.config import show

    if arguments.info:
        show.show_info(_command(arguments), arguments.info)
    else:
        print(show.config_text(_command(arguments), arguments.cfg, arguments.package), end="")
    return 0


def _command(arguments: Namespace) -> Command:
    files = tuple(arguments.config_dir), arguments.config_path, arguments.config_name.removesuffix(".yaml")
    return Command(tuple(arguments.overrides), arguments.multirun, *files)
