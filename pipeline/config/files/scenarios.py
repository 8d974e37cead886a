"""Reads the files of `eval.scenarios` and `eval.test_scenarios`, and checks the evaluation settings together."""

import json
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from pipeline.config.files.yaml_files import read_text, read_yaml
from pipeline.errors import InputError, Problem, collecting, under_key
from pipeline.fields import validated
from pipeline.seeds import MAX_EPISODES
from pipeline.spec import EvalSpec, Scenarios
from pipeline.spec.task import MAX_SCENARIOS
from pipeline.storage.spreadsheet import read_table

_KEYS = ("scenarios", "test_scenarios")


def with_scenarios(settings: EvalSpec, problems: list[Problem]) -> EvalSpec:
    """Files that have only been named are read."""
    for key in _KEYS:
        if (named := getattr(settings, key)) and not named.options:
            settings = settings.replace(**{key: None})
            with collecting(problems), under_key(f"eval.{key}"):
                settings = settings.replace(**{key: read_scenarios(named.file or "")})
    return settings


def refreshed(settings: EvalSpec) -> tuple[EvalSpec, list[str]]:
    """Returns the settings with their files read again, and the changed files. A missing file keeps its copy."""
    changed = []
    for key in _KEYS:
        if (stored := getattr(settings, key)) and stored.file and Path(stored.file).expanduser().is_file():
            with under_key(f"eval.{key}"):
                current = read_scenarios(stored.file)
            changed += [stored.file] * (current != stored)
            settings = settings.replace(**{key: current})
    return settings, changed


def unfit(settings: EvalSpec) -> Iterator[Problem]:
    """Reports settings that are each valid, but not together."""
    most = max(len(settings.scenarios_of("validation")), len(settings.scenarios_of("test")))
    if settings.repeats > 1 and not most:
        yield Problem("eval.repeats", "it applies to scenarios. Set eval.scenarios, or eval.episodes instead.")
    if most * settings.repeats > MAX_EPISODES:
        yield Problem("eval.repeats", f"{most:,} scenarios would then pass the limit of {MAX_EPISODES:,} episodes.")
    if settings.constraints and settings.opponents:
        yield Problem("eval.constraints", "a game's winner is chosen by a tournament, which has no limits. Remove it.")
    if settings.reduce != "last" and not settings.info_metric:
        yield Problem("eval.reduce", f"it applies to a key of info, and eval.metric is {settings.metric}. Remove it.")


def overruled(settings: EvalSpec, typed: Collection[str]) -> Iterator[str]:
    """Yields warnings about counts of episodes that scenarios replace."""
    splits = {"episodes": "validation", "max_episodes": "validation", "test_episodes": "test"}
    for key, split in splits.items():
        if key in typed and settings.scenarios_of(split):  # type: ignore[arg-type]
            yield f"eval.{key} gives way to the scenarios, each of which is played eval.repeats times."


def read_scenarios(name: str) -> Scenarios:
    if not (file := Path(name).expanduser()).is_file():
        raise InputError(f"there is no file {name} (looking from {Path.cwd()}).")
    if (suffix := file.suffix.lower()) not in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".yaml", ".yml"):
        raise InputError(f"{name} must be a CSV, JSON Lines or YAML file. Save it as one.")
    return _parsed(name, suffix, read_text(file))


@lru_cache(maxsize=4)  # every job of a grid names the same files
def _parsed(name: str, suffix: str, text: str) -> Scenarios:
    rows: Any
    if suffix in (".yaml", ".yml"):
        rows = read_yaml(Path(name).expanduser(), is_list=True)
    else:
        try:
            rows = _json(text, is_lines=suffix != ".json") if "json" in suffix else read_table(text)
        except InputError as error:
            raise InputError(f"{name}, {error}") from None
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        fix = "Each is a map, or a row beneath a header, with options for reset()."
        raise InputError(f"{name} holds no scenarios. {fix}")
    if len(rows) > MAX_SCENARIOS:
        raise InputError(f"{name} has {len(rows):,} scenarios, and the limit is {MAX_SCENARIOS:,}.")
    return validated(Scenarios, file=name, options=rows)


def _json(text: str, is_lines: bool) -> Any:
    values = []
    for before, part in enumerate(text.split("\n") if is_lines else [text]):
        try:
            values += [json.loads(part)] if part.strip() else []
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {before + getattr(error, 'lineno', 1)}: {getattr(error, 'msg', error)}.") from None
    return values if is_lines or not values else values[0]
