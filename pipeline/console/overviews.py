"""What `list` and `status` print."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from pipeline.console.terminal import Terminal, command_line
from pipeline.storage.store import shown

_MOST_JOBS = 50


def show_list(sweeps: Sequence[dict[str, Any]], terminal: Terminal) -> None:
    header = ["sweep", "started", "state", "jobs done", "best agent's test mean", "size"]
    terminal.columns(header, [_sweep_row(each) for each in sweeps])


def _sweep_row(sweep: dict[str, Any]) -> list[str]:
    started = sweep["started"][:16].replace("T", " ")
    best = (
        f"{_number(each['test_mean'])}{' (unreliable)' * bool(each['unreliable'])} on {each['task']}, {each['label']}"
        for each in sweep["best"]
    )
    return [sweep["name"], started, sweep["state"], _jobs(sweep), "; ".join(best), decimal(sweep["bytes"])]


def _jobs(sweep: dict[str, Any]) -> str:
    failed = f", {sweep['failed']} failed" if sweep["failed"] else ""
    return f"{sweep['finished']} of {sweep['jobs']}{failed}" if sweep["jobs"] else ""


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def show_status(sweep: dict[str, Any], terminal: Terminal) -> None:
    done = f", {_jobs(sweep)} jobs done" if sweep["jobs"] else ""
    terminal.say(f"{sweep['name']}: {sweep['state']}{done}, {decimal(sweep['bytes'])}", "bold")
    terminal.say(f"python -m pipeline {shlex.join(sweep['command'])}", "dim")
    jobs = sweep["each_job"]
    if len(jobs) > _MOST_JOBS:
        jobs = sorted(jobs, key=lambda job: (job["state"] in ("finished", "pruned"), job["state"] == "waiting"))
    if jobs:
        header = ["config", "seed", "state", "step", "steps/s", "latest validation", "test mean"]
        terminal.columns(header, [_job_row(job) for job in jobs[:_MOST_JOBS]])
    if len(jobs) > _MOST_JOBS:
        terminal.say(f"and {len(jobs) - _MOST_JOBS:,} more, which --json has")
    for job in (job for job in jobs[:_MOST_JOBS] if job["error"]):
        terminal.say(f"{job['config']} seed={job['seed']}: {job['error']}", "red")
    for verdict in sweep["verdicts"]:
        terminal.say(verdict, "bold")
    for each in (each for each in sweep["best"] if each["unreliable"]):
        terminal.warn(f"the score on {each['task']} is unreliable: {each['unreliable']}")
    if sweep["state"] in ("interrupted", "failed") and sweep["jobs"]:
        terminal.say(f"To continue: {command_line(['resume', shown(Path(sweep['folder']))])}", "yellow")


def _job_row(job: dict[str, Any]) -> list[str]:
    numbers = [_number(job[key]) for key in ("steps_per_second", "latest_validation_mean", "test_mean")]
    if len(job["test_means"]) > 1:
        numbers[-1] = "; ".join(f"{_number(mean)} on {task}" for task, mean in job["test_means"].items())
    return [job["config"], str(job["seed"]), job["state"], f"{job['step']:,} of {job['total_timesteps']:,}", *numbers]
