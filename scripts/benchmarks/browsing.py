"""Finding sweeps and reading their curves, on copies of one real sweep."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from pipeline.records import Job, SweepRecord
from scripts.benchmarks.measure import measure, pipeline
from scripts.benchmarks.whole_command import HEADLINE

_SWEEPS, _JOBS = 200, 1000


def browsing(scratch: Path) -> Iterator[str]:
    pipeline(scratch, *HEADLINE, "seed=0,1,2", "train.total_timesteps=3e4", "name=real")
    real, large = scratch / "outputs/real", scratch / "large"
    for number in range(1, _SWEEPS):
        shutil.copytree(real, real.with_name(f"copy-{number}"))
    yield f"list, {_SWEEPS} sweeps of six jobs: {min(pipeline(scratch, 'list').seconds for _ in range(3)):.2f} s"

    record, jobs = SweepRecord.read(real), {}
    for seed in range(_JOBS):
        original = Job(real / "jobs" / list(record.jobs)[seed % len(record.jobs)])
        (job := Job(large / "jobs" / (spec := original.spec.replace(seed=seed)).name)).write_config(spec)
        shutil.copy(original.metrics_file, job.metrics_file)
        jobs[job.name] = record.jobs[original.name]
    record.replace(jobs=jobs).write(large)
    program = [sys.executable, "-c", "import pipeline; pipeline.load_sweep('large').curves()"]
    seconds = min(measure(program, scratch).seconds for _ in range(3))
    yield f"curves() of {_JOBS:,} jobs, imports included: {seconds:.2f} s"
