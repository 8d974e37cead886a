"""Tries an env with random actions, says what is wrong with it, and finds out how it must be run."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pipeline.checks.instances import Built, Disturbance, Process, second_instance
from pipeline.checks.result import Findings, Probe
from pipeline.checks.rollout import StepCount
from pipeline.checks.survey import OTHER_SEED, SEED, Survey
from pipeline.envs.closing import CLOSE_SECONDS
from pipeline.errors import InputError, Problem
from pipeline.spec import Instances, Order

_PATIENCE = CLOSE_SECONDS + 5  # seconds beyond what the first instance suggests, before a second counts as hanging
_EFFECTS = {
    "per_process": "Each instance gets a process of its own (env.instances=per_process).",
    "one": "Jobs, checks and evaluations take turns, and checkpoints are validated after training (env.instances=one).",
}


class _Trials(NamedTuple):
    """How a second instance fared in another process and in the first one's, and whether a new one played alike."""

    elsewhere: Disturbance | None
    beside: Disturbance | None
    follows_seed: bool


def probe_env(probe: Probe, address: str) -> Findings:
    """Tries the env and returns the findings. An env that raises is reported in them, since others may still run."""
    findings, steps = StepCount.during(lambda: _findings(probe, address))
    return replace(findings, steps=steps)


def _findings(probe: Probe, address: str) -> Findings:
    name, started = probe.env.id, time.monotonic()
    elsewhere = beside = None
    with Process(probe, address) as first:
        built: Built = first("build", 0, SEED)
        try:
            found: Survey = first("survey", 0)
        except InputError as error:
            problems = [Problem("env", f"{name}: {problem}") for problem in error.problems]
            return Findings(probe.env.instances, probe.eval.order, problems=problems)
        if is_tried := probe.env.instances == "auto" and not built.is_from_known_libraries:
            with Process(probe, address) as other:
                first.timeout = other.timeout = _PATIENCE + 3 * (time.monotonic() - started)
                elsewhere = second_instance(first, other, found.trace)
            beside = None if elsewhere else second_instance(first, first, found.trace)
    follows_seed = (is_tried and not elsewhere) or _plays_alike(probe, address, found, SEED)
    if found.same_when_used and not (follows_seed or probe.reseeds):  # only episodes without a seed may have differed
        return _findings(replace(probe, reseeds=True), address)
    trials = _Trials(elsewhere, beside, follows_seed)
    instances, why_instances = _instances(probe, trials)
    order, why_order = (
        _order(probe, found) if follows_seed and not built.is_from_known_libraries else (probe.eval.order, None)
    )
    needs_chance = not probe.eval.opponents  # a game's variety may all come from its players
    warnings = [*found.warnings, *_seeding(found, trials, order, needs_chance), *filter(None, [first.closing_fault])]
    if follows_seed and probe.reseeds:
        warnings.append(
            "a reset() without a seed starts a new random stream, so training will not repeat exactly. Scores will, "
            "since every evaluation episode has a seed. If the env is yours, keep its generator when seed is None."
        )
    if follows_seed and built.drew_numbers and not _plays_alike(probe, address, found, OTHER_SEED):
        warnings.append(
            "its episodes depend on numbers that it draws as it is built. Evaluation plays just one such draw, so "
            "its interval leaves out the others. Draw them in reset()."
        )
    return Findings(
        instances,
        order,
        why_instances=why_instances and f"{name}: {why_instances}",
        why_order=why_order and f"{name}: {why_order}",
        warnings=[f"{name}: {warning}" for warning in warnings],
        mask_fault=found.mask_fault,
        is_game=found.is_game,
        profile=found.profile.replace(step_limit=probe.env.max_episode_steps or found.profile.step_limit),
    )


def _plays_alike(probe: Probe, address: str, found: Survey, build_seed: int) -> bool:
    with Process(probe, address) as process:
        process("build", 0, build_seed)
        return process("trace", 0, len(found.trace) - 1) == found.trace


def _instances(probe: Probe, trials: _Trials) -> tuple[Instances, str | None]:
    if not (disturbance := trials.elsewhere or trials.beside):
        return "many" if probe.env.instances == "auto" else probe.env.instances, None
    if not (trials.follows_seed or disturbance.error):
        if probe.env.vec == "dummy":  # the user has asked for one process, and nothing speaks against that
            return "many", None
        doubt = "it cannot be told whether its instances disturb each other"
        return "per_process", f"{doubt}. {_EFFECTS['per_process']} If they do not, set env.instances=many."
    instances: Instances = "one" if trials.elsewhere else "per_process"
    where = "even in another process" if trials.elsewhere else "in the same process"
    fault = f"fails {where}: {disturbance.error}" if disturbance.error else f"is disturbed by the first, {where}"
    return instances, f"a second instance {fault.rstrip('.')}. {_EFFECTS[instances]}"


def _order(probe: Probe, found: Survey) -> tuple[Order, str | None]:
    effect = "Each candidate plays them in turn on a new instance, validation episodes first"
    if probe.eval.order != "auto":
        return probe.eval.order, None
    if not found.same_when_used:
        fault = "it keeps state across reset(), so its episodes form a sequence"
        return "sequential", f"{fault}. {effect} (eval.order=sequential)."
    if found.same_for_other_seed and not found.same_without_seed:
        fault = "any seed takes it back to the first of a sequence of episodes"
        return "seeded_once", f"{fault}. {effect} (eval.order=seeded_once)."
    return "auto", None


def _seeding(found: Survey, trials: _Trials, order: Order, needs_chance: bool) -> Iterator[str]:
    if not trials.follows_seed:
        yield (
            "it ignores its seed: the same seed and actions gave different episodes, so results will not repeat. "
            "Call super().reset(seed=seed) in reset(), and draw only from self.np_random."
        )
    elif needs_chance and found.same_for_other_seed and found.same_when_used and order != "seeded_once":
        yield (
            "different seeds gave identical episodes. Parallel envs will differ only by the actions taken, and "
            "every evaluation episode will be the same. If it should be random, remove any fixed seed, call "
            "super().reset(seed=seed), and draw from self.np_random."
        )
