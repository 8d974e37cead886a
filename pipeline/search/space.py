"""What a search may choose from, and the job that a choice stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline.config.hydra.overrides import Axis, Interval, KeyOverride
from pipeline.config.resolve import Resolved
from pipeline.config.schema import VARS
from pipeline.config.stored import laid_over
from pipeline.errors import InputError, Problem, collecting, raise_if_any
from pipeline.fields import Spec
from pipeline.selection.wording.labels import value_text
from pipeline.spec import JobSpec

Point = Mapping[str, Any]  # a value for each searched key
_MOST_TRIED = 10


class Dimension(Spec):
    """One searched key, with its `choices` or else its `interval`. Choices that are all numbers are in order."""

    key: str
    choices: tuple[Any, ...] = ()
    interval: Interval | None = None

    @classmethod
    def of(cls, axis: Axis) -> "Dimension":
        if isinstance(axis[0].value, Interval):
            return cls(key=axis[0].key, interval=axis[0].value)
        found = cls(key=axis[0].key, choices=tuple({repr(each.value): each.value for each in axis}.values()))
        return found.replace(choices=tuple(sorted(found.choices))) if found.is_ordered else found

    @property
    def is_ordered(self) -> bool:
        return all(type(choice) in (int, float) for choice in self.choices)

    @property
    def extremes(self) -> Sequence[Any]:
        """Returns the values to check before the search starts."""
        if self.interval:
            return self.interval[:2]
        return self.choices if len(self.choices) <= _MOST_TRIED else (self.choices[0], self.choices[-1])

    def __str__(self) -> str:
        if self.interval is None:
            few = len(self.choices) <= _MOST_TRIED
            return (", " if few else ", ..., ").join(map(value_text, self.extremes))
        low, high, is_log, is_whole = self.interval
        return f"{low:g} to {high:g}{', whole numbers' * is_whole}{', on a log scale' * is_log}"


class Space(Spec):
    """A search space. `start` is the untuned config. `links` has its keys that refer to searched ones by `${...}`.

    On a suite, `start` is on the first env, and `others` has the untuned config on each of the other envs.
    """

    start: JobSpec
    others: tuple[JobSpec, ...] = ()
    seeds: tuple[int, ...]
    dimensions: tuple[Dimension, ...]
    links: dict[str, Any] = {}

    @property
    def starts(self) -> tuple[JobSpec, ...]:
        return self.start, *self.others

    def specs(self, point: Point) -> list[JobSpec]:
        """Returns the config with those values on each env."""
        problems, settings = list[Problem](), [KeyOverride(*pair) for pair in {**self.links, **point}.items()]
        specs = [laid_over(start, settings, problems)[1] for start in self.starts]
        raise_if_any(problems)
        return specs

    def extremes(self, dimension: Dimension) -> list[list[JobSpec]]:
        return [self.specs({dimension.key: value}) for value in dimension.extremes]

    def with_timeout(self, timeout: float | None) -> "Space":
        start, *others = (each.with_timeout(timeout) for each in self.starts)
        return self.replace(start=start, others=tuple(others))


def make_space(resolved: Resolved, start: JobSpec, *others: JobSpec) -> Space:
    """Builds the search space. Each key is checked at its extremes, so that a mistake shows before any training."""
    searched, every_link = resolved.searched[start.algo.name], resolved.links[start.algo.name]
    if not searched:
        fix = "'algo.learning_rate=tag(log,interval(1e-5,1e-2))', or take a shipped space with search=default."
        raise InputError.of("search", f"there is nothing to search for {start.algo.name}. Give a range, as in {fix}")
    seeds = tuple(dict.fromkeys(spec.seed for spec in resolved.jobs))
    links = _links(every_link, [axis[0].key for axis in searched])
    links = {key: value for key, value in every_link.items() if key.startswith(f"{VARS}.")} | links
    space = Space(start=start, others=others, seeds=seeds, dimensions=(), links=links)
    dimensions = tuple(_whole_if_need_be(Dimension.of(axis), space) for axis in searched)
    problems: list[Problem] = []
    for dimension in dimensions:
        with collecting(problems):
            problems += _unfit(dimension.key, [specs[0] for specs in space.extremes(dimension)], start)
    raise_if_any(problems)
    return space.replace(dimensions=dimensions)


def _links(every: Mapping[str, Any], searched: Sequence[str]) -> dict[str, Any]:
    """Returns the links that depend on a searched key. The others keep the values of the starting config."""
    names = [key.rpartition(".")[2] for key in searched]
    found = {key: text for key, text in every.items() if key not in searched and any(n in str(text) for n in names)}
    return found | _links(every, [*searched, *found]) if found else {}


def _whole_if_need_be(dimension: Dimension, space: Space) -> Dimension:
    """Makes an interval whole if its key takes only integers, since Hydra reads `interval(1,10)` as real numbers."""
    if (interval := dimension.interval) and interval.low % 1 == interval.high % 1 == 0:
        try:
            space.specs({dimension.key: interval.low + 0.5})
        except InputError:
            return dimension.replace(interval=interval._replace(is_whole=True))
    return dimension


def _unfit(key: str, specs: Sequence[JobSpec], start: JobSpec) -> Iterator[Problem]:
    if any(spec.task.key != start.task.key for spec in specs):
        name = key.removeprefix("env.kwargs.")
        fix = "Give it one value." if name == key else f"Fix it for evaluation, with eval.env_kwargs.{name}=VALUE."
        yield Problem(key, f"it changes what trials are scored on, so they could not be compared. {fix}")
    elif any(spec.train.total_timesteps != start.train.total_timesteps for spec in specs):
        yield Problem(key, "trials are compared on one budget. Give it one value.")
    elif len(specs) > 1 and len({spec.config_key for spec in specs}) == 1:
        yield Problem(key, "it has no effect on the weights, so there is nothing to search. Give it one value.")
