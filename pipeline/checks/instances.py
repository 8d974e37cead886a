"""Instances of an env in processes of their own, and whether one plays the same with another beside it."""

import os
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import gymnasium as gym

from pipeline.checks.result import Probe
from pipeline.checks.rollout import RandomRollout, StepCount
from pipeline.checks.survey import OTHER_SEED, SEED, Survey, survey
from pipeline.envs.closing import CLOSE_SECONDS, close_all
from pipeline.envs.make import EnvFactory
from pipeline.envs.wrappers.isolated_rng import RNGUsage
from pipeline.errors import PipelineError
from pipeline.processes import Child, NoAnswer
from pipeline.usercode import UserCode


class Built(NamedTuple):
    is_from_known_libraries: bool
    drew_numbers: bool  # from the global generators


class _Host:
    """The request handler in the child process, which holds the env's instances by number."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._factory = probe, EnvFactory(probe.env, UserCode(probe.sources, probe.kept))
        self._envs: dict[int, gym.Env] = {}
        self._rollouts: dict[int, RandomRollout] = {}

    def __call__(self, method: str, *arguments: Any) -> tuple[Any, int]:
        return StepCount.during(lambda: getattr(self, method)(*arguments))

    def build(self, number: int, seed: int) -> Built:
        os.environ.update(self._probe.variables)
        self._envs[number] = self._factory(seed, usage := RNGUsage())
        return Built(self._factory.is_from_known_libraries, usage.draws)

    def survey(self, number: int) -> Survey:
        return survey(self._envs[number], self._probe.eval, self._probe.reseeds)

    def start(self, number: int, seed: int, action_seed: int) -> str:
        self._rollouts[number] = RandomRollout(self._envs[number], seed, action_seed, reseeds=self._probe.reseeds)
        return self._rollouts[number].trace[0]

    def step(self, number: int) -> str:
        return self._rollouts[number].step()

    def trace(self, number: int, steps: int) -> list[str]:
        return RandomRollout(self._envs[number], SEED, reseeds=self._probe.reseeds).play(steps)

    def close(self, *numbers: int) -> str | None:
        return close_all([self._envs.pop(number) for number in numbers or list(self._envs)])


class Process(AbstractContextManager["Process"]):
    """Calls `_Host`'s methods in a new process. Its envs are closed at the end, unless it has hung or died."""

    def __init__(self, probe: Probe, address: str) -> None:
        self._child = Child(address, _Host(probe), os.devnull)
        self.timeout: float | None = None
        self.closing_fault: str | None = None
        self._has_hung = False

    def __call__(self, method: str, *arguments: Any) -> Any:
        try:
            answer, steps = self._child.call(method, *arguments, timeout=self.timeout)
        except NoAnswer:
            self._has_hung = True
            raise
        StepCount.total += steps
        return answer

    def __exit__(self, *_: object) -> None:
        with self._child, suppress(PipelineError):
            if not self._has_hung:
                self.timeout = CLOSE_SECONDS + 2
                self.closing_fault = self("close")


class Disturbance(NamedTuple):
    """How a second instance failed. `error` is None if that instance ran, but played differently."""

    error: str | None


def second_instance(first: Process, other: Process, trace: list[str]) -> Disturbance | None:
    """Returns how a second instance disturbs the first or is disturbed by it, or None if neither happens.

    It builds instance 1 in `other`, and has it repeat `trace` while instance 0 of `first` plays something else.
    """
    try:
        first("start", 0, OTHER_SEED, 1)
        other("build", 1, SEED)
        is_alike = other("start", 1, SEED, 0) == trace[0]
        for step, expected in enumerate(trace[1:] if is_alike else ()):
            first("start", 0, OTHER_SEED, 1) if step == 1 else first("step", 0)
            if not (is_alike := other("step", 1) == expected):
                break
        other("close", 1)
        first("step", 0)  # closing one may have ended both
    except PipelineError as error:
        return Disturbance(str(error).removeprefix("env: "))
    return None if is_alike else Disturbance(None)
