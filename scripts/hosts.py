"""Several hosts on one machine: each has its own network, mounts and name, on a bridge that nothing else can reach."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
HEADLINE = ("-m", "algo=a2c,ppo", "seed=0,1,2")
HEAD = "10.0.0.1"  # the address of the host that runs this script
_INSIDE = "PIPELINE_PRIVATE_NETWORK"


def output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def pipeline(*words: str) -> list[str]:
    return [sys.executable, "-m", "pipeline", *words]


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


def enter_private_network(tools: Mapping[str, str]) -> None:
    """Starts this script again in namespaces of its own. `tools` has each program that it needs, with its package."""
    os.environ["PATH"] += ":/usr/sbin"
    tools = {"unshare": "util-linux", "ip": "iproute2", **tools}
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"{missing[0]} is missing. On Debian: apt-get install {' '.join(tools.values())}")
    if _INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--uts", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        os.execvpe("unshare", [*unshare, *sys.orig_argv], os.environ | {_INSIDE: "1"})
    output("hostname", "localhost")
    for words in ("link set lo up", "link add hub type bridge", f"address add {HEAD}/24 dev hub", "link set hub up"):
        output("ip", *words.split())


@contextmanager
def host(name: str, address: str) -> Iterator[list[str]]:
    """Yields the words that run a command on a new host. `ip link set NAME down` cuts the host off."""
    with started(["unshare", "--net", "--uts", "--mount", "sleep", "infinity"]) as holder:
        wait_for(name, lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        on_host = ["nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount"]
        output("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", str(holder.pid))
        output("ip", "link", "set", name, "master", "hub", "up")
        output(*on_host, "hostname", name)
        for words in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
            output(*on_host, "ip", *words.split())
        yield on_host


def report(checks: Mapping[str, bool]) -> int:
    """Prints whether each claim holds, and returns the exit status."""
    for claim, holds in checks.items():
        print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    return int(not all(checks.values()))
