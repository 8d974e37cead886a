"""How jobs are divided among launches, and submitit. `scripts/slurm.py` tests a real Slurm."""

import os
import signal
from contextlib import ExitStack

import psutil
import pytest

from pipeline.config.stored import launcher_over
from pipeline.console.terminal import Terminal
from pipeline.errors import InputError, RunError
from pipeline.launch import capacity, slurm_queue
from pipeline.launch.runner import JobRunner
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue
from pipeline.records import Job, SweepRecord
from tests.support.config import resolved, write
from tests.support.processes import ROOT
from tests.support.sweeps import TINY, jobs_of, only_task, start, weights_of

SLURM = "hydra/launcher=submitit_slurm"
# Once it is in training, it sends the signal that a file names to submitit's process, two above its own.
DISTURBED = """
import os, time, psutil
from tests.support.envs import Steady

class Disturbed(Steady):
    def step(self, action):
        if self.lifetime == 1010 and "SUBMITIT_EXECUTOR" in os.environ and os.path.exists("signals"):
            signals = open("signals").read().split()
            if signals:
                open("signals", "w").write(" ".join(signals[1:]))
                psutil.Process().parent().parent().send_signal(int(signals[0]))
                time.sleep(2)
        return super().step(action)
"""
# It notes whether each test episode is played under submitit. The checks use seeds below 10.
WITNESS = """
import os
from gymnasium.envs.classic_control import CartPoleEnv

class Witness(CartPoleEnv):
    def __init__(self, is_test=False):
        super().__init__()
        self.is_test = is_test

    def reset(self, *, seed=None, options=None):
        if self.is_test and (seed or 0) > 10:
            print("SUBMITIT_EXECUTOR" in os.environ, file=open("places", "a"))
        return super().reset(seed=seed)
"""


def planned(folder, *words):
    found = resolved("-m", *words)
    jobs = [Job(folder / "jobs" / spec.name) for spec in found.jobs]
    for job, spec in zip(jobs, found.jobs, strict=True):
        job.write_config(spec)
    return jobs, (found.launcher, capacity.Capacity(found.sweep.n_jobs))


@pytest.mark.parametrize(
    ("words", "key", "expected"),
    [
        ([], "n_jobs", [6, 3, 1]),
        (["n_jobs=4"], "n_jobs", [4, 4, 4]),
        ([SLURM, "hydra.launcher.cpus_per_task=3"], "cpus_per_task", [3, 3, 8]),
    ],
)
def test_workers_count_against_the_cores(tmp_path, monkeypatch, words, key, expected):
    monkeypatch.setattr(capacity, "usable_cores", lambda: 6)
    monkeypatch.setattr(capacity, "usable_memory", lambda: 2**40)
    jobs, plan = planned(tmp_path, "algo=a3c", "algo.workers=2,1,8", "seed=range(6)", *words)
    launcher = JobRunner(*plan, tmp_path, Session("", Terminal(True), ExitStack()))._launcher
    launcher.submit(jobs)
    assert [batch.config.settings[key] for batch in launcher._pending] == expected


def test_under_submitit_a_lost_job_fails_alone_and_a_timed_out_one_is_requeued(runner, workdir):
    write(workdir / "disturbed.py", DISTURBED)
    words = ("env.id=disturbed.py:Disturbed", "algo=a2c", "seed=0,1", "train.total_timesteps=1100")
    words += ("train.checkpoint_every=512",)
    expected = weights_of(runner.sweep(*words, name="joblib"))
    write(workdir / "signals", f"{signal.SIGKILL:d} {signal.SIGUSR2:d}")
    folder = runner.sweep(*words, "hydra/launcher=submitit_local", expect=1)

    lost, requeued = jobs_of(folder)
    assert lost.result.status == "failed" and "Resuming from step 1024" in requeued.log_file.read_text()
    assert not [p for p in psutil.Process().children(recursive=True) if "submitit" in " ".join(p.cmdline())]
    runner("resume", folder, "hydra/launcher=joblib")
    assert weights_of(folder) == expected


def test_under_submitit_the_launchers_workers_play_the_selections_episodes(runner, workdir):
    write(workdir / "witness.py", WITNESS)
    words = ("env.id=witness.py:Witness", "algo=a2c", "seed=0,1", "eval.test_env_kwargs.is_test=true")
    expected = only_task(runner.sweep(*words, name="joblib"))
    (workdir / "places").unlink()
    task = only_task(folder := runner.sweep(*words, "hydra/launcher=submitit_local", "n_jobs=2"))

    assert (task.best, task.candidates, task.random_mean) == (expected.best, expected.candidates, expected.random_mean)
    runner("evaluate", folder, "eval.seed=1", "hydra/launcher=submitit_local", "n_jobs=1")
    assert set((workdir / "places").read_text().split()) == {"True"}
    assert not list(folder.glob(".submitit/*/requests"))


def test_resume_keeps_the_launcher_unless_told_otherwise():
    settings = resolved(SLURM, "hydra.launcher.partition=long").launcher.settings
    typed = (SLURM, "hydra.launcher.partition=long")
    record = SweepRecord(id="", command=typed, started="", tracking={}, n_jobs=None, launcher=settings)
    assert launcher_over(record, ["hydra.launcher.mem_gb=9"]).settings == settings | {"mem_gb": 9}
    assert launcher_over(record, ["hydra/launcher=joblib"]).is_joblib
    with pytest.raises(InputError, match="Did you mean mem_gb"):
        launcher_over(record, ["hydra.launcher.mem_g=9"])


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    """Stands in for the program. Call it with the shell line that it is to run."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm_queue, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(slurm_queue, "_LAG_SECONDS", 0)
    return lambda line: write(tmp_path / "bin/squeue", f"#!/bin/sh\n{line}\n").chmod(0o755)


def test_a_new_driver_finds_the_jobs_that_slurm_still_has(tmp_path, squeue):
    (done, running, lost, gone), _ = planned(tmp_path, "seed=range(4)")
    place = SlurmQueue(tmp_path, print).new_submission([done, running, lost, gone])
    for name in ("7_0", "7_1", "7_2", "7_3"):
        write(place / name / f"{name}_submitted.pkl", "")
    write(place / "7_2/7_2_0_log.out", "Detected 1 oom-kill event")
    done.end_early("failed", "its own fault")

    squeue("echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(RunError, match="Unable to contact"):
        SlurmQueue(tmp_path, print)
    squeue("echo 7_0 7_1 7_2 8")
    found = SlurmQueue(tmp_path, (warnings := []).append)
    assert found.waiting == {running: "7_1", lost: "7_2"}

    squeue("exit 1")
    found.look()
    found.look()
    assert len(warnings) == 1 and len(found.waiting) == 2
    squeue("echo 7_1")
    found.look()
    assert found.waiting == {running: "7_1"} and "7_2 ended without a result" in lost.result.error
    assert "oom-kill" in lost.log_file.read_text()


def test_a_login_node_needs_sbatch_but_no_gpu(runner, workdir, monkeypatch):
    monkeypatch.setenv("PATH", str(workdir / "bin"))
    words = ("check", *TINY, SLURM, "train.device=cuda")
    assert "there is no sbatch here" in runner(*words, expect=2).err
    write(workdir / "bin/sbatch", "").chmod(0o755)
    assert "asks for no GPU" in runner(*words).out
    assert "Warning" not in runner(*words, "hydra.launcher.gres=gpu:1").out


def test_jobs_go_to_slurm_as_an_array_and_are_followed_there(runner, workdir, squeue, monkeypatch):
    write(workdir / "bin/sbatch", "#!/bin/sh\necho Submitted batch job 7\n").chmod(0o755)
    write(workdir / "bin/srun", "").chmod(0o755)  # by which submitit knows a cluster
    monkeypatch.setenv("PATH", f"{workdir / 'bin'}:{os.environ['PATH']}")
    squeue("true")
    output = runner("-m", *TINY, SLURM, "seed=0,1", "name=lost", expect=1).out
    assert "Running 2 jobs through Slurm" in output and "Slurm has 2 jobs, as 7" in output
    errors = [job.result.error.partition(".")[0] for job in jobs_of(runner.folder("lost"))]
    assert errors == [f"Slurm's job 7_{index} ended without a result" for index in (0, 1)]


@pytest.mark.slow
def test_an_unknown_launcher_is_refused_unless_its_jobs_run_here(workdir):
    source = """
from hydra._internal.core_plugins.basic_launcher import BasicLauncher

class Here(BasicLauncher): pass

class Elsewhere(BasicLauncher):
    def launch(self, job_overrides, initial_job_idx):
        return []
"""
    write(workdir / "plugins/hydra_plugins/own.py", source)
    plugins = {"env": {"PYTHONPATH": f"{ROOT}:{workdir / 'plugins'}"}}
    for name in ("Here", "Elsewhere"):
        write(workdir / f"conf/hydra/launcher/{name}.yaml", f"_target_: hydra_plugins.own.{name}")
    here, elsewhere = (
        start(workdir, "check", *TINY, "--config-dir", "conf", f"hydra/launcher={name}", **plugins)
        for name in ("Here", "Elsewhere")
    )
    assert "Nothing blocks" in here.communicate()[0]
    assert "use dask or submitit_slurm" in elsewhere.communicate()[0] and elsewhere.returncode == 2
