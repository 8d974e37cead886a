"""Checks policy kwargs against the policy that will get them, and turns their names into classes.

SB3 accepts several mistakes here without a word, and builds a network other than the one that was meant.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

import torch
from gymnasium import spaces
from pydantic import Field, TypeAdapter, ValidationError
from stable_baselines3.common import torch_layers
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from pipeline.agent.layer_norm import LayerNormPolicy
from pipeline.errors import InputError, Problem, collecting, folded, raise_if_any, suggest, under_key
from pipeline.fields import Count, Fraction, Kwargs, Natural, NonNegative, Positive, Real, explain
from pipeline.secrets import concealed, names_in, revealed
from pipeline.usercode import UserCode, split

_SET_BY_ALGORITHM = {"self", "observation_space", "action_space", "lr_schedule", "use_sde"}
_KNOWN_POLICIES = ("stable_baselines3.", "sb3_contrib.", "pipeline.")  # the modules whose layers we can extend
_TYPES: dict[str, Any] = {
    "log_std_init": Real,
    "clip_mean": NonNegative,
    "dropout_rate": Annotated[NonNegative, Field(lt=1)],
    "batch_norm_momentum": Fraction,
    "batch_norm_eps": Positive,
    "renorm_warmup_steps": Natural,
    **dict.fromkeys(["n_critics", "n_quantiles", "lstm_hidden_size", "n_lstm_layers"], Count),
    "optimizer_kwargs": Kwargs,
    "features_extractor_kwargs": Kwargs,
}


class ClassChoice(NamedTuple):
    """An argument that takes a class: the base class it must have, and those known by a short name."""

    base: type
    known: Mapping[str, type]

    def canonical(self, name: Any, code: UserCode) -> str:
        """Returns the class's canonical name: `relu`, `ReLU` and `nn.ReLU` all become `torch.nn.ReLU`."""
        by_short_name = {folded(split(path)[1]): path for path in self.known}
        if not isinstance(name, str):
            raise InputError(f"must be the name of a class, not {name!r}.")
        where, short = split(name)
        if where.partition(".")[0] in ("", "nn", "optim", "th", "torch") and folded(short) in by_short_name:
            return by_short_name[folded(short)]
        if where in ("", "nn"):
            raise InputError(f"{name} is unknown. {suggest(short, (split(path)[1] for path in self.known))}")
        return self.name_of(code.load_class(name, self.base), otherwise=name)

    def name_of(self, found: type, otherwise: str | None = None) -> str:
        names = (path for path, known in self.known.items() if known is found)
        return next(names, otherwise or class_path(found))

    def load(self, name: str, code: UserCode) -> type:
        return self.known.get(name) or code.load_class(name, self.base)


def class_path(found: type) -> str:
    return f"{found.__module__}.{found.__name__}"


@cache
def subclass_named_as(stock: type, *bases: type) -> type:
    """Returns a class with those `bases`. It keeps the stock class's name, which manifests record."""
    return type(stock.__name__, bases, {"__module__": stock.__module__})


def subclasses_in(module: Any, base: type) -> dict[str, type]:
    members = inspect.getmembers(module, lambda member: inspect.isclass(member) and issubclass(member, base))
    return {f"{module.__name__}.{name}": member for name, member in members if member is not base}


def _activations() -> dict[str, type]:
    unfit = {"GLU", "MultiheadAttention", "Threshold", "Softmax2d"}  # change the width, or need arguments
    names = sorted({*torch.nn.modules.activation.__all__, "Identity"} - unfit)
    return {f"torch.nn.{name}": getattr(torch.nn, name) for name in names}


CLASS_ARGUMENTS = {
    "activation_fn": ClassChoice(torch.nn.Module, _activations()),
    "optimizer_class": ClassChoice(
        torch.optim.Optimizer,
        subclasses_in(torch.optim, torch.optim.Optimizer) | {class_path(RMSpropTFLike): RMSpropTFLike},
    ),
    "features_extractor_class": ClassChoice(
        torch_layers.BaseFeaturesExtractor, subclasses_in(torch_layers, torch_layers.BaseFeaturesExtractor)
    ),
}


def defaults_of(built: type) -> dict[str, Any]:
    """Returns the kwargs that a class takes, with their defaults, following `**kwargs` to its parents."""
    found: dict[str, Any] = {}
    for ancestor in built.__mro__:
        parameters = inspect.signature(ancestor.__init__).parameters.values()  # type: ignore[misc]
        named = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        found = named | found
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return {name: default for name, default in found.items() if name not in _SET_BY_ALGORITHM}


def with_layer_norm(policy_class: Any, kwargs: Mapping[str, Any]) -> Any:
    """Returns the policy class, which is extended if the kwargs have a `layer_norm` that it does not take itself."""
    is_extended = "layer_norm" in kwargs and "layer_norm" not in defaults_of(policy_class)
    return subclass_named_as(policy_class, LayerNormPolicy, policy_class) if is_extended else policy_class


def validate(
    kwargs: Mapping[str, Any], policy_class: type[BasePolicy], action_space: spaces.Space, code: UserCode
) -> dict[str, Any]:
    """Returns the kwargs in their canonical form, or raises an `InputError` that lists every mistake."""
    own = defaults_of(policy_class)
    defaults = {"layer_norm": False} | own if policy_class.__module__.startswith(_KNOWN_POLICIES) else own
    canonical, problems = {}, list[Problem]()
    for key, value in kwargs.items():
        with collecting(problems), under_key(f"algo.policy_kwargs.{key}"):
            if key == "use_sde":
                raise InputError("belongs to the algorithm. Set algo.use_sde instead.")
            if key not in defaults:
                raise InputError(f"{policy_class.__name__} takes no such argument. {suggest(key, defaults)}")
            if key == "log_std_init" and not isinstance(action_space, spaces.Box):
                raise InputError(f"applies only to continuous actions, and the env's are {action_space}.")
            if value is not None:
                canonical[key] = _canonical(key, value, defaults, code)
    if "layer_norm" in canonical and "layer_norm" not in own:
        if not canonical["layer_norm"]:
            del canonical["layer_norm"]  # so the config is the same as one that does not set it
        elif obstacle := _layer_norm_obstacle(defaults | canonical):
            problems.append(Problem("algo.policy_kwargs.layer_norm", obstacle))
    raise_if_any(problems)
    return canonical


def _layer_norm_obstacle(kwargs: Mapping[str, Any]) -> str | None:
    if "batch_norm" in kwargs:
        return "crossq's networks have batch renormalisation in its place. Remove it, or use algo=sac."
    if (arch := kwargs["net_arch"]) is None:  # SB3 puts no hidden layer after its CNN, unless there is a Q critic
        extractor = kwargs["features_extractor_class"]
        arch = extractor not in (torch_layers.NatureCNN, class_path(torch_layers.NatureCNN)) or "n_critics" in kwargs
    if not (any(arch.values()) if isinstance(arch, dict) else arch):
        return "the network has no hidden layer to normalise. Remove it, or set algo.policy_kwargs.net_arch."
    return None


def _canonical(key: str, value: Any, defaults: Mapping[str, Any], code: UserCode) -> Any:
    if key in CLASS_ARGUMENTS:
        return CLASS_ARGUMENTS[key].canonical(value, code)
    if key == "net_arch":
        heads = ("pi", "qf") if "n_critics" in defaults else ("pi", "vf") if "ortho_init" in defaults else ()
        return _net_arch(value, heads)
    try:
        return TypeAdapter(_TYPES.get(key, bool if isinstance(defaults[key], bool) else Any)).validate_python(value)
    except ValidationError as error:
        raise InputError(*map(explain, error.errors())) from None


def _net_arch(value: Any, heads: tuple[str, ...]) -> list[int] | dict[str, list[int]]:
    if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
        if not isinstance(value[-1], dict) or any(isinstance(entry, dict) for entry in value[:-1]):
            raise InputError("has entries after its map, which SB3 would drop. Move them into the map.")
        if len(value) > 1:
            both = ", ".join(f"{head}: {[*value[:-1], *_as_list(own)]}" for head, own in value[-1].items())
            raise InputError(f"shares layers between heads, which SB3 cannot build. Write {{{both}}}.")
        value = value[0]
    if not isinstance(value, dict):
        return _widths(value)
    if not heads:
        raise InputError("must be a list such as [64,64], since this algorithm has a single network.")
    if set(value) != set(heads):
        fault = "has no head" if set(value) - set(heads) else "lacks the head"
        wrong = ", ".join(sorted(map(str, set(value) - set(heads) or set(heads) - set(value))))
        fix = f"Give both {heads[0]} and {heads[1]} (an empty list makes that one linear)."
        raise InputError(f"this algorithm's network {fault} {wrong}. {fix}")
    return {head: _widths(value[head]) for head in heads}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _widths(value: Any) -> list[int]:
    if not isinstance(value, list):
        raise InputError(f"layer widths must be a list such as [64,64], not {value!r}.")
    try:
        return TypeAdapter(list[Count]).validate_python(value)
    except ValidationError as error:
        raise InputError(*(f"a layer's width {explain(problem)}" for problem in error.errors())) from None


def with_classes(kwargs: Mapping[str, Any], code: UserCode) -> dict[str, Any]:
    """Returns the kwargs with class names replaced by classes. Dicts are copied, since SB3 may write into them."""
    classes = {key: CLASS_ARGUMENTS[key].load(kwargs[key], code) for key in kwargs.keys() & CLASS_ARGUMENTS.keys()}
    return revealed(dict(kwargs)) | classes


def written_out(policy: BasePolicy, given: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every kwarg of a built policy as plain data, so that a later change of SB3's defaults has no effect.

    `given` is what the algorithm passed to the policy, and `typed` how the user named their own classes.
    """
    kwargs: dict[str, Any] = defaults_of(type(policy)) | dict(given) | {"net_arch": policy.net_arch}
    kwargs |= {key: concealed(kwargs[key]) for key, value in typed.items() if names_in(value)}
    for key, choice in CLASS_ARGUMENTS.items():
        if kwargs.get(key):
            kwargs[key] = typed.get(key) or choice.name_of(kwargs[key])
    if getattr(policy, "use_sde", False):
        kwargs["use_sde"] = True
    return kwargs
