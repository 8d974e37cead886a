"""Reading a controller's log, and running an exported agent."""

import shutil
import subprocess
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from gymnasium import spaces

from pipeline.demonstrations.log import read_log
from pipeline.spec import JobSpec
from scripts.benchmarks.measure import pipeline
from scripts.benchmarks.rates import FEW_EPISODES

_ROWS, _CALLS = 1_000_000, 20_000
_AGENTS = {
    "PPO [64,64]": ("algo=ppo", "env.normalize=true"),
    "SAC [256,256]": ("algo=sac",),
    "LSTM of 64, then [64,64]": ("algo=recurrent_ppo", "algo.policy_kwargs.lstm_hidden_size=64"),
}
_CORTEX_M4 = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Os --specs=nosys.specs"
_LOOP = f"""#include "policy.h"
int main(void) {{
    static policy_state state;
    float observation[3] = {{1, 0, 0}}, action[1];
    for (int i = 0; i < {_CALLS}; i++) policy_act(&state, observation, action), observation[2] = action[0];
    return 0;
}}"""


def logs(scratch: Path) -> Iterator[str]:
    """A million rows with seven observations."""
    names = [*(f"observation_{index}" for index in range(7)), "action_0", "reward"]
    frame = pd.DataFrame(np.random.default_rng(0).random((_ROWS, len(names))).round(6), columns=names)
    frame.assign(episode=np.arange(_ROWS) // 200).to_csv(file := scratch / "log.csv", index=False)
    spec, started = JobSpec(algo={"name": "ppo"}, train={"demonstrations": str(file)}), time.perf_counter()
    read_log(file, spec, (spaces.Box(0, 1, (7,)), spaces.Box(0, 1, (1,))))
    ours, plain = time.perf_counter() - started, timeit.timeit(lambda: pd.read_csv(file), number=1)
    yield f"{ours:.1f} s with all checks, {ours / plain:.1f} times as long as pandas alone"


def exports(scratch: Path) -> Iterator[str]:
    """One step on Pendulum. The time of onnxruntime includes its call from Python."""
    for number, (name, words) in enumerate(_AGENTS.items()):
        brief = "env.id=Pendulum-v1", "preset=none", "train.total_timesteps=128", *FEW_EPISODES
        pipeline(scratch, *words, *brief, f"name={number}")
        for kind in ("c", "onnx"):
            pipeline(scratch, "export", f"outputs/{number}", "--format", kind, "--out", f"{kind}{number}")
        (folder := scratch / f"c{number}").joinpath("loop.c").write_text(_LOOP)
        subprocess.run(["cc", "-O3", "policy.c", "loop.c", "-lm"], cwd=folder, check=True)
        in_c = min(timeit.repeat(lambda: subprocess.run(folder / "a.out", check=True), number=1, repeat=3)) / _CALLS
        theirs = _onnx_seconds(scratch / f"onnx{number}/model.onnx")
        yield f"{name}: C {1e6 * in_c:.1f} us, ONNX {1e6 * theirs:.1f} us ({theirs / in_c:.1f}x); {_size(folder)}"


def _onnx_seconds(file: Path) -> float:
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    inputs = {each.name: np.zeros((1, *each.shape[1:]), np.float32) for each in session.get_inputs()}
    return min(timeit.repeat(lambda: session.run(None, inputs), number=_CALLS, repeat=3)) / _CALLS


def _size(folder: Path) -> str:
    if not shutil.which(_CORTEX_M4.split()[0]):
        return "no compiler for a Cortex-M4"
    subprocess.run([*_CORTEX_M4.split(), "policy.c", "loop.c", "-lm", "-o", "m4"], cwd=folder, check=True)
    text, data = subprocess.check_output(["arm-none-eabi-size", "m4"], cwd=folder, text=True).split()[6:8]
    return f"{int(text) + int(data):,} bytes of flash on a Cortex-M4, with libm and the start-up code"
