"""Batched envs, and pixels."""

import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from pipeline.engines.products import cpu_has_bfloat16
from scripts.benchmarks.measure import measure, peer_python, pipeline
from scripts.benchmarks.rates import FEW_EPISODES, REPEATS, case_of, from_peer, one_core, our_rate

PONG = ("env=pong", "eval.max_episode_steps=400")
_PPO_STEPS, _DQN_STEPS = 4096, 30_000


def native(scratch: Path) -> Iterator[str]:
    words = ("preset=none", "algo=a2c", "env.n_envs=256", "train.total_timesteps=5e5")
    with one_core():
        runs = [[our_rate(scratch, *words, f"env.vec={vec}") for vec in ("native", "dummy")] for _ in range(REPEATS)]
    batch, single = map(statistics.median, zip(*runs, strict=True))
    yield f"A2C on 256 CartPoles: native {batch:,.0f}, a list {single:,.0f} ({batch / single:.2f}x)"


def pixels(scratch: Path) -> Iterator[str]:
    """PPO with RL Zoo's values for Atari, each with all the cores."""
    words = (*PONG, f"train.total_timesteps={_PPO_STEPS}", f"train.checkpoint_every={_PPO_STEPS}")
    variants = ["env.vec=auto", "env.vec=native", *["train.precision=bfloat16"] * cpu_has_bfloat16()]
    runs = [
        [
            from_peer("rl_zoo3", {"algo": "ppo", "env": "PongNoFrameskip-v4"}, _PPO_STEPS, threads={}),
            *(our_rate(scratch, *words, variant) for variant in variants),
        ]
        for _ in range(REPEATS)
    ]
    zoo, *ours = map(statistics.median, zip(*runs, strict=True))
    for variant, rate in zip(variants, ours, strict=True):
        yield f"PPO on Pong, {variant}: {rate:,.0f}, RL Zoo {zoo:,.0f} ({rate / zoo:.2f}x)"


def gpu(scratch: Path) -> Iterator[str]:
    """Against SB3 as RL Zoo would set it up, but in this interpreter, so that nothing need be installed."""
    import torch

    if (device := os.environ.get("GPU_CHECK_DEVICE", "cuda")) == "cuda" and not torch.cuda.is_available():
        yield "torch sees no GPU here."
        return
    ppo = case_of("ppo", "ale_py:PongNoFrameskip-v4", 8, n_steps=128, n_epochs=4, batch_size=256, device=device)
    sac = case_of("sac", "Pendulum-v1", policy_kwargs={"net_arch": [1024, 1024]}, device=device)
    wide = ("algo=sac", "env=pendulum", "preset=none", "algo.policy_kwargs.net_arch=[1024,1024]")
    cases = {"PPO on Pong": (ppo, (*PONG, "env.vec=native"), 32_768), "SAC [1024,1024]": (sac, wide, 4096)}
    for name, (case, words, steps) in cases.items():
        steps = steps if device == "cuda" else steps // 32
        stock = from_peer("stable_baselines3", case, steps // 2, threads={}, python=sys.executable)
        for graphs in (False, True) if device == "cuda" else (False,):
            own = (f"train.total_timesteps={steps}", f"train.device={device}", f"train.cuda_graphs={graphs}")
            rate = our_rate(scratch, *words, *own, "train.checkpoint_every=1e9")
            yield f"{name}, train.cuda_graphs={graphs}: {rate:,.0f}, SB3 {stock:,.0f} ({rate / stock:.2f}x)"


def replay_memory(scratch: Path) -> Iterator[str]:
    """How much more the peak is with a long buffer than with a short one, saving included. Nothing is learned."""

    def ours(size: int) -> int:
        words = (f"algo.buffer_size={size}", f"train.total_timesteps={_DQN_STEPS}", "train.checkpoint_every=25000")
        return pipeline(scratch / f"ours{size}", *PONG, "algo=dqn", *words, *FEW_EPISODES).peak_bytes

    def theirs(size: int) -> int:
        command = [str(peer_python()), "-m", "rl_zoo3.train", "--algo", "dqn", "--env", "PongNoFrameskip-v4", "-n"]
        command += [str(_DQN_STEPS), "--eval-freq", "-1", "-params", f"buffer_size:{size}"]
        return measure(command, scratch / f"zoo{size}").peak_bytes

    own, stock = ((peak(25_000) - peak(1000)) / 24_000 for peak in (ours, theirs))
    yield f"DQN on Pong: {own / 1e3:.1f} kB a transition, SB3 {stock / 1e3:.1f} kB ({own / stock:.2f} of it)"
