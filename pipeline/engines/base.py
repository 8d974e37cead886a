"""What the pipeline asks of an engine. The driver reads this, so it imports no torch."""

from collections.abc import Sequence
from typing import Any

from pipeline.spec import AlgoSpec, JobSpec


class Engine:
    """Its answers follow from the config and the spaces, never from a clock. Its models are saved by pickling.

    This class is the sb3 engine, which trains the algorithms' own classes as they are.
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
        return "a subclass of pipeline.methods" if spec.algo.has_hooks else needs_fused(spec)

    def drawback(self, spec: JobSpec, observation_space: Any) -> str | None:
        """Returns the reason why `auto` takes the next engine, though this one could run the config."""
        return None

    def needs_trial_build(self, spec: JobSpec) -> bool:
        """Tells whether the check must build a model to find every mistake."""
        return True

    def classes(self, algo: AlgoSpec) -> list[type]:
        """Returns the engine's own class for the algorithm, if it has one, after any mixins that a method needs."""
        return []

    def model_class(self, algo: AlgoSpec, algorithm: type) -> Any:
        """Returns the class that the engine trains, given the one that `algo` names."""
        from pipeline.engines.hooks import with_hooks

        return with_hooks(algorithm, *self.classes(algo)) if algo.has_hooks else [*self.classes(algo), algorithm][0]


def needs_fused(spec: JobSpec) -> str | None:
    """Returns the key of a setting that no other engine has."""
    return needs_flat_buffer(spec) or ("algo.ez_greedy" if "ez_greedy" in spec.algo.extensions else None)


def needs_flat_buffer(spec: JobSpec) -> str | None:
    if spec.algo.adds_masks and spec.algo.traits.takes_dqn_extensions:
        return "algo.use_masks"
    return "algo.prioritized_replay" if "prioritized_replay" in spec.algo.extensions else None
