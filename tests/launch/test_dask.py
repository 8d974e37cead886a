"""Dask's launcher, on real workers that have folders of their own. `scripts/dask_faults.py` has the long faults."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, Queue, Security

from pipeline.errors import RunError
from pipeline.launch.dask import files, worker
from pipeline.launch.dask.cluster import address_problems
from pipeline.launch.dask.exchange import Exchange
from pipeline.launch.dask.needs import Needs
from pipeline.launch.dask.worker import Order, Superseded
from pipeline.records import Job
from pipeline.storage import pickling, workspace
from tests.support.config import write
from tests.support.processes import ROOT
from tests.support.sweeps import TINY, jobs_of, mlflow_runs, only_task, start, wait_until, weights_of

DASK = "hydra/launcher=dask"
LOCAL_ONLY = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
# It reads data by three kinds of path, and notes where it runs. Once it is in training, it may kill its Dask worker.
PLANT = """
import os, time, psutil
from pathlib import Path
from helper import GAIN
from tests.support.envs import Steady

class Plant(Steady):
    def __init__(self, relative, absolute, token, beside=Path(__file__).parent / "beside.txt"):
        super().__init__()
        self.paths = [Path(each).resolve() for each in (relative, absolute, beside)]
        assert token == "the password" and os.environ["MODE"] == "hard"
        open("logs/plant.log", "a").close()

    def step(self, action):
        if self.lifetime == 1010 and (fuse := Path(os.environ.get("FUSE", "none"))).exists():
            fuse.unlink()
            time.sleep(1.5)
            psutil.Process().parent().parent().kill()
            time.sleep(60)
        observation, reward, *rest = super().step(action)
        if "FUSE" in os.environ:
            assert all(path.is_relative_to(os.environ["PIPELINE_WORKSPACE"]) for path in self.paths)
        return observation, reward + GAIN * action * sum(float(path.read_text()) for path in self.paths), *rest
"""


@pytest.fixture
def cluster(tmp_path_factory):
    """Yields a scheduler's address, and a function that starts a worker with more environment variables."""
    home = tmp_path_factory.mktemp("workers")
    with LocalCluster(n_workers=0, **LOCAL_ONLY) as scheduler, ExitStack() as workers:

        def start(name, **variables):
            command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address, "--name", name]
            command += ["--nthreads=1", "--no-nanny", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
            env = os.environ | {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(home)} | variables
            process = workers.enter_context(subprocess.Popen(command, cwd=home, env=env, stderr=subprocess.DEVNULL))
            workers.callback(process.kill)
            return process

        yield scheduler, start


def test_workers_get_code_and_data_and_a_killed_one_costs_only_the_work_since_a_save(
    runner, workdir, cluster, monkeypatch
):
    scheduler, start_worker = cluster
    fuse = str(write(workdir / "fuse", ""))
    first = start_worker("first", FUSE=fuse, PLANT_TOKEN="the password")
    threading.Thread(
        target=lambda: first.wait() and start_worker("late", FUSE=fuse, PLANT_TOKEN="the password")
    ).start()
    start_worker("ignorant")
    write(workdir / "plant.py", PLANT)
    write(workdir / "helper.py", "GAIN = 0.5\ndef idle(observation): return 0\n")
    for number, name in enumerate(["data/relative.txt", "absolute.txt", "beside.txt"]):
        os.utime(write(workdir / name, str(number)), (0, 0))
    monkeypatch.setenv("PLANT_TOKEN", "the password")
    words = ("env.id=plant.py:Plant", "env.kwargs.relative=data/relative.txt", "env.kwargs.token=${secret:PLANT_TOKEN}")
    words += (
        f"env.kwargs.absolute={workdir}/absolute.txt",
        "eval.baselines.idle=helper.py:idle",
        "algo=a2c",
        "seed=0,1",
    )
    monkeypatch.setenv("MODE", "hard")
    (workdir / "logs").mkdir()
    words += (
        "hydra.job.env_copy=[MODE]",
        "env.outputs=[logs/plant.log]",
        "train.total_timesteps=1100",
        "train.checkpoint_every=512",
    )
    expected = runner.sweep(*words, name="joblib")
    scheduler.wait_for_workers(2)
    folder = runner.sweep(*words, DASK, f"hydra.launcher.address={scheduler.scheduler_address}")

    printed = " ".join((runner.last.out + runner.last.err).split())
    assert "worker ignorant is left out: it lacks the secret variable PLANT_TOKEN" in printed
    assert "It continues from its last save" in printed and "has changed" not in printed
    assert sum("Resuming from step 512" in job.log_file.read_text() for job in jobs_of(folder)) == 1
    assert weights_of(folder) == weights_of(expected) and all(job.result.exact for job in jobs_of(folder))
    ours, theirs = only_task(folder), only_task(expected)
    assert (ours.best, ours.candidates, ours.baselines) == (theirs.best, theirs.candidates, theirs.baselines)
    for own, other in zip(jobs_of(folder), jobs_of(expected), strict=True):
        assert files.stamps_in(own.folder).keys() == files.stamps_in(other.folder).keys()
        assert own.validation_curve == other.validation_curve
    assert [run.info.status for run in mlflow_runs(workdir / "outputs")] == ["FINISHED"] * 6


def test_a_local_cluster_runs_a_search_and_evaluate_and_listens_only_on_loopback(runner, monkeypatch):
    addresses, serve = set(), Exchange.serve

    def watching(*arguments, **options):
        addresses.update(each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN")
        serve(*arguments, **options)

    monkeypatch.setattr(Exchange, "serve", watching)
    words = "algo=a2c", "search.trials=3", "search.fresh_seeds=2", "algo.learning_rate=interval(0.001,0.1)"
    expected, folder = runner.sweep(*words, name="joblib"), runner.sweep(*words, DASK, "n_jobs=2")
    assert weights_of(folder) == weights_of(expected) and only_task(folder).best == only_task(expected).best
    runner("evaluate", folder, DASK, "name=again")
    assert only_task(runner.folder("again")).best.test_mean == only_task(folder).best.test_mean
    assert addresses <= {"127.0.0.1"}


def test_an_attempt_that_was_thought_lost_cannot_overwrite_newer_work(tmp_path):
    with LocalCluster(n_workers=0, **LOCAL_ONLY) as scheduler, Client(scheduler, set_as_default=False) as client:
        exchange = Exchange(client, lambda job: Order(job, None, None, None, None), warn=(warnings := []).append)
        exchange.items["task"] = Job(tmp_path)

        def call(attempt, name, *arguments):
            answers = Queue(attempt, client)
            exchange.inbox.put(pickle.dumps(("task", attempt, name, arguments)))
            exchange.serve(10, until=answers.qsize)
            return pickle.loads(answers.get())

        def save(attempt, state):
            return call(attempt, "write", [files.Piece(".resume", state)], files.Changes([], {}))

        call("old", "start", "first")
        save("old", b"1")
        call("old", "write", [files.Piece(".resume", b"half")], None)
        call("new", "start", "second")
        assert save("new", b"3") is True and isinstance(save("old", b"2"), Superseded)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(".resume", b"3")]
    assert "lost the Dask worker first" in warnings[0]


def test_snapshots_keep_a_copy_of_a_jobs_folder_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MESSAGE_BYTES", 8)
    theirs, ours = (write(tmp_path / side / "config.yaml", "same").parent for side in ("worker", "driver"))
    snapshots = files.Snapshots(theirs)

    def contents(folder):
        return {name: (folder / name).read_text() for name in files.stamps_in(folder)}

    def send():
        with snapshots.take() as (changed, changes):
            pieces = [piece for message in files.messages(changed.items()) for piece in message]
            files.write_pieces(pieces, ours / ".draft-a")
            files.apply_snapshot(ours / ".draft-a", changes, ours)
        assert contents(ours) == contents(theirs)
        return {piece.name: piece.content for piece in pieces}

    for name, text in {".resume": "x" * 16, "checkpoints/8/code/a.py": "a", ".restarts/8": "", "job.log": "1"}.items():
        write(theirs / name, text)
    write(theirs / "checkpoints/.draft-1/half", "")
    send()
    write(theirs / "job.log", "12")
    assert send() == {"job.log": b"2"}
    (theirs / ".resume").rename(theirs / ".final")
    (theirs / "checkpoints/8").rename(theirs / "checkpoints/.damaged-8")
    send()
    assert not Job(ours).checkpoints
    with pytest.raises(RunError, match="outside"):
        files.write_pieces([files.Piece("../elsewhere", b"")], ours)


def test_a_saved_path_in_one_scratch_folder_loads_in_another_and_on_the_driver(monkeypatch):
    monkeypatch.setenv(workspace.ROOT, "/scratch/1")
    saved = pickling.dumps(["/scratch/1/data/a.csv", Path("/scratch/1/data"), "/scratch/10"])
    monkeypatch.setenv(workspace.ROOT, "/scratch/2")
    assert pickling.loads(saved) == ["/scratch/2/data/a.csv", Path("/scratch/2/data"), "/scratch/10"]
    monkeypatch.delenv(workspace.ROOT)
    assert pickling.loads(saved)[:2] == ["/data/a.csv", Path("/data")]


def test_a_fault_of_the_cluster_ends_a_selection_rather_than_count_against_an_agent(runner, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(worker, "_play", full_disk)
    folder = runner.sweep("algo=a2c", DASK, expect=1)
    assert "No space left" in runner.last.err and not (folder / "selection.json").exists()


def test_the_certificates_in_dasks_configuration_are_used():
    own = Security.temporary()
    files = {"ca-file": own.tls_ca_file, "client.cert": own.tls_client_cert, "client.key": own.tls_client_key}
    with LocalCluster(n_workers=0, security=own, **LOCAL_ONLY) as scheduler:
        assert "certificates" in address_problems(address := scheduler.scheduler_address)[0]
        with dask.config.set({f"distributed.comm.tls.{key}": value for key, value in files.items()}):
            assert address.startswith("tls://") and address_problems(address) == []


@pytest.mark.long
def test_on_ctrl_c_a_job_sends_back_its_state_and_resume_and_extend_go_on_from_there(workdir, cluster):
    scheduler, start_worker = cluster
    start_worker("only")
    on_dask = DASK, f"hydra.launcher.address={scheduler.scheduler_address}"
    words = *TINY, "algo=a2c", "train.total_timesteps=150000", "train.checkpoint_every=1e9"
    driver = start(workdir, *words, *on_dask, "name=stopped")
    wait_until(lambda: any(job.progress and job.progress.step for job in jobs_of(workdir / "outputs/stopped")))
    driver.send_signal(signal.SIGINT)
    assert "Stopped" in driver.communicate()[0]
    (job,) = jobs_of(workdir / "outputs/stopped")
    assert job.result.status == "interrupted" and job.state_file.exists()
    longer = "extend", "outputs/stopped", "train.total_timesteps=160000", "name=longer"
    for command in (("resume", "outputs/stopped"), longer, (*words, "name=local")):
        assert (process := start(workdir, *command)).communicate() and process.returncode == 0
    assert weights_of(workdir / "outputs/stopped") == weights_of(workdir / "outputs/local")
    assert "Resuming from step 150" in jobs_of(workdir / "outputs/longer")[0].log_file.read_text()


def test_a_worker_with_other_versions_or_without_a_package_is_told_apart():
    faults = list(Needs({"numpy": "0.1", "no-such-simulator": "2.0", "python": "2.7"}, []).faults_here())
    assert "and the driver has 0.1" in faults[0] and faults[1] == "it lacks no-such-simulator 2.0" and len(faults) == 3


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("hydra.launcher.address=nowhere://", "no Dask scheduler answers"),
        ("+hydra.launcher.threads=2", "takes only an address"),
        ("+hydra.job.env_set.NUMBER=${hydra:job.num}", "cannot depend on the job"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(runner, word, message):
    assert message in " ".join(runner("check", *TINY, DASK, word, expect=2).err.split())
