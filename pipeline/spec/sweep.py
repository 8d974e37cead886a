"""The settings that belong to a whole sweep rather than to one of its jobs."""

import re
import warnings
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from pipeline.fields import Count, Natural, Positive, Spec, Text


def _model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError(
            "must be a name of at most 100 letters, digits, _, . and -, so that models:/NAME@champion works"
        )
    return name


PromotionRule = Literal["higher", "significant", "never"]

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", 'Field name "register"')  # every class with an ABC as its base has that method

    class TrackingSpec(Spec):
        uri: Text | None = None
        experiment: Text | None = None
        tensorboard: bool | None = None
        model: Annotated[Text, AfterValidator(_model_name)] | None = None
        promote: PromotionRule | None = None
        register: bool | None = None

        @property
        def rule(self) -> PromotionRule:
            return self.promote or ("significant" if self.model else "higher")

        def after(self, earlier: "TrackingSpec") -> "TrackingSpec":
            """Returns the settings of a sweep that goes on. Those that are not set keep their earlier values."""
            return self.replace(**earlier.plain(exclude={"uri", "experiment"}) | self.plain(exclude_none=True))


class SearchSpec(Spec):
    """A search's settings, used if `trials` is set. `spaces` has each algorithm's keys, with their ranges as typed."""

    trials: Annotated[Count, Field(le=10_000)] | None = None
    batch: Count = 6
    prune: bool = True
    finalists: Count = 3
    fresh_seeds: Annotated[Count, Field(ge=2, le=1000)] = 5
    seed: Natural = 0
    spaces: Annotated[dict[str, dict[str, str]], BeforeValidator(lambda value: value or {})] = {}


class CompareSpec(Spec):
    max_seeds: Annotated[Count, Field(ge=2, le=200)] | None = None
    margin: Positive | None = None
    against: Text | None = None


_UNITS = {"s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?) *"


def _seconds(text: str) -> float:
    return sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_DURATION, text.lower()))


def _duration(text: str) -> str:
    if not re.fullmatch(f"({_DURATION})+", text.lower()):
        raise ValueError("must be a time with its unit, such as 90s, 10m or 2h")
    if _seconds(text) < 10:
        raise ValueError("must be at least 10s, since starting and testing take a few seconds")
    return text


class AutoSpec(Spec):
    """The budget of `algo=auto`. With both limits, it ends at the first."""

    time: Annotated[Text, AfterValidator(_duration)] | None = None
    steps: Count | None = None

    @property
    def is_on(self) -> bool:
        return self != AutoSpec()

    @property
    def seconds(self) -> float | None:
        return _seconds(self.time) if self.time else None


class SweepSpec(Spec):
    output_dir: Text = "outputs"
    name: Text | None = None
    n_jobs: Count | None = None
    tracking: TrackingSpec = TrackingSpec()
    search: SearchSpec = SearchSpec()
    compare: CompareSpec = CompareSpec()
    auto: AutoSpec = AutoSpec()

    @field_validator("name")
    @classmethod
    def _one_folder(cls, name: str | None) -> str | None:
        if name is None:
            return None
        if "/" in name or not name.isprintable() or name.startswith(".") or len(name.encode()) > 200:
            raise ValueError("must be a folder name of at most 200 bytes, with no / and no leading dot")
        if name == "artifacts" or name.startswith("mlflow.db"):
            raise ValueError("must differ from the names of MLflow's files (artifacts, mlflow.db)")
        return name

    @property
    def root(self) -> Path:
        return Path(self.output_dir).expanduser().resolve()
