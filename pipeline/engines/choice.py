"""The engines that train a model, and the choice among them. The driver reads this, so it imports no torch."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from pipeline.engines.fused.engine import FusedEngine
from pipeline.engines.torch.engine import TorchEngine
from pipeline.errors import InputError
from pipeline.spec import JobSpec


class Engine(Protocol):
    """Its answers follow from the config and the spaces, never from a clock. Its models are saved by pickling.

    The defaults are those of an engine that runs everything.
    """

    def module(self, algorithm: str) -> str:
        """Returns the module that the fork server imports once, for all the engine's jobs with that algorithm."""
        return "torch._dynamo"  # a torch optimiser imports it, which takes longer than a small job

    def is_compiled(self, algorithm: str) -> bool:
        """Tells whether the algorithm is compiled. If not, importing its `module` compiles it, which is slow."""
        return True

    def has_algorithm(self, name: str) -> bool:
        return True

    def obstacle(self, spec: JobSpec, observation_space: Any, callbacks: Sequence[Any]) -> str | None:
        """Returns the part of the config that the engine cannot run, if there is one."""
        return None

    def drawback(self, spec: JobSpec, observation_space: Any) -> str | None:
        """Returns the reason why `auto` takes the next engine, though this one could run the config."""
        return None

    def needs_trial_build(self, spec: JobSpec) -> bool:
        """Tells whether the check must build a model to find every mistake."""
        return True

    def model_class(self, name: str, algorithm: Any) -> Any:
        """Returns the class that the engine trains in place of that SB3 class."""
        return algorithm


class SB3Engine(Engine):
    """This engine trains the algorithms' own classes as they are."""


# `auto` takes the first that suits.
ENGINES: dict[str, Engine] = {"fused": FusedEngine(), "torch": TorchEngine(), "sb3": SB3Engine()}


def choose_engine(spec: JobSpec, observation_spaces: Collection[Any], callbacks: Sequence[Any]) -> tuple[str, str]:
    """Returns the engine for policies with these spaces and, if `auto` passed over all but the last, why not the first.

    `spec` must have its names in canonical form.
    """
    asked, reason = spec.train.engine, ""
    for name, engine in ENGINES.items():
        if asked not in ("auto", name):
            continue
        obstacle = next(filter(None, (engine.obstacle(spec, space, callbacks) for space in observation_spaces)), None)
        if obstacle and asked == name:
            message = f"{name}, as given or as stored, cannot run {obstacle}. Set train.engine=auto."
            raise InputError.of("train.engine", message)
        drawbacks = (engine.drawback(spec, space) for space in observation_spaces if asked != name)
        against = f"the {name} engine cannot run {obstacle}" if obstacle else next(filter(None, drawbacks), None)
        if not against:
            break
        reason = reason or against
    return name, reason if name == "sb3" else ""


def likely_engine(spec: JobSpec) -> Engine:
    """Returns the job's engine, which is a guess until the check has seen the spaces."""
    allowed = (engine for name, engine in ENGINES.items() if spec.train.engine in ("auto", name))
    return next((engine for engine in allowed if engine.has_algorithm(spec.algo.name)), ENGINES["sb3"])
