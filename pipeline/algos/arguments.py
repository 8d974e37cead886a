"""The type and range of each constructor argument. Which ones an algorithm takes is in its YAML file."""

import math
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

from pipeline.errors import InputError
from pipeline.fields import Count, Fraction, Kwargs, Natural, NonNegative, Positive, Real, Text, Whole, explain


def _number(value: Any) -> float:
    """Returns NaN for whatever is not a finite number, so that every comparison fails."""
    try:
        return float(value) if not isinstance(value, bool) and math.isfinite(float(value)) else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _schedule(value: Any) -> float | str:
    linear = isinstance(value, str) and value.startswith("lin_")
    start = _number(value.removeprefix("lin_") if linear else value)
    if not start > 0:
        raise ValueError("must be a number above 0, or a falling schedule such as lin_3e-4")
    return f"lin_{start!r}" if linear else start


def _learned_coefficient(value: Any) -> float | str:
    if value == "auto":
        return value
    if isinstance(value, str) and value.startswith("auto_") and _number(value[5:]) > 0:
        return f"auto_{_number(value[5:])!r}"
    if not _number(value) >= 0:
        raise ValueError("must be auto, auto_0.1 (to start from 0.1), or a number of at least 0")
    return _number(value)


def _auto_or_number(value: Any) -> float | str:
    if value != "auto" and math.isnan(_number(value)):
        raise ValueError("must be auto or a number")
    return value if value == "auto" else _number(value)


def _train_freq(value: Any) -> int | list[Any]:
    count, unit = value if isinstance(value, list | tuple) and len(value) == 2 else (value, "step")
    if unit not in ("step", "episode") or not (_number(count) >= 1 and _number(count).is_integer()):
        raise ValueError("must be a whole number of steps, or a pair such as [1,episode]")
    return int(_number(count)) if unit == "step" else [int(_number(count)), unit]


def _noise_name(value: Any) -> Any:
    name = str(value).casefold().replace("_", "").replace("-", "").removesuffix("actionnoise")
    known = {"none": None, "normal": "normal"} | dict.fromkeys(("ou", "ornsteinuhlenbeck"), "ornstein-uhlenbeck")
    return known.get(name, value)


_Schedule = Annotated[Any, PlainValidator(_schedule)]
_BelowOne = Annotated[NonNegative, Field(lt=1)]
_CountOrAll = Annotated[Whole, Field(ge=-1)]

_TYPES: dict[str, Any] = {
    "action_noise": Annotated[Literal["normal", "ornstein-uhlenbeck"] | None, BeforeValidator(_noise_name)],
    "batch_size": Count,
    "buffer_size": Count,
    "cg_damping": NonNegative,
    "cg_max_steps": Count,
    "clip_range": _Schedule,
    "clip_range_vf": _Schedule | None,
    "ent_coef": Real,
    "exploration_final_eps": Fraction,
    "exploration_fraction": Annotated[Fraction, Field(gt=0)],
    "exploration_initial_eps": Fraction,
    "gae_lambda": Fraction,
    "gamma": Fraction,
    "gradient_steps": _CountOrAll,
    "kfac_clip": Positive,
    "kfac_damping": Positive,
    "kfac_decay": _BelowOne,
    "kfac_momentum": _BelowOne,
    "kfac_update": Count,
    "learning_rate": _Schedule,
    "learning_starts": Natural,
    "line_search_max_iter": Count,
    "line_search_shrinking_factor": Annotated[Positive, Field(lt=1)],
    "max_grad_norm": Positive,
    "n_critic_updates": Count,
    "n_epochs": Count,
    "n_steps": Count,
    "noise_std": NonNegative,
    "policy_delay": Count,
    "prioritized_replay_alpha": Fraction,
    "prioritized_replay_beta": Fraction,
    "replay_buffer_class": Text | None,
    "replay_buffer_kwargs": Kwargs | None,
    "rms_prop_eps": Positive,
    "rollout_buffer_class": Text | None,
    "rollout_buffer_kwargs": Kwargs | None,
    "sde_sample_freq": _CountOrAll,
    "stats_window_size": Count,
    "sub_sampling_factor": Count,
    "target_entropy": Annotated[Any, PlainValidator(_auto_or_number)],
    "target_kl": Positive | None,
    "target_noise_clip": NonNegative,
    "target_policy_noise": NonNegative,
    "target_update_interval": Count,
    "tau": Annotated[Fraction, Field(gt=0)],
    "top_quantiles_to_drop_per_net": Natural,
    "train_freq": Annotated[Any, PlainValidator(_train_freq)],
    "vf_coef": NonNegative,
    "workers": Annotated[Count, Field(le=256)],
}


def check_argument(name: str, value: Any, default: Any) -> Any:
    """Returns the value in its one canonical form, so that two spellings of it make the same job."""
    if value is None and default is None:
        return None
    return check_type(name, value, _adapter(name, str(default).startswith("auto"), isinstance(default, bool)))


def check_field(name: str, value: Any, default: Any) -> Any:
    """Checks an argument that a user's class declares, as far as its default shows. Only the check sees its type."""
    is_whole = type(default) is int and isinstance(value, float)
    return check_type(name, value, _adapter_of(Whole)) if is_whole else value


def check_type(name: str, value: Any, adapter: TypeAdapter) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise InputError.of(f"algo.{name}", explain(error.errors()[0])) from None


_adapter_of = cache(TypeAdapter)


@cache
def _adapter(name: str, is_learned: bool, is_flag: bool) -> TypeAdapter:
    if name == "ent_coef" and is_learned:
        return TypeAdapter(Annotated[Any, PlainValidator(_learned_coefficient)])
    return TypeAdapter(bool if is_flag else _TYPES.get(name, Any))
