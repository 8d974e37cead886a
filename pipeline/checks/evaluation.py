"""Tries a task's scenarios, metric and rules for a moment each, so that a mistake in them costs no training."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from pipeline.agent.agent import Agent
from pipeline.agent.roles import sides_of
from pipeline.checks.games import opponent_problems
from pipeline.checks.result import Findings, Probe
from pipeline.checks.rollout import RandomRollout, StepCount, batch_size
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import random_action
from pipeline.envs.spaces import JointSpace
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.errors import AgentError, InputError, MetricError, NotFinite, PipelineError, Problem, describe
from pipeline.evaluation.baseline import RANDOM, is_rule, pinned_folder
from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.episodes import Episode, run_episodes
from pipeline.evaluation.evaluator import check_fit
from pipeline.evaluation.games import Contestant, seated
from pipeline.evaluation.players import Player
from pipeline.evaluation.rules import RulePlayer
from pipeline.evaluation.score_cache import BLOCK
from pipeline.processes import in_fork
from pipeline.secrets import masked
from pipeline.seeds import Split
from pipeline.spec import EnvSpec, Task, wrappers_key
from pipeline.usercode import UserCode

_SECONDS = 3.0  # for each trial
_SECONDS_FOR_SCENARIOS = 1.0
_SCENARIOS_TO_COMPARE, _STEPS_TO_COMPARE, _GAMES_TO_TRY = 5, 50, 20


class _OutOfTime(Exception):
    pass


class _RandomActions(Player):
    def observe(self, number: int, observation: Any, env: gym.Env) -> None:
        self.chosen = {number % BLOCK: random_action(env)}


class _Trials:
    """`probe.env` is as it trains. Each trial has a process of its own, which suits any `env.instances`."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._task = probe, Task.of(probe.env, probe.eval, dict(probe.sources))
        self._settings = self._task.eval

    def run(self, agents: dict[str, Path]) -> Iterator[str]:
        """Yields problems, and as plain text, warnings."""
        settings = self._settings
        has_own_test = settings.test_env_kwargs or settings.test_scenarios
        splits: list[Split] = ["validation", "test"] if has_own_test else ["validation"]
        if settings.opponents and (problems := _in_fork(partial(self._with_envs, self._probe.env, self._opponents))):
            yield from problems
            return
        for split in splits:
            if settings.scenarios_of(split) or settings.info_keys:
                yield from _in_fork(partial(self._with_envs, self._env(split), partial(self._split, split)))
        for name, reference in settings.baselines.items():
            key = f"eval.baselines.{name}"
            if is_rule(reference):
                bare = self._env("test").replace(wrappers=self._probe.env.sensors)
                yield from _in_fork(partial(self._with_envs, bare, partial(self._rule, key, reference)))
            elif name in agents:
                yield from _in_fork(partial(self._stored_agent, key, agents[name]))

    def _env(self, split: Split, own: EnvSpec | None = None) -> EnvSpec:
        return self._task.env_under(own or self._probe.env, split)

    def _with_envs(
        self, env: EnvSpec, trial: Callable[[EvaluationEnvs], Iterator[str]], code: UserCode | None = None
    ) -> list[str]:
        factory = EnvFactory(env, code or UserCode(self._probe.sources, self._probe.kept))
        with closing(EvaluationEnvs(factory, self._settings, {}, just_one=True)) as envs:
            return list(map(masked, trial(envs)))  # only this process has seen the secrets

    def _split(self, split: Split, envs: EvaluationEnvs) -> Iterator[str]:
        settings, scenarios = self._settings, self._settings.scenarios_of(split)
        key = "eval.test_scenarios" if split == "test" and settings.test_scenarios else "eval.scenarios"
        reductions = {f"eval.constraints.{name}.reduce": own.reduce for name, own in settings.constraints.items()}
        for name, reduce in ({"eval.reduce": settings.reduce} | reductions).items():
            if isinstance(envs.instance(0).action_space, JointSpace) and reduce != "last":
                yield Problem(name, "with several agents, only an info value's last is known. Set it to last.")
                return
        deadline = time.monotonic() + _SECONDS
        for number, options in enumerate(scenarios):
            try:
                if time.monotonic() < deadline:
                    envs.start(0, 0, options)
            except Exception as error:
                yield Problem(key, f"reset() with scenario {number + 1}, {options!r:.200}, raised {describe(error)}")
                return
        try:
            self._play(_RandomActions(), envs, split, len(scenarios), _SECONDS_FOR_SCENARIOS)
        except NotFinite as error:
            yield Problem(key, f"under random actions, {error}")
            return
        except Exception:  # the time is up, or the fault is one that the probe or the metric's trial reports
            pass
        with suppress(PipelineError):  # which the probe reports
            if _are_ignored(envs, scenarios) and not settings.is_sequential:
                fix = "Read them from the options of reset(), under these very names."
                yield f"{key}: the env played the first few alike, as if it ignored them. {fix}"
        if settings.info_keys:
            yield from self._metric(envs, split)

    def _metric(self, envs: EvaluationEnvs, split: Split) -> Iterator[str]:
        try:
            self._play(_RandomActions(), envs, split, 1)
        except _OutOfTime:
            for key in sorted(self._settings.info_keys - find_statistics(envs.instance(0)).latest_info.keys()):
                setting = "eval.metric" if key == self._settings.metric else "eval.constraints"
                yield f"{setting}: {key!r} was not in the info after {_SECONDS:g} seconds of play."
        except (MetricError, NotFinite) as error:
            yield Problem("", str(error))
        except Exception:  # which the probe reports
            return

    def _opponents(self, envs: EvaluationEnvs) -> Iterator[str]:
        problems = list(opponent_problems(self._settings, self._probe.env, envs.instance(0).action_space))
        yield from problems
        for name, reference in () if problems else self._settings.opponents.items():
            if is_rule(reference):
                yield from self._rule(f"eval.opponents.{name}", reference, envs)
            elif folder := pinned_folder(reference):
                try:
                    envs.check_fit(opponent := Agent.load(folder))
                    if opponent.manifest.wrappers_key != wrappers_key(self._probe.env, self._probe.sources):
                        raise AgentError("it was trained under other env.wrappers, so it cannot share these games.")
                except AgentError as error:
                    yield Problem(f"eval.opponents.{name}", str(error))

    def _rule(self, key: str, reference: str, envs: EvaluationEnvs) -> Iterator[str]:
        if isinstance(actions := envs.instance(0).action_space, JointSpace) and not self._settings.opponents:
            yield Problem(key, "with several agents, a rule plays only against eval.opponents. Use a stored agent.")
            return
        try:
            if isinstance(actions, JointSpace):
                rule, other = (Contestant.named(each, actions, envs.code) for each in (reference, RANDOM))
                for side in sides_of(actions):
                    self._play(seated(rule, side, other, actions), envs, "test", _GAMES_TO_TRY)
            else:
                self._play(RulePlayer(reference), envs, "test", len(self._settings.scenarios_of("test")) or 3)
        except _OutOfTime:
            return
        except Exception as error:
            is_ours = isinstance(error, PipelineError)
            yield Problem(key, describe(error) if is_ours else f"under {reference}, the env raised {describe(error)}")

    def _stored_agent(self, key: str, folder: Path) -> list[str]:
        def fit(envs: EvaluationEnvs) -> Iterator[str]:
            check_fit(agent, envs, self._task)
            yield from ()

        try:
            agent = Agent.load(folder)
            code = UserCode(agent.manifest.sources | self._task.sources, folder)
            return self._with_envs(self._env("test", agent.manifest.env), fit, code)
        except (AgentError, InputError) as error:
            return [Problem(key, str(error))]

    def _play(
        self, player: Player, envs: EvaluationEnvs, split: Split, episodes: int, seconds: float | None = None
    ) -> None:
        deadline = time.monotonic() + (seconds or _SECONDS)

        def keep_time(env: gym.Env) -> None:
            StepCount.total += batch_size(env) if find_statistics(env).length else 0
            if time.monotonic() > deadline:
                raise _OutOfTime

        for number in range(episodes):
            run_episodes(player, envs, [Episode.of(self._settings, split, number)], keep_time)


def _in_fork(trial: Callable[[], list[str]]) -> list[str]:
    found, steps = in_fork(partial(StepCount.during, trial))
    StepCount.total += steps
    return found


def _are_ignored(envs: EvaluationEnvs, scenarios: tuple[dict[str, Any], ...]) -> bool:
    """Returns whether the first few distinct scenarios play alike, given one seed and the same actions."""
    distinct = list({repr(options): options for options in scenarios}.values())[:_SCENARIOS_TO_COMPARE]
    find_statistics(env := envs.instance(0)).whole_episodes = False
    traces = []
    for options in distinct if len(distinct) > 1 else ():
        (rollout := RandomRollout(env, 0, options=options)).play_for(_SECONDS / len(distinct), _STEPS_TO_COMPARE)
        traces.append(rollout.trace[: (rollout.ends or [rollout.steps])[0] + 1])
    return bool(traces) and all(len(set(step)) == 1 for step in zip(*traces, strict=False))


def check_evaluation(request: tuple[Probe, dict[str, Path]]) -> Findings:
    """The paths are the folders of the baselines that are stored agents, by name."""
    probe, agents = request
    os.environ.update(probe.variables)
    found, steps = StepCount.during(lambda: list(_Trials(probe).run(agents)))
    problems = [each for each in found if isinstance(each, Problem)]
    warnings = [each for each in found if not isinstance(each, Problem)]
    return Findings(probe.env.instances, probe.eval.order, problems=problems, warnings=warnings, steps=steps)
