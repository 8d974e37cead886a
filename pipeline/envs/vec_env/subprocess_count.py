"""Decides how many subprocesses a vec env gets. The trajectories are the same either way."""

import logging
import math
import time
from contextlib import suppress

from pipeline.envs.closing import closing_quietly
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import random_action
from pipeline.envs.wrappers.isolated_rng import WATCHED_CALLS, RNGUsage
from pipeline.seeds import globals_preserved

log = logging.getLogger(__name__)

_ROUND_TRIP_SECONDS = 150e-6  # to one worker and back, with the pickling
_START_SECONDS = 1.0
_WORTHWHILE = 0.8  # of the time in one process
_TRIAL_STEPS, _TRIAL_SECONDS = 100, 0.1


def processes_for(factory: EnvFactory, cores: int, total_steps: int) -> int:
    """Returns how many processes step the envs, or 0 for this one alone. `cores` is the job's share of the machine."""
    spec = factory.spec
    if spec.is_native:
        return int(spec.instances == "one")  # which must have gone for good before evaluation builds its own
    if spec.instances == "one" or (spec.needs_own_process and spec.n_envs > 1):
        log.info("Each env gets a process of its own, since env.instances is %s.", spec.instances)
        return spec.n_envs
    if spec.vec != "auto":
        return spec.n_envs if spec.vec == "subproc" else 0
    if (most := min(cores, spec.n_envs)) < 2:
        log.info("env.vec=auto chose dummy: the job has %s.", "one env" if spec.n_envs < 2 else "one core")
        return 0
    step = step_seconds(factory)
    count, seconds = best_count(step, spec.n_envs, most, total_steps)
    choice, ms = f"subproc with {count} processes" if count else "dummy", 1000 * step
    times = f"a step of all {spec.n_envs} takes {ms * spec.n_envs:.3g} ms here, and about {1000 * seconds:.3g} ms"
    log.info("env.vec=auto chose %s: an env step takes %.3g ms, so %s in subprocesses.", choice, ms, times)
    return count


def best_count(step: float, n_envs: int, most: int, total_steps: int) -> tuple[int, float]:
    """Returns the best number of processes, or 0 if they do not pay, and the time of their quickest joint step."""
    start = _START_SECONDS * n_envs / total_steps
    times = {n: math.ceil(n_envs / n) * step + n * _ROUND_TRIP_SECONDS + start for n in range(2, most + 1)}
    count = min(times, key=times.__getitem__)
    return (count if times[count] < _WORTHWHILE * n_envs * step else 0), times[count]


def step_seconds(factory: EnvFactory) -> float:
    """Times a step on a separate instance, so that training is not disturbed. Faults are left for training."""
    spent, steps = 0.0, 0
    unwatched = RNGUsage(calls=WATCHED_CALLS)  # the watch on the global generators may cost far more than the env
    with suppress(Exception), globals_preserved(), closing_quietly(factory(0, unwatched)) as env:
        env.reset(seed=0)
        for trial in range(_TRIAL_STEPS + 1):
            action = random_action(env)
            started = time.perf_counter()
            if any(env.step(action)[2:4]):
                env.reset()
            if trial:  # the first step may warm something up
                spent, steps = spent + time.perf_counter() - started, trial
            if spent > _TRIAL_SECONDS:
                break
    return spent / max(steps, 1)
