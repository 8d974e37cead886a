"""Runs the headline sweep on a real one-node Slurm, disturbs it, and compares its weights with joblib's.

It needs slurmctld, slurmd and Slurm's clients, and root or user namespaces. The daemons have no authentication,
so they run in a network namespace of their own, which nothing else can reach.

    .venv/bin/python scripts/slurm.py [COMMAND...]    # with a command, it runs that on the cluster instead
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
HEADLINE = ("-m", "algo=a2c,ppo", "seed=0,1,2")
_INSIDE = "PIPELINE_SLURM_NAMESPACE"
_CONF = """\
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10  # a requeued job waits this long
KillWait=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def wait_for(what: str, condition: Callable[[], T | None], seconds: float = 300) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.1)
    return found


@contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def cluster(home: Path) -> Iterator[None]:
    output("hostname", "localhost")
    output("ip", "link", "set", "lo", "up")
    output("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # with only one address, no name resolves
    (home / "slurm.conf").write_text(_CONF.format(home=home))
    (home / "spool").mkdir()
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    with ExitStack() as stack:
        log = stack.enter_context((home / "daemons.log").open("w"))
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(started([daemon, "-D"], stdout=log, stderr=log))
        try:
            wait_for("the node", lambda: "idle" in subprocess.getoutput("sinfo --noheader --format=%T"), 30)
        except SystemExit:
            print(Path(log.name).read_text(), file=sys.stderr)
            raise
        try:
            yield
        finally:
            output("scancel", "--user=root")
            wait_for("the queue to empty", lambda: not output("squeue", "--noheader"))


def pipeline(*words: str) -> list[str]:
    return [sys.executable, "-m", "pipeline", *words]


def weights(name: str) -> dict[str, str | None]:
    results = Path("outputs", name).glob("jobs/*/result.json")
    return {file.parent.name: json.loads(file.read_text())["weights_sha256"] for file in results}


def in_training(index: int) -> tuple[str, Path]:
    """The Slurm id and the folder of that job of the first array, once it has two checkpoints."""
    place = Path("outputs/slurm/.submitit/1")
    name = wait_for("the submission", lambda: next(place.glob(f"*_{index}"), None)).name
    folder = Path(json.loads((place / "jobs.json").read_text())[index])
    wait_for(f"job {name} to train", lambda: len(list(folder.glob("checkpoints/[0-9]*"))) >= 2)
    return name, folder


def trial() -> dict[str, bool]:
    subprocess.run(pipeline(*HEADLINE, "name=joblib"), check=True)
    with started(pipeline(*HEADLINE, "name=slurm", "hydra/launcher=submitit_slurm")) as driver:
        name, requeued = in_training(0)
        output("scontrol", "requeue", name)
        name, timed_out = in_training(2)
        with started(["scancel", "--signal=USR2", name]):  # as ahead of a time limit; scancel would keep trying
            wait_for("it to requeue itself", lambda: "RUNNING" not in output("squeue", "--format=%T", f"--job={name}"))
        driver.kill()
    with started(pipeline("resume", "outputs/slurm")) as driver:
        name, cancelled = in_training(4)
        output("scancel", name)
        status = driver.wait()
    finished = [job for job, hashed in weights("slurm").items() if hashed]
    submissions = len(list(Path("outputs/slurm/.submitit").glob("[0-9]*")))
    subprocess.run(pipeline("resume", "outputs/slurm"), check=True)

    played = any(Path("outputs/slurm/.submitit").glob("selection-*/*/*_log.out"))

    def best(name: str) -> object:
        return json.loads(Path("outputs", name, "selection.json").read_text())["tasks"][0]["best"]

    def went_on(folder: Path) -> bool:
        return "Resuming from step" in (folder / "job.log").read_text()

    return {
        "a job that scontrol requeued went on from its saved state": went_on(requeued),
        "so did one that was warned of its time limit": went_on(timed_out),
        "resume picked up a killed driver's jobs, and submitted none again": submissions == 1,
        "a cancelled job failed alone": status == 1 and len(finished) == 5 and cancelled.name not in finished,
        "a second resume finished it": went_on(cancelled),
        "Slurm's jobs played the selection's episodes, to the same winner": played and best("slurm") == best("joblib"),
        "all six have joblib's weights_sha256": len(weights("joblib")) == 6 and weights("slurm") == weights("joblib"),
    }


def main(command: Sequence[str]) -> int:
    os.environ["PATH"] += ":/usr/sbin"
    if missing := [tool for tool in ("unshare", "ip", "slurmctld", "slurmd", "sbatch") if not shutil.which(tool)]:
        sys.exit(f"{missing[0]} is missing. On Debian: apt-get install slurmctld slurmd slurm-client iproute2")
    if _INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--uts", *(["--map-root-user"] if os.geteuid() else [])]
        os.execvpe("unshare", [*unshare, sys.executable, __file__, *command], os.environ | {_INSIDE: "1"})
    with tempfile.TemporaryDirectory(prefix="slurm-") as home, cluster(Path(home)):
        if command:
            return subprocess.run(command).returncode
        os.chdir(home)
        checks = trial()
    for claim, holds in checks.items():
        print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
