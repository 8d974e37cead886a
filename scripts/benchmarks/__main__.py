import argparse
import os
import platform
import tempfile
from pathlib import Path

from scripts.benchmarks import (
    auto,
    batches,
    browsing,
    clusters,
    evaluation,
    off_policy,
    plants,
    training,
    whole_command,
)

BENCHMARKS = {
    "headline": whole_command.headline,
    "start-up": whole_command.start_up,
    "auto": auto.suite,
    "auto-held-out": auto.held_out,
    "auto-steps": auto.few_steps,
    "scale": whole_command.scale,
    "large-check": whole_command.large_check,
    "large-sweep": whole_command.large_sweep,
    "browsing": browsing.browsing,
    "training": training.throughput,
    "features": training.features,
    "recurrent": training.recurrent,
    "own-losses": training.own_losses,
    "off-policy": off_policy.throughput,
    "small-sac": off_policy.small_sac,
    "wide": off_policy.wide,
    "time-to-score": off_policy.time_to_score,
    "subprocesses": training.subprocesses,
    "native": batches.native,
    "pixels": batches.pixels,
    "replay-memory": batches.replay_memory,
    "gpu": batches.gpu,
    "several-agents": training.several_agents,
    "workers": training.workers,
    "evaluation": evaluation.rate,
    "checkpoints": evaluation.scale,
    "dask": clusters.overhead,
    "dask-workers": clusters.many_workers,
    "logs": plants.logs,
    "exports": plants.exports,
}

parser = argparse.ArgumentParser(prog="scripts/benchmark")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in names:
    print(f"\n== {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        for line in BENCHMARKS[name](Path(scratch)):
            print(line, flush=True)
