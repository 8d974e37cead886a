"""What needs a GPU. `scripts/gpu_check` runs it."""

import os

import pytest
import torch

from tests.support.config import write
from tests.support.sweeps import TINY, jobs_of, only_task, start, weights_of
from tests.support.torch_engine import CASES, assert_resumes_exactly, assert_trains_as_sb3

DEVICE = os.environ.get("GPU_CHECK_DEVICE")
pytestmark = pytest.mark.skipif(not DEVICE, reason="scripts/gpu_check runs it")
only_on_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="it needs a real GPU")
GRAPHS = [False, pytest.param(True, marks=only_on_gpu)]
DOT = ("-m", *TINY, "env.id=tests.support.torch_engine:Dot", "env.n_envs=4", f"train.device={DEVICE}")
GREEDY = """
import torch
from stable_baselines3.common.callbacks import BaseCallback

class Greedy(BaseCallback):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def _on_step(self):
        return torch.empty(self.size, device=self.model.device).numel() > 0
"""


@pytest.fixture(autouse=True)
def _as_in_a_job_but_in_full_precision(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("case", CASES)
def test_parity_with_sb3(case):
    assert_trains_as_sb3(case, DEVICE, tolerance=2e-5)


@only_on_gpu
@pytest.mark.parametrize("case", ["a2c", "ppo", "ppo with a Dict", "dqn", "sac"])
def test_parity_with_sb3_under_cuda_graphs(case):
    assert_trains_as_sb3(case, DEVICE, tolerance=2e-5, cuda_graphs=True)


@pytest.mark.parametrize("graphs", GRAPHS)
@pytest.mark.parametrize("case", ["ppo", "dqn", "sac"])
def test_an_exact_resume(tmp_path, case, graphs):
    assert_resumes_exactly(tmp_path / "state", case, device=DEVICE, cuda_graphs=graphs)


def run(folder, *words, expect=0, **variables):
    """In a new process, since one that has started CUDA cannot fork."""
    output = (process := start(folder, *words, env=variables)).communicate()[0]
    assert process.returncode == expect, output
    return output


def test_jobs_share_a_card_and_their_agents_play_on_a_cpu(workdir):
    words = (*DOT, "train.total_timesteps=2048", "train.checkpoint_every=1024", "algo.n_epochs=4")
    run(workdir, *words, "seed=0,1,2", "n_jobs=3", "name=together")
    run(workdir, *words, "name=alone")
    run(workdir, "evaluate", "outputs/together", "name=cpu", CUDA_VISIBLE_DEVICES="")
    together, alone, on_cpu = (workdir / "outputs" / name for name in ("together", "alone", "cpu"))

    assert all(f"Training on {DEVICE}" in job.log_file.read_text() for job in jobs_of(together))
    assert weights_of(alone).items() <= weights_of(together).items()
    assert only_task(on_cpu).best.test_mean == only_task(together).best.test_mean > only_task(together).random_mean


@only_on_gpu
def test_a_job_that_runs_out_of_its_memory_fails_alone_and_says_why(workdir):
    write(workdir / "greedy.py", GREEDY)
    callbacks = r"train.callbacks=[{greedy.py\:Greedy:{size:1}}],[{greedy.py\:Greedy:{size:1000000000000}}]"
    run(workdir, *DOT, callbacks, "n_jobs=2", "name=greedy", expect=1)
    results = sorted((job.result for job in jobs_of(workdir / "outputs/greedy")), key=lambda result: result.status)

    assert [result.status for result in results] == ["failed", "finished"]
    assert "the GPU ran out of memory. Resume with a lower n_jobs" in results[0].error
