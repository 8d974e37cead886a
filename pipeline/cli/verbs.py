"""What each verb does. Each imports what it needs, and returns the exit status."""

import os
import re
import shutil
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline import secrets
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


def report(arguments: Namespace) -> int:
    from pipeline.report.page import REPORT, write_report

    folders = list(dict.fromkeys(folder.resolve() for folder in arguments.sweeps))
    file = arguments.out or (arguments.sweeps[0] if len(folders) == 1 else Path()) / REPORT
    if file.is_dir():
        raise InputError.of("--out", f"{file} is a folder. Name a file, such as {file / REPORT}.")
    write_report(folders, file.resolve())
    print(f"Wrote {file}")
    return 0


def play(arguments: Namespace) -> int:
    from pipeline.config.conditions import resolve_conditions
    from pipeline.evaluation.play import play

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
    how = arguments.video, arguments.episodes, settings, kwargs
    if arguments.against:
        _play_against(agent, arguments.against, sweep, how)
    for number, episode in enumerate(() if arguments.against else play(agent, *how), 1):
        unit = " (mean per agent)" if agent.is_multi_agent else ""
        scenario = f" {options}" if (options := settings.scenario("test", number - 1)) else ""
        metric = "score" if settings.metric == "return" else settings.metric
        print(f"Episode {number}{scenario}: {metric} {episode.score:g}{unit} in {episode.length} steps", flush=True)
    if arguments.video:
        print(f"Wrote {arguments.video}")
    return 0


def _play_against(agent: "Agent", who: str, sweep: "SweepSpec", how: Any) -> None:
    from pipeline.agent.agent import Agent
    from pipeline.evaluation.baseline import is_stored_agent
    from pipeline.evaluation.human import HUMAN
    from pipeline.evaluation.play import play_against
    from pipeline.sources import agent_folder

    opponent = Agent.load(agent_folder(who, sweep)) if who != HUMAN and is_stored_agent(who) else who
    for number, game in enumerate(play_against(agent, opponent, *how), 1):
        side, length = " and ".join(map(str, game.side)), f"{game.length} steps"
        print(
            f"Game {number}: the agent {game.outcome} as {side}, with a return of {game.score:g} in {length}",
            flush=True,
        )


def export(arguments: Namespace) -> int:
    from pipeline.config.resolve import sweep_settings
    from pipeline.exchange import to_onnx, to_sb3

    exporter = to_sb3 if arguments.format == "sb3" else to_onnx
    agent, folder = _agent(arguments, sweep_settings(arguments.overrides)), arguments.out
    if folder.exists() and not folder.is_dir():
        raise InputError.of("--out", f"{folder} is a file. Name a folder.")
    places = {name: folder / name if agent.is_multi_agent else folder for name in agent.policies}
    # A leftover vecnormalize.pkl would pass for the new model's.
    if taken := [place / name for place in places.values() for name in exporter.FILES if (place / name).exists()]:
        raise InputError.of("--out", f"{taken[0]} exists. Remove it, or choose another folder.")
    for policy, place in places.items():
        notes = exporter.export(agent, agent.policies[policy], place)
        written = [str(place / name) for name in exporter.FILES if (place / name).exists()]
        whose = f", for the agents {agent.manifest.policy_agents[policy]}" if agent.is_multi_agent else ""
        print(f"Wrote {' and '.join(written)}{whose}", *notes, sep="\n")
        if exporter is to_sb3 and (names := secrets.names_in(agent.policies[policy].manifest.policy_kwargs)):
            print(f"Warning: the zip holds the value of {' and '.join(names)}, since SB3 builds the network with it.")
    if agent.wrapper_state:
        from pipeline.agent.manifest import WRAPPER_STATE

        statistics = shutil.copy(agent.folder / WRAPPER_STATE, folder / "wrappers.safetensors")
        wrappers = " and ".join(sorted({path.partition("#")[0] for path in agent.wrapper_state}))
        print(f"Wrote {statistics}. The model takes observations after {wrappers}, frozen with those statistics.")
    return 0


def ui(arguments: Namespace) -> int:
    from pipeline.config.resolve import sweep_settings
    from pipeline.tracking import ui
    from pipeline.tracking.location import is_server, tracking_uri, without_password

    uri = tracking_uri(sweep_settings(arguments.overrides))
    if is_server(uri):
        print(f"The tracking server has a UI of its own: {without_password(uri)}")
        return 0
    page, port = ui.first_page(uri), ui.free_port(arguments.port)
    print(f"MLflow's UI is starting, and Ctrl-C stops it. Open http://{ui.HOST}:{port}{page}", flush=True)
    return ui.serve(uri, port)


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
