"""Runs commands, and measures their time and the memory of all their processes together."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[2]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
PEERS = (
    "rl-zoo3==2.9.2",
    "sbx-rl",
    "gymnasium[atari,mujoco]",
    "opencv-python-headless",
    "rltools==2.2.1",
    "mkl",
    "mkl-include",
)
_SAMPLE_SECONDS = 1.0

Words = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # proportional set size, which counts a shared page once
    own_peak_bytes: int  # the first process's resident set

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"

    def times(self, other: "Cost") -> str:
        time, memory = self.seconds / other.seconds, self.peak_bytes / other.peak_bytes
        return f"{time:.2f} times the time, {memory:.2f} times the memory"


def measure(command: Words, folder: Path) -> Cost:
    folder.mkdir(parents=True, exist_ok=True)
    started, peak, own = time.monotonic(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | ONE_THREAD)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
            peak, own = map(max, (peak, own), _memory(process.pid))
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-3000:]}")
    return Cost(time.monotonic() - started, peak, own)


def pipeline(folder: Path, *words: str | Path) -> Cost:
    return measure([sys.executable, "-m", "pipeline", *words], folder)


def _memory(pid: int) -> tuple[int, int]:
    """That of its whole family, and its own resident set. On macOS the unique set size counts."""
    total = own = 0
    with suppress(psutil.Error):
        own = (first := psutil.Process(pid)).memory_info().rss
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                total += getattr(info := process.memory_full_info(), "pss", info.uss)
    return total, own


def peer_python() -> Path:
    """The peers get a venv of their own, so that their pins and ours never meet."""
    venv = ROOT / ".venv-peers"
    python, stamp = venv / "bin" / "python", venv / "peers.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(PEERS):
        print("Installing the peers into .venv-peers.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        torch = next(pin for pin in (ROOT / "constraints.txt").read_text().split() if pin.startswith("torch=="))
        for packages in ([torch], PEERS):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(" ".join(PEERS))
    return python
