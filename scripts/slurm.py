"""Runs the headline sweep on a real Slurm with two nodes, disturbs it, and compares its weights with joblib's.

It needs slurmctld, slurmd, Slurm's clients and bindfs, and root or user namespaces. The daemons have no authentication,
so they run in a private network. Each node mounts the shared disk through FUSE, so `flock` holds only within a node.

    .venv/bin/python -m scripts.slurm [COMMAND...]    # with a command, it runs that on the cluster instead
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scripts.hosts import HEAD, HEADLINE, enter_private_network, host, output, pipeline, report, started, wait_for

_NODES = {"node1": "10.0.0.11", "node2": "10.0.0.12"}
_TOOLS = {"slurmctld": "slurmctld", "slurmd": "slurmd", "sbatch": "slurm-client", "bindfs": "bindfs"}
_CONF = """\
ClusterName=local
SlurmctldHost=localhost({head})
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
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
NodeName={names} NodeAddr={addresses} CPUs=1 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextmanager
def cluster(home: Path) -> Iterator[Path]:
    """Yields a folder on the shared disk."""
    settings = {"home": home, "head": HEAD, "names": ",".join(_NODES), "addresses": ",".join(_NODES.values())}
    (home / "slurm.conf").write_text(_CONF.format(**settings))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    for name in ("shared", *_NODES):
        (home / name).mkdir()
    with ExitStack() as stack:
        log, shared = stack.enter_context((home / "daemons.log").open("w")), home / "shared"
        stack.enter_context(started(["slurmctld", "-D"], stdout=log, stderr=log))
        for name, address in _NODES.items():
            on_node = stack.enter_context(host(name, address))
            output(*on_node, "bindfs", shared, shared)
            stack.callback(output, *on_node, "umount", "--lazy", shared)
            stack.enter_context(started([*on_node, "slurmd", "-D"], stdout=log, stderr=log))
        try:
            wait_for("the nodes", lambda: subprocess.getoutput("sinfo --noheader --format='%D %T'") == "2 idle", 30)
        except SystemExit:
            print(Path(log.name).read_text(), file=sys.stderr)
            raise
        try:
            yield shared
        finally:
            output("scancel", "--user=root")
            wait_for("the queue to empty", lambda: not output("squeue", "--noheader"))


def locks_hold_only_within_a_node() -> bool:
    """Each node takes the same lock, and keeps it while the other tries."""
    return subprocess.run(["srun", "--nodes=2", "flock", "--nonblock", "probe", "sleep", "2"]).returncode == 0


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
        "locks hold only within a node": locks_hold_only_within_a_node(),
        "a job that scontrol requeued went on from its saved state": went_on(requeued),
        "so did one that was warned of its time limit": went_on(timed_out),
        "resume picked up a killed driver's jobs, and submitted none again": submissions == 1,
        "a cancelled job failed alone": status == 1 and len(finished) == 5 and cancelled.name not in finished,
        "a second resume finished it": went_on(cancelled),
        "Slurm's jobs played the selection's episodes, to the same winner": played and best("slurm") == best("joblib"),
        "all six have joblib's weights_sha256": len(weights("joblib")) == 6 and weights("slurm") == weights("joblib"),
    }


def main(command: Sequence[str]) -> int:
    enter_private_network(_TOOLS)
    with tempfile.TemporaryDirectory(prefix="slurm-") as home, cluster(Path(home)) as shared:
        os.chdir(shared)
        return subprocess.run(command).returncode if command else report(trial())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
