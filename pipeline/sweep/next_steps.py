"""The commands that the end of a sweep suggests. Each is suggested only if it will work on that sweep."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from rich.filesize import decimal

from pipeline.agent.manifest import read_manifest
from pipeline.auto.record import AutoRecord
from pipeline.config.stored import BEST
from pipeline.console.terminal import command_line
from pipeline.errors import PipelineError
from pipeline.launch.session import Session
from pipeline.processes import Child, deferred
from pipeline.records import REPORT, Job, Selection, SweepRecord, TaskSelection
from pipeline.search.outcome import files_by_method
from pipeline.search.record import SearchRecord
from pipeline.selection.wording.verdict import ENOUGH_SEEDS, lacks_seeds
from pipeline.storage.store import shown
from pipeline.sweep.overview import size_of
from pipeline.usercode import UserCode

_BYTES_TO_MENTION = 10**8
_Step = tuple[str, list[str]]  # its purpose, and the words of its command


def show_next_steps(folder: Path, selection: Selection, messages: Sequence[str], session: Session) -> None:
    terminal = session.terminal
    terminal.say()
    if selection.grid and all(task.promotion and task.promotion.version for task in selection.tasks):
        messages = ["Registry: each condition has a model of its own, which selection.json names."]
    for line in messages:
        terminal.say(line)
    terminal.say(f"Report: {shown(folder / REPORT)}")
    terminal.say()
    terminal.say("Next:", "bold")
    for purpose, words in _steps(folder, selection, session.address):
        terminal.say(f"  # {purpose}", "dim")
        terminal.say(f"  {command_line(words)}")


def _steps(folder: Path, selection: Selection, address: str) -> Iterator[_Step]:
    if auto := AutoRecord.find(folder):
        yield from _after_auto(auto, folder)
    elif search := SearchRecord.find(folder):
        files = ",".join(shown(folder / name) for name in files_by_method(search) or [BEST])
        envs = [word for word in SweepRecord.read(folder).command if word.startswith(("env=", "env.id="))]
        words = [f"experiment={files}", *(envs if search.space.others else ())]
        yield (
            "Train with the settings that the search chose",
            ["-m", *words] if search.others or search.space.others else words,
        )
    elif selection.tasks and not selection.failed:
        yield from _more_training(folder, selection.tasks)
    for task in (each for each in selection.tasks[:1] if not each.best.breaks_limits):
        yield from _uses(
            folder, task, shown(folder if len(selection.tasks) == 1 else folder / task.best.agent), address
        )
    yield "Browse every run's curves and files in MLflow's web page", ["ui", shown(folder)]
    if (size := sum(size_of(Job(each).final_state_file) for each in folder.glob("*/*-seed*"))) > _BYTES_TO_MENTION:
        yield f"Free {decimal(size)}, if you will not train these jobs for longer", ["clean", shown(folder), "--yes"]


def _after_auto(auto: AutoRecord, folder: Path) -> Iterator[_Step]:
    if auto.can_continue(folder):
        seconds = round(auto.seconds or 0)
        time = f"{seconds}s" if seconds < 120 else f"{round(seconds / 60)}m"
        more = f"auto.steps={auto.steps}" if auto.steps else f"auto.time={time}"
        yield "Train on from here, for as long again", ["resume", shown(folder), more]
    if (folder / BEST).exists():
        yield "Train the best agent again, as an ordinary job", [f"experiment={shown(folder / BEST)}"]


def _more_training(folder: Path, tasks: Sequence[TaskSelection]) -> Iterator[_Step]:
    record = SweepRecord.read(folder)
    jobs, configs = [Job(folder / "jobs" / name) for name in record.jobs], [c for task in tasks for c in task.configs]
    if not jobs:  # evaluate trains nothing
        return
    commands = repr([record.command, record.earlier_commands])
    can_add = not (record.compare.max_seeds or jobs[0].spec.extended_from or "${seed}" in commands)
    if can_add and any(map(lacks_seeds, tasks)):
        missing = ENOUGH_SEEDS - min(len(config.seeds) for config in configs)
        first = 1 + max(seed or 0 for config in configs for seed in config.seeds)
        seeds = ",".join(map(str, range(first, first + missing)))
        yield (
            "To learn which config is better, add seeds. The notes above say how many it may take",
            ["resume", shown(folder), f"seed={seeds}"],
        )
    for task in tasks:
        winner, where = Job(folder / "jobs" / task.best.job), f" on {task.name}" * (len(tasks) > 1)
        *earlier, last = [task.eval.sign * score for _, score in winner.validation_curve] or [0]
        has_room = task.best.test_worst != task.best.test_mean  # one score in every episode is likely the highest
        if _can_extend(winner) and has_room and earlier and last > max(earlier):
            leading = [Job(folder / "jobs" / name) for name in task.configs[0].jobs]
            source = folder if not where and winner in leading and all(map(_can_extend, leading)) else winner.folder
            words = ["extend", shown(source), f"train.total_timesteps={2 * winner.spec.train.total_timesteps}"]
            yield f"Train for longer, since the best agent's run{where} was still improving at its end", words
            return


def _can_extend(job: Job) -> bool:
    return job.final_state_file.exists() and bool(job.result and not job.result.stopped_by)


def _uses(folder: Path, task: TaskSelection, agent: str, address: str) -> Iterator[_Step]:
    manifest = read_manifest(folder / task.best.agent)[0]
    if task.games:
        yield "Play against the best agent", ["play", agent, "--against", "human"]
    elif _can_record_video(manifest.env.id, UserCode(manifest.sources, folder / task.best.agent), address):
        yield "Watch the best agent", ["play", agent, "--video", "winner.gif"]
    if task.episode_plots and task.baselines:
        yield "Plot and log more episodes, beside the baselines", ["trace", agent, "--out", "trace"]
    fits_sb3 = not any(
        own.adds_masks or own.action_space["type"] in ("Dict", "Tuple") for own in manifest.policies.values()
    )
    export = ["export", agent, "--out", "winner", "--format"]
    if find_spec("onnxruntime"):
        yield "Export the best agent as an ONNX file, which runs without this package", [*export, "onnx"]
    elif fits_sb3 and not task.games:
        yield "Export the best agent for the Stable-Baselines3 library", [*export, "sb3"]


def _can_record_video(env_id: str, code: UserCode, address: str) -> bool:
    """A child asks, since the user's code never runs in the driver."""
    with Child(address, deferred("pipeline.envs.rendering:can_record_video")) as child:
        child.ask(env_id, code)
        try:
            return child.answer()
        except PipelineError:
            return False
