"""On-policy training."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks.measure import ROOT
from scripts.benchmarks.rates import REPEATS, against_peers, case_of, one_core, our_rate

_ENVS = f"{ROOT}/scripts/benchmarks/envs.py"
_ZOO: dict[str, Any] = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
CASES = {
    "PPO, SB3's defaults, CartPole": case_of("ppo", "CartPole-v1"),
    "PPO, RL Zoo's values, CartPole": case_of("ppo", "CartPole-v1", n_envs=8, learning_rate=1e-3, **_ZOO),
    "A2C, eight envs, CartPole": case_of("a2c", "CartPole-v1", n_envs=8),
    "PPO, normalised, HalfCheetah": case_of("ppo", "HalfCheetah-v5", normalize=True),
}
# Each is the settings of plain PPO, and what is added to them.
_OWN, _PENDULUM = f"env.id={_ENVS}:MaskedCartPole", "env.id=Pendulum-v1"
FEATURES = {
    "A stack of four frames": (_OWN, "env.frame_stack=4"),
    "A Dict observation": (_OWN, f"env.id={_ENVS}:DictCartPole"),
    "Masks": (_OWN, "algo.use_masks=true"),
    "A callback": (_OWN, f"train.callbacks=[{_ENVS}:CountEpisodes]"),
    "gSDE": (_PENDULUM, "algo.use_sde=true", "algo.sde_sample_freq=4"),
}


def throughput(scratch: Path) -> Iterator[str]:
    with one_core():
        for name, case in CASES.items():
            peers = {"stable_baselines3": 8192, "env": 30_000} | ({"sbx": 16_384} if case["algo"] == "ppo" else {})
            yield f"{name}: {against_peers(scratch, case, 100_000, peers)}"


def recurrent(scratch: Path) -> Iterator[str]:
    case = case_of("recurrent_ppo", "CartPole-v1", policy_kwargs={"lstm_hidden_size": 64})
    with one_core():
        yield f"An LSTM of 64 units, CartPole: {against_peers(scratch, case, 20_480, {'sb3_contrib': 1024})}"


def own_losses(scratch: Path) -> Iterator[str]:
    """A subclass of `pipeline.methods` against stock SB3, which trains the parent with its own loss."""
    sac = case_of("sac", "Pendulum-v1", batch_size=100, policy_kwargs={"net_arch": [64, 64]})
    cases = {"SPO": (case_of("ppo", "CartPole-v1"), 100_000, 8192), "HuberSAC": (sac, 10_000, 1000)}
    with one_core():
        for name, (case, steps, theirs) in (cases | {"MeanSAC": cases["HuberSAC"]}).items():
            own = f"algo={ROOT}/scripts/benchmarks/variants.py:{name}"
            yield f"{name}: {against_peers(scratch, case, steps, {'stable_baselines3': theirs}, own)}"


def features(scratch: Path) -> Iterator[str]:
    """PPO with SB3's defaults and one env, where the cost of each step counts most."""
    common = "preset=none", "env.n_envs=1", "env.max_episode_steps=200"
    every = dict.fromkeys([*((words[0],) for words in FEATURES.values()), *FEATURES.values()])
    with one_core():
        runs = [{words: our_rate(scratch, *common, *words) for words in every} for _ in range(REPEATS)]
    rates = {words: statistics.median(run[words] for run in runs) for words in every}
    for name, words in FEATURES.items():
        yield f"{name}: {rates[words]:,.0f}, against {rates[words[:1]]:,.0f} ({rates[words] / rates[words[:1]]:.0%})"


def subprocesses(scratch: Path) -> Iterator[str]:
    """One job on all the cores."""
    slow = f"env.id={_ENVS}:SlowCartPole", "env.max_episode_steps=50", "train.total_timesteps=24000"
    for name, words in (("1 ms a step", slow), ("CartPole", ("train.total_timesteps=2e5",))):
        common = ("preset=none", "algo=a2c", "env.n_envs=8", *words)
        runs = [[our_rate(scratch, *common, f"env.vec={vec}") for vec in ("auto", "dummy")] for _ in range(REPEATS)]
        auto, dummy = map(statistics.median, zip(*runs, strict=True))
        yield f"{name}: auto {auto:,.0f}, dummy {dummy:,.0f} ({auto / dummy:.2f}x)"


def several_agents(scratch: Path) -> Iterator[str]:
    """The shipped preset for shared PPO on simple_spread, against that env stepped with random actions."""
    words = ("env=simple_spread", "policies=shared", "env.vec=dummy", "train.total_timesteps=49152")
    runs = [(our_rate(scratch, *words), _bare_game("mpe/simple_spread-v4", 20_000)) for _ in range(REPEATS)]
    ours, bare = map(statistics.median, zip(*runs, strict=True))
    yield f"Joint steps a second: training {ours:,.0f}, the env alone {bare:,.0f} ({ours / bare:.0%})"


def workers(scratch: Path) -> Iterator[str]:
    """A3C's preset for CartPole, on all the cores."""
    words = ("algo=a3c", "train.total_timesteps=2e5")
    runs = [[our_rate(scratch, *words, f"algo.workers={count}") for count in (1, 2)] for _ in range(REPEATS)]
    one, two = map(statistics.median, zip(*runs, strict=True))
    yield f"One worker {one:,.0f}, two {two:,.0f} ({two / one:.2f}x)"


def _bare_game(env_id: str, steps: int) -> float:
    import mpe2  # noqa: F401 (it registers its envs)
    import pettingzoo

    env = pettingzoo.make("parallel", env_id)
    actions = [{agent: env.action_space(agent).sample() for agent in env.possible_agents} for _ in range(1000)]
    env.reset(seed=0)
    started = time.perf_counter()
    for step in range(steps):
        env.step(actions[step % 1000])
        if not env.agents:
            env.reset()
    return steps / (time.perf_counter() - started)
