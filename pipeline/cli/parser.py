"""The verbs and their flags. Nothing heavy is imported here, so that `--help` answers at once."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from pipeline.config.command import CONF
from pipeline.errors import InputError, suggest

PROGRAM = "python -m pipeline"
AddArgument = Callable[..., object]

_KEYS = """\
common keys (--cfg job prints them all, with their values):
  algo=NAME                  {algo}
  algo.ARGUMENT=VALUE        the algorithm's own, by SB3's names: algo.learning_rate=lin_3e-4
  env=NAME                   {env}
  env.id=ID                  any env: Acrobot-v1, module:Class, file.py:Class
  seed=0                     train.total_timesteps=1e5    n_jobs=4    name=first    experiment=smoke
  search=default             tune the algorithm       hydra/launcher=submitit_slurm    run on a cluster

example:
  {program} -m algo=a2c,ppo seed=0,1,2
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _sweep_flags(add: AddArgument) -> None:
    add("overrides", nargs="*", metavar="KEY=VALUE", help="settings, in Hydra's syntax")
    add("-m", "--multirun", action="store_true", help="run every combination of comma-separated values")
    add("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="a folder of your configs")
    add("-cp", "--config-path", metavar="DIR", help="a folder of configs that comes before the shipped ones")
    add("-cn", "--config-name", default="config", metavar="NAME", help="the primary config")
    add("-c", "--cfg", choices=["job", "hydra", "all"], help="print the values that would run, and stop")
    add("-p", "--package", metavar="KEY", help="with --cfg, print this part alone")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)  # --cfg always resolves
    add("-r", "--run", action="store_true", help=argparse.SUPPRESS)  # Hydra's name for the default
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    add("-i", "--info", nargs="?", const="all", choices=topics, metavar="TOPIC", help="Hydra's diagnostics")


def _evaluate_flags(add: AddArgument) -> None:
    kinds = "a sweep, job or agent folder, a glob, zips, runs:/ID, models:/NAME@ALIAS or mlflow:EXPERIMENT"
    add("words", nargs="+", metavar="SOURCE|KEY=VALUE", help=f"{kinds}; and settings such as eval.episodes=20")
    add("-m", "--multirun", action="store_true", help="score under each of several conditions")
    add("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="a folder of your configs")


def _resume_flags(add: AddArgument) -> None:
    add("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="seed=3,4 to add seeds; n_jobs, train.timeout")


def _extend_flags(add: AddArgument) -> None:
    add("source", metavar="SOURCE", help="a finished job, or a sweep for its leading config")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="train.total_timesteps=N, and name=NAME")
    add("--task", help="whose leading config, where the sweep has several tasks")


def _list_flags(add: AddArgument) -> None:
    add("folder", nargs="?", default="outputs", metavar="output_dir=DIR", help="default: outputs")
    add("--json", action="store_true", help="for programs")


def _status_flags(add: AddArgument) -> None:
    add("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")
    add("--json", action="store_true", help="for programs")


def _clean_flags(add: AddArgument) -> None:
    add("sweeps", nargs="+", type=Path, metavar="SWEEP", help="a sweep's folder")
    add("--keep", choices=["all", "best"], default="all", help="of each job's checkpoints; default: all")
    add("--yes", action="store_true", help="remove it; otherwise it is only shown")


def _rerun_flags(add: AddArgument) -> None:
    add("source", metavar="SOURCE", help="a sweep, a job, a job's config.yaml or an MLflow run id")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="settings to lay over the stored ones")
    add("-m", "--multirun", action="store_true", help="run every combination of their values")


def _report_flags(add: AddArgument) -> None:
    add("sweeps", nargs="+", type=Path, metavar="SWEEP", help="a sweep's folder")
    add("--out", type=Path, metavar="FILE", help="default: report.html in the sweep, or here")
    add("--paper", type=Path, metavar="DIR", help="write tables (LaTeX, Markdown, CSV) and figures (PDF) instead")


def _agent_flags(add: AddArgument) -> None:
    add("agent", metavar="AGENT", help="a sweep, job or agent folder, or an MLflow URI")
    add("--task", help="which winner, where the sweep has several tasks")


def _play_flags(add: AddArgument) -> None:
    _agent_flags(add)
    add("overrides", nargs="*", metavar="KEY=VALUE", help="env.kwargs.*, eval.seed, eval.deterministic or tracking.uri")
    add("--video", type=Path, metavar="FILE", help="write a .gif or .mp4 instead of opening a window")
    add("--against", metavar="WHO", help="in a game: human, random, a rule (file.py:name) or another agent")
    add("--episodes", type=_count, default=1, metavar="N", help="default: 1")


def _export_flags(add: AddArgument) -> None:
    _agent_flags(add)
    add("overrides", nargs="*", metavar="KEY=VALUE", help="output_dir or tracking.uri, for a URI")
    add("--format", choices=["sb3", "onnx", "c"], required=True)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--opset", type=int, metavar="N", help="of an ONNX file, from 13 to 20; default: 18")
    extras = "action_probabilities, action_values, value or is_unfamiliar"
    add("--outputs", default="", metavar="A,B", help=f"further outputs of an ONNX file: {extras}")


def _trace_flags(add: AddArgument) -> None:
    _agent_flags(add)
    add("overrides", nargs="*", metavar="KEY=VALUE", help="env.kwargs.* or eval.*, as for evaluate")
    add("--episodes", type=_count, default=3, metavar="N", help="default: 3")
    add("--scenario", action="append", default=[], metavar="KEY=VALUE", help="an option of reset(); may be repeated")
    add("--out", type=Path, required=True, metavar="DIR")


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 100000, not {text}")
    return int(text)


def _ui_flags(add: AddArgument) -> None:
    add("words", nargs="*", metavar="SWEEP|KEY=VALUE", help="default: the latest; output_dir, tracking.uri")
    add("--port", type=int, help="default: the first free one from 5000")


class Verb(NamedTuple):
    """A command. `function`, in `pipeline.commands`, takes the arguments and any session, and returns the status."""

    purpose: str
    flags: Callable[[AddArgument], None]
    function: str
    needs_session: bool = False


_TRAIN = Verb("Train and evaluate agents, log them to MLflow, and select the best.", _sweep_flags, "train:run", True)
VERBS = {
    "check": Verb("Check every job as a launch would, then stop.", _sweep_flags, "train:check", True),
    "evaluate": Verb("Score stored agents, and select among them.", _evaluate_flags, "evaluate:run", True),
    "list": Verb("Show every sweep: its state, jobs, best score and size.", _list_flags, "list:run"),
    "status": Verb("Show one sweep's jobs, running or not.", _status_flags, "status:run"),
    "resume": Verb("Finish a sweep that was interrupted, or add seeds to one.", _resume_flags, "resume:run", True),
    "extend": Verb("Train a job, or a sweep's leading config, for longer.", _extend_flags, "extend:run", True),
    "rerun": Verb("Repeat a job or a sweep from its saved config.", _rerun_flags, "rerun:run", True),
    "report": Verb("Compare sweeps on one page, or in a paper's tables and figures.", _report_flags, "report:run"),
    "play": Verb("Watch an agent, in a window or as a video.", _play_flags, "play:run"),
    "trace": Verb("Plot and log what an agent and its baselines do, step by step.", _trace_flags, "trace:run"),
    "export": Verb("Write an agent for stock SB3, as ONNX, or as C.", _export_flags, "export:run"),
    "ui": Verb("Serve MLflow's UI for this store, on 127.0.0.1.", _ui_flags, "ui:run"),
    "clean": Verb("Show, and with --yes remove, what sweeps no longer need.", _clean_flags, "clean:run"),
}


def parse(words: Sequence[str]) -> argparse.Namespace:
    first = words[0] if words else "--"
    if first in VERBS:
        verb, parser, words = VERBS[first], _Parser(f"{PROGRAM} {first}"), words[1:]
    elif first.isalpha():
        raise InputError(f"{first} is neither a command nor KEY=VALUE. {suggest(first, VERBS)}")
    else:
        verb, parser = (_TRAIN, _Parser(PROGRAM, f"{PROGRAM} [COMMAND] [-m] [KEY=VALUE ...]", epilog=_overview()))
        parser.add_argument("--hydra-help", action="help", help=argparse.SUPPRESS)
    parser.description, parser.formatter_class = verb.purpose, argparse.RawDescriptionHelpFormatter
    parser.set_defaults(verb=verb)
    verb.flags(parser.add_argument)
    return parser.parse_intermixed_args(words)


def _overview() -> str:
    commands = "".join(f"  {name:<10}{verb.purpose}\n" for name, verb in VERBS.items())
    options = {g: ", ".join(sorted(file.stem for file in (CONF / g).glob("*.yaml"))) for g in ("algo", "env")}
    return f"commands:\n{commands}\n{_KEYS.format(program=PROGRAM, **options)}"
