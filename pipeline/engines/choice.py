"""The engines that train a model, and the choice among them. The driver reads this, so it imports no torch."""

from collections.abc import Collection, Sequence
from typing import Any

from pipeline.engines.base import Engine, needs_fused
from pipeline.engines.fused.engine import FusedEngine
from pipeline.engines.torch.engine import TorchEngine
from pipeline.errors import InputError
from pipeline.spec import JobSpec

# `auto` takes the first that suits.
ENGINES: dict[str, Engine] = {"fused": FusedEngine(), "torch": TorchEngine(), "sb3": Engine()}


def choose_engine(spec: JobSpec, observation_spaces: Collection[Any], callbacks: Sequence[Any]) -> tuple[str, str]:
    """Returns the engine for policies with these spaces and, if `auto` passed over all but the last, why not the first.

    `spec` must have its names in canonical form.
    """
    asked, reason, fused_only = spec.train.engine, "", needs_fused(spec)
    for name, engine in ENGINES.items():
        if asked not in ("auto", name):
            continue
        obstacle = next(filter(None, (engine.obstacle(spec, space, callbacks) for space in observation_spaces)), None)
        if obstacle and fused_only and name == "fused":
            message = f"only the fused engine has it, and that engine cannot run {obstacle}. Change that, or remove it."
            raise InputError.of(fused_only, message)
        if obstacle and asked == name:
            message = f"{name}, as given or as stored, cannot run {obstacle}. Set train.engine=auto."
            raise InputError.of("train.engine", message)
        if obstacle and spec.algo.has_hooks and name == "torch":
            raise InputError.of("algo", f"a subclass of pipeline.methods cannot run with {obstacle}. Remove that.")
        drawbacks = (engine.drawback(spec, space) for space in observation_spaces if asked != name and not fused_only)
        against = f"the {name} engine cannot run {obstacle}" if obstacle else next(filter(None, drawbacks), None)
        if not against:
            break
        reason = reason or against
    return name, reason if name == "sb3" else ""


def likely_engine(spec: JobSpec) -> Engine:
    """Returns the job's engine, which is a guess until the check has seen the spaces."""
    allowed = (engine for name, engine in ENGINES.items() if spec.train.engine in ("auto", name))
    return next((engine for engine in allowed if engine.has_algorithm(spec.algo.implementation)), ENGINES["sb3"])
