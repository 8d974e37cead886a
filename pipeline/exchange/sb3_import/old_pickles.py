"""Unpickles what was saved with the old `gym` package, without importing it. Its spaces become Gymnasium's."""

import io
import pickle
from typing import Any

from gymnasium import spaces

from pipeline.envs.wrappers.gym_compatibility import converted

_SPACES = {"Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"}
_MOVED = {("stable_baselines3.ppo.policies", "PPOPolicy"): ("stable_baselines3.common.policies", "ActorCriticPolicy")}


def _convert(space: Any, state: dict[str, Any]) -> None:
    """Turns an old space's stand-in into a Gymnasium space in place, since other objects may already refer to it."""
    new = converted(type(type(space).__name__, (), state)())
    space.__class__, space.__dict__ = type(new), vars(new)


class _AnyAttribute(type):
    """A metaclass that answers any attribute, since the old gym pickles a generator as a call to a static method."""

    def __getattr__(cls, name: str) -> Any:
        return cls


class _DiscardedGenerator(metaclass=_AnyAttribute):
    """Stands for an old space's random generator, and for all that builds it. NumPy no longer reads some of those."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    has_old_spaces = False

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("gym.spaces") and name in _SPACES:
            self.has_old_spaces = True
            return type(name, (getattr(spaces, name),), {"__setstate__": _convert})
        if module == "gym.utils.seeding" or (self.has_old_spaces and module.startswith("numpy.random")):
            return _DiscardedGenerator
        if module.partition(".")[0] == "gym":
            raise pickle.UnpicklingError(f"the old gym's {name} cannot be converted")
        return super().find_class(*_MOVED.get((module, name), (module, name)))


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()
