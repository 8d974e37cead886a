"""Off-policy training."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.engines.products import cpu_has_bfloat16
from scripts.benchmarks.rates import (
    REPEATS,
    against_peers,
    case_of,
    from_peer,
    one_core,
    our_rate,
    our_result,
    words_of,
)

_SB3, _CONTRIB = "stable_baselines3", "sb3_contrib"
_SMALL: dict[str, Any] = {"batch_size": 100, "policy_kwargs": {"net_arch": [64, 64]}}
_LARGE: dict[str, Any] = {"batch_size": 256, "policy_kwargs": {"net_arch": [256, 256]}}
# The case, the pipeline's steps, and each peer's.
CASES = {
    "TD3 [64,64], batch 100": (case_of("td3", "Pendulum-v1", **_SMALL), 20_000, {_SB3: 1000}),
    "DQN [64,64], batch 32": (case_of("dqn", "CartPole-v1"), 100_000, {_SB3: 5000}),
    "TQC [64,64], batch 100": (case_of("tqc", "Pendulum-v1", **_SMALL), 10_000, {_CONTRIB: 400}),
    "QR-DQN [64,64], batch 32": (case_of("qrdqn", "CartPole-v1"), 20_000, {_CONTRIB: 600}),
    "CrossQ [64,64], batch 100": (case_of("crossq", "Pendulum-v1", **_SMALL), 10_000, {_CONTRIB: 400}),
}
_RACE = {"score": 4000, "every": 5000, "episodes": 5}


def throughput(scratch: Path) -> Iterator[str]:
    with one_core():
        for name, (case, steps, peers) in CASES.items():
            yield f"{name}: {against_peers(scratch, case, steps, peers)}"


def small_sac(scratch: Path) -> Iterator[str]:
    case, peers = case_of("sac", "Pendulum-v1", **_SMALL), {_SB3: 600, "rltools": 10_000}
    with one_core():
        yield f"SAC [64,64], batch 100: {against_peers(scratch, case, 20_000, peers)}"


def wide(scratch: Path) -> Iterator[str]:
    """SAC [256,256] with batches of 256: on one core against its peers, and then on all the cores."""
    case, peers = case_of("sac", "Pendulum-v1", learning_starts=0, **_LARGE), {_SB3: 300, "rltools": 400}
    with one_core():
        yield f"float32: {against_peers(scratch, case, 600, peers)}"
        rounded = against_peers(scratch, case, 600, {_SB3: 300}, "train.precision=bfloat16")
        yield f"bfloat16{'' if cpu_has_bfloat16() else ', which this CPU lacks'}: {rounded}"
    runs = []
    for _ in range(REPEATS):
        with one_core():
            alone = our_rate(scratch, *words_of(case, 600))
        runs.append((alone, our_rate(scratch, *words_of(case, 600))))
    one, every = map(statistics.median, zip(*runs, strict=True))
    yield f"float32 on all the cores: {every:,.0f}, on one {one:,.0f} ({every / one:.2f}x)"


def time_to_score(scratch: Path) -> Iterator[str]:
    """Training time on HalfCheetah until validation first reaches the score. SB3's SAC has RL Zoo's values."""
    words = (
        f"train.stop_at={_RACE['score']}",
        f"train.checkpoint_every={_RACE['every']}",
        f"eval.episodes={_RACE['episodes']}",
    )
    with one_core():
        theirs = from_peer(_SB3, case_of("sac", "HalfCheetah-v5", learning_starts=10_000) | _RACE)
        for seed in range(3):
            ours = our_result(scratch, "experiment=halfcheetah_quick", *words, f"seed={seed}")
            seconds, steps = ours["train_seconds"], ours["timesteps"]
            yield f"Seed {seed}: {seconds:,.0f} s and {steps:,} steps, {seconds / theirs:.2f} of SB3's {theirs:,.0f} s"
