"""The types that settings are made of, and how a wrong value is explained."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from pipeline.errors import InputError, Problem
from pipeline.seeds import MAX_EPISODES


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str | dict) else value


def _plain(value: Any) -> Any:
    """Refuses what YAML can express but an agent's manifest cannot, such as dates and bytes."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"may hold only text, numbers, flags, lists and maps, not {type(value).__name__} values")


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Episodes = Annotated[Count, Field(le=MAX_EPISODES)]
Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Kwargs = Annotated[
    dict[str, Any], BeforeValidator(lambda value: {} if value is None else value), AfterValidator(_plain)
]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Calls = Annotated[tuple[str | dict[str, Kwargs], ...], BeforeValidator(_listed)]  # each `Name`, or `{Name: kwargs}`


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Restores a pickled spec. One from an earlier release gets the defaults of the fields added since."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})

    def replace(self: "S", **changes: Any) -> "S":
        """Returns a copy with those fields changed. The new values are not validated."""
        return self.model_copy(update=changes)

    def plain(self, **options: Any) -> dict[str, Any]:
        return _plain(self.model_dump(**options))


S = TypeVar("S", bound=Spec)


def validated(model: type[S], **values: Any) -> S:
    """Builds a spec from the arguments of a Python call, or raises an `InputError` that lists every mistake."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        raise InputError(*(Problem(str(error["loc"][0]), explain(error)) for error in failure.errors())) from None


def explain(error: ErrorDetails) -> str:
    """Rewords one of pydantic's errors in terms that a config's author knows."""
    message = error["msg"].removeprefix("Value error, ").split(", unable to parse")[0].split(", got a")[0]
    for theirs, ours in _WORDING:
        message = re.sub(theirs, ours, message)
    return f"{message}, not {error['input']!r}."


_WORDING = [
    (r"^\w+ should", "must"),
    (r"greater than or equal to", "at least"),
    (r"less than or equal to", "at most"),
    (r"a valid integer", "a whole number"),
    (r"a valid boolean.*", "true or false"),
    (r"a valid dictionary.*", "a map such as {key: value}"),
    (r"a valid (tuple|list)", "a list such as [a,b]"),
    (r"a valid string", "text"),
    (r"a valid ", "a "),
]
