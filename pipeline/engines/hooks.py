"""Joins a user's subclass of `pipeline.methods` with an engine's class, and checks what its hooks return."""

import inspect
import typing
from collections.abc import Callable
from functools import partialmethod
from typing import Any, NamedTuple

import torch
from pydantic import TypeAdapter

from pipeline import methods
from pipeline.errors import InputError, describe

# For each loss, the outputs of the networks through which it trains them.
_OUTPUTS = {
    "policy_loss": ("log_prob", "entropy"),
    "value_loss": ("value",),
    "critic_loss": ("q", "q_values"),
    "actor_loss": ("policy_actions", "log_prob", "policy_q"),
}
HOOKS = (*_OUTPUTS, "target", "after_update")
_IN_PLACE = "has replaced a layer or a parameter, which would not be trained. Change it in place, as with copy_."


class HookError(InputError):
    """A hook has raised, or has returned something that cannot be trained with."""


def parent_of(own: type) -> Any:
    """Returns the class of `pipeline.methods` that the user's class derives from."""
    return next(kind for kind in own.__mro__ if kind.__module__ == methods.__name__)


def _own_classes(own: type) -> list[type]:
    """Returns the user's class and the user's other ancestors of it, the most basic first."""
    return [kind for kind in reversed(own.__mro__) if kind not in parent_of(own).__mro__]


def own_attributes(own: type) -> dict[str, Any]:
    """Returns what the user's class and the user's other ancestors of it define."""
    return {
        name: value for kind in _own_classes(own) for name, value in vars(kind).items() if not name.startswith("__")
    }


def fields_of(own: type) -> dict[str, Any]:
    """Returns the type of each argument that the class declares."""
    hints = {
        name: hint for kind in _own_classes(own) for name, hint in inspect.get_annotations(kind, eval_str=True).items()
    }
    is_shared = lambda hint: typing.ClassVar in (hint, typing.get_origin(hint))  # noqa: E731
    hints = {name: hint for name, hint in hints.items() if not name.startswith("_") and not is_shared(hint)}
    return {name: hint for name, hint in hints.items() if name not in inspect.signature(parent_of(own)).parameters}


def with_hooks(own: type, *engine: type) -> type:
    """Returns the class that trains the user's. Theirs takes the place of SB3's class beneath the `engine` classes."""
    taken = {name for kind in (Hooked, *engine) for name in dir(kind)} - {*dir(parent_of(own)), *HOOKS}
    if clashes := taken & own_attributes(own).keys():
        raise HookError.of("algo", f"{own.__name__}.{min(clashes)} has a name that the engine uses. Rename it.")
    overridden = frozenset(own_attributes(own).keys() & HOOKS)
    return type(own.__name__, (Hooked, *engine, own), {"own_class": own, "overridden": overridden})


class _Layout(NamedTuple):
    """A policy's modules and parameters, and the memory of each parameter. An engine trains those and no others."""

    members: list[tuple[torch.nn.Module, str, Any]]
    memory: list[tuple[torch.Tensor, torch.Tensor]]

    @classmethod
    def of(cls, policy: torch.nn.Module) -> "_Layout":
        named = ((each, [*each.named_children(), *each.named_parameters(recurse=False)]) for each in policy.modules())
        members = [(owner, name, member) for owner, own in named for name, member in own]
        return cls(members, [(each, each.data) for each in policy.parameters()])

    def restore(self) -> bool:
        """Moves whatever was assigned to a parameter's `data` back. Returns False if a member has been replaced."""
        for parameter, memory in self.memory:
            if parameter.data_ptr() != memory.data_ptr():
                parameter.data = memory.copy_(parameter.data)
        return all(getattr(owner, name) is member for owner, name, member in self.members)


class Hooked:
    """Takes the user's arguments, calls `after_update`, and stands between an engine and the other hooks."""

    own_class: type
    overridden: frozenset[str]
    _verified: frozenset[str] = frozenset()
    _layout: _Layout | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        types = fields_of(self.own_class).items()
        fields = {name: TypeAdapter(kind).validate_python(options.pop(name)) for name, kind in types if name in options}
        vars(self).update(fields)
        super().__init__(*arguments, **options)
        for name in (name for name, value in fields.items() if getattr(self, name) is not value):
            raise HookError.of(f"algo.{name}", f"the algorithm has an attribute {name} of its own. Rename your field.")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layout": None}  # type: ignore[operator]

    def train(self: Any, *arguments: Any, **options: Any) -> None:
        super().train(*arguments, **options)  # type: ignore[misc]
        if "after_update" in self.overridden:
            layout = self._layout = self._layout or _Layout.of(self.policy)
            with torch.no_grad():
                self._guarded("after_update", self.own_class.after_update)
            if not layout.restore():
                raise self.fault("after_update", _IN_PLACE)
        logged = self.logger.name_to_value
        logged.update({key: value.detach() for key, value in logged.items() if isinstance(value, torch.Tensor)})

    def _guarded(self, name: str, hook: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return hook(self, *arguments)
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:
            raise self.fault(name, f"raised {describe(error)}") from error

    def fault(self, hook: str, message: str) -> InputError:
        return HookError.of("algo", f"{self.own_class.__name__}.{hook} {message}")

    def _call(self, name: str, batch: methods.Batch) -> torch.Tensor:
        if name not in self.overridden:
            return getattr(parent_of(self.own_class), name)(self, batch)
        result = self._guarded(name, getattr(self.own_class, name), batch)
        shape, fix = ((), "Return a mean.") if name in _OUTPUTS else (batch.reward.shape, "Return one for each sample.")
        if not isinstance(result, torch.Tensor):
            raise self.fault(name, f"must return a torch tensor, not {type(result).__name__}.")
        if result.shape != shape:
            raise self.fault(name, f"must return the shape {tuple(shape)}, not {tuple(result.shape)}. {fix}")
        if name not in self._verified:
            self._verify(name, batch, result)
            self._verified |= {name}
        return result

    def _verify(self: Any, name: str, batch: methods.Batch, result: torch.Tensor) -> None:
        """Checks a hook's first result. A later one that is not finite is reported as divergence."""
        if not result.isfinite().all():
            raise self.fault(name, "is NaN or inf on its first batch. Look for a division by zero, or a log of it.")
        if name in _OUTPUTS:
            inputs = [*(vars(batch)[key] for key in _OUTPUTS[name] if key in vars(batch)), *self.policy.parameters()]
            inputs = [each for each in inputs if each.requires_grad]
            found = result.requires_grad and torch.autograd.grad(result, inputs, retain_graph=True, allow_unused=True)
            if not found or all(each is None for each in found):
                outputs = " or ".join(f"batch.{key}" for key in _OUTPUTS[name] if hasattr(batch, key))
                raise self.fault(name, f"has no gradient. Compute it from {outputs}, with no detach, item or NumPy.")

    policy_loss = partialmethod(_call, "policy_loss")
    value_loss = partialmethod(_call, "value_loss")
    target = partialmethod(_call, "target")
    critic_loss = partialmethod(_call, "critic_loss")
    actor_loss = partialmethod(_call, "actor_loss")
