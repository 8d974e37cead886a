"""Whether a model goes on a GPU, and on which."""

import itertools
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import torch
from filelock import FileLock, Timeout
from gymnasium import spaces

from pipeline.agent.preprocessing import parts_of
from pipeline.envs.spaces import is_image
from pipeline.errors import PipelineError, RunError, Warn
from pipeline.processes import Child, nearest_server
from pipeline.spec import JobSpec
from pipeline.storage import store

log = logging.getLogger(__name__)

GPU_FIX = "Update the NVIDIA driver or install a build of torch that suits it, or set train.device=cpu."
_TRIAL_SECONDS = 120
_NO_GPU_MEMORY = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED")


def uses_gpu(spec: JobSpec, observation_space: spaces.Space) -> bool:
    """Returns whether the job trains on a GPU. `auto` takes one only for convolutions, as small MLPs run slower."""
    if spec.train.device != "auto":
        return spec.train.device == "cuda"
    return is_convolutional(spec, observation_space) and spec.workers == 1 and bool(visible_gpus())


def is_convolutional(spec: JobSpec, observation_space: spaces.Space) -> bool:
    has_images = any(map(is_image, parts_of(observation_space).values())) and not spec.algo.policy.startswith("Mlp")
    return has_images or spec.algo.policy.startswith("Cnn")


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """Returns whether the GPU ran out of memory. Errors from CUDA's libraries can be told only by their text."""
    return isinstance(error, torch.cuda.OutOfMemoryError) or any(text in str(error) for text in _NO_GPU_MEMORY)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "can't allocate memory" in str(error) or is_out_of_gpu_memory(error)


def visible_gpus() -> list[str]:
    """Returns the visible GPUs, as CUDA_VISIBLE_DEVICES names them. Counting them does not start CUDA."""
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(map(str, range(count))) if named is None else named.replace(",", " ").split()[:count]


@cache
def gpu_fault(gpu: str) -> str | None:
    """Tries one operation on the GPU in a new process, and returns why it failed. An old driver still counts cards."""
    with nearest_server([]) as address, Child(address, _multiply_on, os.devnull) as child:
        try:
            child.call(gpu, timeout=_TRIAL_SECONDS)
        except PipelineError as error:
            return f"GPU {gpu} cannot be used: {str(error).strip().splitlines()[0].rstrip('.')}"
    return None


def _multiply_on(gpu: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    torch.ones(2, 2, device="cuda").matmul(torch.ones(2, 2, device="cuda")).cpu()


@contextmanager
def on_working_gpu(spec: JobSpec, warn: Warn) -> Iterator[None]:
    """Holds a place on a GPU that works. If none does, `auto` warns and leaves none visible, and `cuda` raises."""
    gpus, fault = visible_gpus(), "torch sees no GPU"
    while gpus:
        with least_used(gpus) as gpu:
            if not (found := gpu_fault(gpu)):
                yield
                return
        gpus, fault = [each for each in gpus if each != gpu], found
    if spec.train.device == "cuda":
        raise RunError(f"{fault}. {GPU_FIX}")
    warn(f"{fault}. The job trains on the CPU, which is far slower for a CNN.")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    yield


@contextmanager
def least_used(gpus: Sequence[str]) -> Iterator[str]:
    """Leaves visible only the GPU with the fewest jobs, so that saved state refers to no particular one.

    Each job holds a numbered place on its GPU, as a lock that dies with it. Other sweeps' jobs count too.
    """
    for place, gpu in ((place, gpu) for place in itertools.count() for gpu in gpus):
        name = store.slug(f"{socket.gethostname()}-{gpu}-{place}", 200)
        with suppress(Timeout):
            held = FileLock(store.cache_folder("gpus") / name).acquire(timeout=0)
            break
    log.info("Using GPU %s.", gpu)
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    with held:
        yield gpu
