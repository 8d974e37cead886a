"""Runs the command as a process, with signals, pipes, terminals and other sweeps."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.processes import ROOT, start_script, survivors
from tests.support.sweeps import TINY, jobs_of, mlflow_runs, start, wait_until

# It reaches no checkpoint, so that a signal always finds its jobs in training and never in a validation.
ENDLESS = ("-m", *TINY, "seed=0,1,2", "n_jobs=2", "train.total_timesteps=1e9", "train.checkpoint_every=1e9")


def is_training(job):
    return (progress := job.progress) is not None and progress.step > 0


@pytest.fixture
def started_sweep():
    """Starts an endless sweep, and returns it with its descendants' ids. It is killed when the test ends."""

    def started(folder, *words, **options):
        process = start(folder, *ENDLESS, *words, "name=long", start_new_session=True, **options)
        undo.callback(process.kill)
        wait_until(lambda: sum(map(is_training, jobs_of(folder / "outputs/long"))) == 2)
        return process, [child.pid for child in psutil.Process(process.pid).children(recursive=True)]

    with ExitStack() as undo:
        yield started


@pytest.mark.parametrize(("number", "vec"), [(signal.SIGINT, "dummy"), (signal.SIGTERM, "subproc")])
def test_a_signal_leaves_no_process_and_no_open_run(started_sweep, tmp_path, number, vec):
    process, family = started_sweep(tmp_path, f"env.vec={vec}")
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    out, _ = process.communicate(timeout=90)

    assert process.returncode == 128 + number
    assert survivors(family) == []
    assert "Traceback" not in out
    assert [job.result.status for job in jobs_of(tmp_path / "outputs/long")] == ["interrupted"] * 3
    assert [run.info.status for run in mlflow_runs(tmp_path / "outputs")] == ["KILLED"] * 3
    assert "resume outputs/long" in out
    for job in jobs_of(tmp_path / "outputs/long")[:2]:
        assert "Stopped at step" in job.log_file.read_text() and job.state_file.exists()


@pytest.mark.long
def test_sigkill_at_random_moments_changes_nothing():
    command = [sys.executable, ROOT / "scripts/faults.py", "--kills", "2", "--sweeps", "a2c"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert "kills left the result unchanged" in done.stdout, done.stdout + done.stderr


AS_ON_MACOS = """
import ctypes, os, psutil
for name in ("sched_getaffinity", "sched_setaffinity", "sched_setscheduler", "SCHED_BATCH", "pidfd_open"):
    vars(os).pop(name, None)
del psutil.Process.cpu_affinity
ctypes.CDLL.prctl = None
"""


def test_a_killed_driver_takes_its_jobs_along_and_the_next_one_closes_its_runs(started_sweep, runner, workdir):
    """The driver runs without the calls that only Linux has, and its temporary folder is too long for a socket."""
    (long := workdir / ("é" * 40)).mkdir()
    (long / "sitecustomize.py").write_text(AS_ON_MACOS)
    variables = {"TMPDIR": str(long), "PYTHONPATH": f"{long}:{ROOT}"}
    process, family = started_sweep(workdir, "env.vec=subproc", env=variables)
    wait_until(lambda: len(mlflow_runs(workdir / "outputs")) == 3)
    process.kill()
    process.communicate()
    assert survivors(family) == []

    runner.sweep()
    assert sorted(r.info.status for r in mlflow_runs(workdir / "outputs")) == ["FINISHED"] * 2 + ["KILLED"] * 3


@pytest.mark.long
def test_two_sweeps_started_together_on_a_new_machine_both_complete(tmp_path):
    cold = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    processes = [start(tmp_path, "-m", *TINY, "train.engine=sb3", "seed=0,1", env=cold) for _ in range(2)]
    for process in processes:
        out, _ = process.communicate()
        assert process.returncode == 0, out

    assert len(list(tmp_path.glob("outputs/*/selection.json"))) == 2
    assert [run.info.status for run in mlflow_runs(tmp_path / "outputs")] == ["FINISHED"] * 6


@pytest.mark.long
def test_a_terminal_gets_live_bars(tmp_path):
    ours, theirs = pty.openpty()
    words = (
        *TINY,
        "train.engine=sb3",
        "algo=a2c",
        "train.total_timesteps=6000",
        "train.checkpoint_every=1e4",
    )
    process = start(tmp_path, *words, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)

    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "steps/s", " left", "Best agent"))


def test_a_reader_that_goes_away_does_not_end_the_sweep(tmp_path):
    process = start(tmp_path, *TINY, "name=piped", stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)
    assert (tmp_path / "outputs/piped/selection.json").exists()


def test_a_script_needs_no_main_guard(tmp_path):
    source = f"""
import sys, pipeline
print("once")
sweep = pipeline.run({[*TINY, "env.vec=subproc", "env.n_envs=2", "seed=0,1"]}, quiet=True)
print("torch" in sys.modules)
agent = pipeline.load_agent(sweep.folder)
venv = pipeline.make_vec_env("CartPole-v1", n_envs=2, seed=0, vec="subproc")
print(agent.act(venv.reset()[0]) in (0, 1))
"""
    assert start_script(tmp_path, source).communicate()[0].split() == ["once", "False", "True"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pipeline", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "algo=a2c,ppo" in done.stdout
    assert not imported & {"torch", "mlflow", "hydra", "numpy", "pydantic"}
