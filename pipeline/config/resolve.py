"""Resolves a command into the specs of its sweep and of each job, with every mistake found on the way."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.config import schema
from pipeline.config.command import CONF, Command
from pipeline.config.files.presets import Preset, Presets
from pipeline.config.files.scenarios import overruled, refreshed
from pipeline.config.hydra.compose import GROUPS, Choices, Composer
from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.config.hydra.overrides import (
    Axis,
    Interval,
    KeyOverride,
    grid,
    is_for_hydra,
    is_swept,
    latest,
    parse_axes,
)
from pipeline.config.layers import Values, apply, interpolated, merged
from pipeline.errors import InputError, Problem, collecting, raise_if_any
from pipeline.spec import AlgoSpec, AutoSpec, CompareSpec, DataRecord, JobSpec, SearchSpec, SweepSpec, flattened
from pipeline.spec.traits import Subclass, is_users_class

_LIBRARY = "_library_"  # the key in `conf/algo/*.yaml` that holds the defaults, which presets may override
# With one of these wrong, checks of the job's env and model would be about a job that nobody asked for.
_ESSENTIAL_KEYS = {"algo", "algo.name", "env", "env.id", "experiment"}
_MOST_FLAGS_NAMED = 5
_BASES = {*_ESSENTIAL_KEYS, "preset"}  # what the other values follow from
_NOT_SEARCHED = ("seed", "env", "env.id", "algo", "algo.name")  # each algorithm is tuned on all the envs and seeds
AUTO = "auto"  # as `algo.name`
_USE_BEST = "Remove it. You can set it afterwards, with experiment=PATH/TO/best.yaml."
_NOT_WITH_AUTO = {
    "train.total_timesteps": "Set its budget with auto.time or auto.steps.",
    **dict.fromkeys(("train.checkpoint_every", "train.stop_at", "train.patience", "train.init_from"), _USE_BEST),
    **dict.fromkeys(("label", "search", "compare", "eval.checkpoint"), _USE_BEST),
}
# Laid beneath the preset under self-play. Sampled moves, since two fixed players may only ever play one game.
_GAME_DEFAULTS = {
    "selfplay": {"enabled": True},
    "eval": {
        **{"episodes": 20, "max_episodes": 200, "test_episodes": 200},
        **{"deterministic": False, "opponents": {"random": "random"}},
    },
}


@dataclass
class Resolved:
    """A job with a wrong value is among `jobs` with that value dropped, so that later checks can go on."""

    sweep: SweepSpec = field(default_factory=SweepSpec)
    jobs: list[JobSpec] = field(default_factory=list)
    choices: Choices = field(default_factory=dict)  # the first job's, from which Hydra's own settings come
    launcher: LauncherConfig | None = None  # None only beside `problems`
    given: set[str] = field(default_factory=set)  # the keys that the user set, such as `eval.episodes`
    searched: dict[str, list[Axis]] = field(default_factory=dict)  # by algorithm; `jobs` are then the untuned ones
    links: dict[str, Values] = field(default_factory=dict)  # by algorithm: the keys set with `${...}`, and vars
    problems: list[Problem] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)  # the user's config files and presets that were read
    notes: list[str] = field(default_factory=list)
    asked: JobSpec | None = None  # the job with `algo=auto`, once `jobs` has a stand-in for it
    as_games: Callable[[Collection[str]], "Resolved"] | None = None  # again, once the check knows these ids for games


class Resolver:
    """`describe_class` says what a user's algorithm class takes, or returns None if it does not know."""

    def __init__(
        self,
        command: Command,
        describe_class: Callable[[str], Subclass | None] = lambda _: None,
        games: Collection[str] = (),
    ) -> None:
        self.composer = Composer(command)
        self._command, self._games, self._describe_class = command, games, cache(describe_class)
        self._shared: set[str] = set()  # the arguments that some of the command's algorithms take
        self._presets = Presets(self.composer.folders)

    def resolve(self) -> Resolved:
        axes = self._axes()
        self._shared = self._arguments_of_all(axes)
        first = self._grid([axis[:1] for axis in axes if not isinstance(axis[0].value, Interval)])
        if _is_auto(first) or first.sweep.auto.is_on or any(each.value == AUTO for each in _choices_of("algo", axes)):
            return _as_auto(first, axes)
        if first.sweep.search.trials and first.sweep.compare != CompareSpec():
            raise InputError.of("compare", "a search has a verdict of its own. Remove it, and see search.fresh_seeds.")
        if first.sweep.search.trials:
            return self._search(axes)
        raise_if_any([problem for problem in first.problems if problem.key.startswith("search")])
        if first.sweep.search != SearchSpec():
            raise InputError.of("search.trials", "the other search.* keys need it. Add search.trials=30.")
        return self._grid(axes) if any(map(is_swept, axes)) else first

    def _search(self, axes: Sequence[Axis]) -> Resolved:
        """Single values make the starting config. Whatever else is swept is searched, but for `_NOT_SEARCHED`."""
        typed = latest([axis for axis in axes if is_swept(axis) and axis[0].key not in _NOT_SEARCHED])
        fixed = [axis for axis in axes if not is_swept(axis) or axis[0].key in _NOT_SEARCHED]
        if groups := [axis[0].key for axis in typed if axis[0].key in _BASES or self._is_group(axis[0].key)]:
            raise InputError(*(Problem(k, "a search takes one value of it. Run a search for each.") for k in groups))
        if keys := [axis[0].key for axis in fixed if isinstance(axis[0].value, Interval)]:
            raise InputError.of(keys[0], "every trial is trained on each of its values. List them, as in seed=0,1,2.")
        resolved = self._grid(fixed)
        if any(job.label for job in resolved.jobs) or any(axis[0].key == "label" for axis in typed):
            raise InputError.of("label", "a search names its configs itself, by their trials. Set label=null.")
        taken = {key for (first, *_) in axes for key in flattened({first.key: first.value or None})}
        for name, algo in {job.algo.name: job.algo for job in resolved.jobs}.items():
            spaces, takes = resolved.sweep.search.spaces, self._algorithm(name)[1]
            space = spaces.get(name) or spaces.get(algo.implementation, {})
            words = [f"{key}={text}" for key, text in space.items() if key not in taken]
            others = {f"algo.{key}" for key in self._shared - takes.keys() - AlgoSpec.model_fields.keys()}
            own = [axis for axis in typed if axis[0].key not in others]
            resolved.searched[name] = [*own, *parse_axes(words, self.composer.loader, multirun=True)]
        return resolved

    def _grid(self, axes: Sequence[Axis]) -> Resolved:
        resolved = Resolved(as_games=lambda games: Resolver(self._command, self._describe_class, games).resolve())
        for settings in grid(axes):
            problems: list[Problem] = []
            with collecting(problems):
                self._add(resolved, settings, problems)
            resolved.problems += problems
        if resolved.jobs:
            self._apply_hydra_settings(resolved)
        resolved.problems = list(dict.fromkeys(resolved.problems))
        resolved.files = {
            f for f in (*self.composer.files_read, *self._presets.files_read) if not f.is_relative_to(CONF)
        }
        resolved.notes = list(dict.fromkeys(resolved.notes))
        return resolved

    def _apply_hydra_settings(self, resolved: Resolved) -> None:
        """Some of Hydra's settings have counterparts among our keys."""
        resolved.launcher = LauncherConfig.composed(self.composer, resolved.choices)
        resolved.problems += resolved.launcher.unsupported
        stored = resolved.launcher.stored_variables
        resolved.jobs = [job.replace(variables=stored) for job in resolved.jobs]
        for name in resolved.launcher.env_set.keys() - resolved.launcher.variables.keys():
            resolved.notes.append(f"hydra.job.env_set.{name} is worked out by each job, so only jobs have it.")
        asked = resolved.launcher.settings.get("n_jobs")
        if resolved.sweep.n_jobs is None and isinstance(asked, int) and asked > 0:
            resolved.sweep = resolved.sweep.replace(n_jobs=asked)

    def _axes(self) -> list[Axis]:
        composer, multirun = self.composer, self._command.multirun
        words = [word for word in self._command.overrides if not is_for_hydra(word)]
        axes = parse_axes(words, composer.loader, multirun=True)
        try:
            hydra = composer.values(self._split([axis[0] for axis in latest(axes)], [])[0])["hydra"]
        except InputError:
            hydra = {"mode": None, "sweeper": {}}  # found again with each job, beside the other mistakes
        if multirun := multirun or str(hydra["mode"]).endswith("MULTIRUN"):
            params = hydra["sweeper"].get("params") or {}
            typed = {axis[0].key for axis in axes}
            words = [f"{key}={value}" for key, value in params.items() if key.lstrip("+") not in typed] + words
        axes = parse_axes(words, composer.loader, multirun)
        swept = (axis[0].key for axis in axes if is_swept(axis))
        if shared := [key for key in swept if key.partition(".")[0] in SweepSpec.model_fields]:
            raise InputError(*(Problem(key, "belongs to the whole sweep, so it takes one value.") for key in shared))
        return axes

    def _is_group(self, key: str) -> bool:
        return key in GROUPS or (key not in schema.defaults() and bool(self.composer.options(key)))

    def _split(self, settings: Sequence[KeyOverride], problems: list[Problem]) -> tuple[Choices, list[KeyOverride]]:
        """Separates the choices among config groups from the settings of single values."""
        choices, rest = {}, []
        for setting in settings:
            if setting.key == "algo" and is_users_class(setting.value):
                rest.append(KeyOverride("algo.name", setting.value))
                continue
            if not self._is_group(setting.key) or isinstance(setting.value, dict):
                rest.append(setting)
                continue
            with collecting(problems):
                name = None if setting.delete else setting.value
                choices[setting.key] = self.composer.choose(setting.key, name)
        return choices, rest

    def _files(self, choices: Choices) -> Values:
        files = self.composer.values(choices)
        del files["hydra"]
        for group, key in (("algo", "name"), ("env", "id")):
            if not isinstance(files.get(group), dict):
                raise InputError.of(group, f"a config file sets it to {files.get(group)!r}. It must be a map.")
            if group in choices:  # typed on the command line, so it beats what an experiment file names
                files[group][key] = self.composer.values({group: choices[group]})[group].get(key)
        files["algo"].pop(_LIBRARY, None)
        return files

    def _given(self, choices: Choices, settings: Sequence[KeyOverride], files: Values) -> set[str]:
        shipped = flattened(self._files({}))
        keys = {key for key, value in flattened(files).items() if shipped.get(key, ...) != value}
        keys |= {key for setting in settings for key in flattened({setting.key: setting.value or None})}
        keys |= {"env.id"} if "env" in choices else set()
        return {".".join(key.split(".")[:2]) for key in keys}

    def _algorithm(self, name: Any) -> tuple[str, Values, Subclass | None]:
        """Returns the algorithm's name, its arguments with their defaults, and its description if it is a method."""
        if is_users_class(name):
            if (found := self._describe_class(name)) and found.is_method:
                return name, self._algorithm(found.parent)[1] | found.fields, found
            return name, found.defaults if found else {}, None
        library = self.composer.values({"algo": self.composer.choose("algo", name)})["algo"]
        return library["name"], library.get(_LIBRARY, {}), None

    def _arguments_of_all(self, axes: Sequence[Axis]) -> set[str]:
        """Returns the arguments of all the algorithms in the grid. Each applies only to those that take it."""
        choosing = [axis for axis in latest(axes) if axis[0].key in ("algo", "algo.name", "experiment")]
        found = set[str]()
        for settings in itertools.product(*choosing) if any(len(axis) > 1 for axis in choosing) else ():
            with collecting([]):  # each job reports its own mistakes
                choices, rest = self._split(settings, [])
                found |= self._algorithm(_lookup(_applied(self._files(choices), rest, []), "algo", "name"))[1].keys()
        return found

    def _is_game(self, typed: Values) -> bool:
        given = own if isinstance(own := typed.get("selfplay"), dict) else {}
        enabled = _lookup(typed, "selfplay", "enabled") if "enabled" in given else "auto"
        is_found = self._games and str(_lookup(typed, "env", "id")) in self._games
        return enabled is True or (enabled == "auto" and bool(is_found or given.keys() - {"enabled"}))

    def _add(self, resolved: Resolved, settings: Sequence[KeyOverride], problems: list[Problem]) -> None:
        choices, settings = self._split(settings, problems)
        files = self._files(choices)
        typed = _applied(files, [setting for setting in settings if not setting.delete], [])
        resolved.given |= (given := self._given(choices, settings, files))
        # The preset depends on a few keys, and any of the others may refer to what the preset brings.
        name, arguments, method = self._algorithm(_lookup(typed, "algo", "name"))
        preset, is_game = Preset(), self._is_game(typed)
        with collecting(problems):
            asked = str(_lookup(typed, "preset") or "none")
            if name == AUTO and asked not in ("auto", "none"):
                raise InputError.of("preset", "algo=auto has recipes in place of presets. Remove it.")
            is_ram = _find(typed, ["env", "kwargs", "obs_type"]) == "ram"
            preset = self._presets.find(
                asked, (method and method.parent) or name, str(_lookup(typed, "env", "id")), is_ram, is_game
            )

        beneath = _GAME_DEFAULTS if is_game else {}, preset.values, {"algo": method.overrides if method else {}}
        values = _applied(merged(*beneath, files), settings, problems)
        if is_game and values["selfplay"].get("enabled") == "auto":
            values["selfplay"]["enabled"] = True
        if _keys(problems) & {"algo", "experiment"}:
            values["algo"] = {}  # whose arguments these are is unknown
        others = self._shared - arguments.keys() - AlgoSpec.model_fields.keys() if arguments else set()
        for key in sorted(others & values["algo"].keys()):
            del values["algo"][key]
            resolved.notes.append(f"{name} takes no algo.{key}, so that applies only to the other algorithms.")
        if is_users_class(name) and not method:  # the check compares what it is given with its signature
            arguments = {key: value for key, value in values["algo"].items() if key not in AlgoSpec.model_fields}
        fixed = {"algo": {"name": name}, "preset": preset.name}
        links = {key: text for key, text in flattened(values).items() if "${" in repr(text) or _is_var(key)}
        problems += _unused_vars([setting.key for setting in settings], links)
        sweep, job = schema.specs(merged({"algo": arguments}, values, fixed), arguments, problems, method)
        with collecting(problems):  # a config that was written out, as by `--cfg`, has a file's rows beside its name
            current, changed = refreshed(job.eval)
            job = job.replace(eval=current)
            resolved.notes += [f"{file} is read as it is now, in place of the config's copy." for file in changed]
        problems[:] = [_traced(problem, preset, typed) for problem in problems]
        if not resolved.jobs:
            resolved.sweep, resolved.choices = sweep, choices
        resolved.links.setdefault(name, links)
        if not _keys(problems) & _ESSENTIAL_KEYS:
            resolved.jobs.append(job.replace(data=DataRecord(is_keyed=True), given=tuple(sorted(given))))
            resolved.notes += itertools.islice(_flags_as_text(job.plain(exclude={"label"})), _MOST_FLAGS_NAMED)
            resolved.notes += filter(None, [preset.note, *overruled(job.eval, job.eval.plain(exclude_defaults=True))])


def _is_auto(resolved: Resolved) -> bool:
    return any(job.algo.name == AUTO for job in resolved.jobs)


def _choices_of(key: str, axes: Sequence[Axis]) -> Iterator[KeyOverride]:
    return (each for axis in latest(axes) for each in axis if each.key in (key, f"{key}.name"))


def _as_auto(resolved: Resolved, axes: Sequence[Axis]) -> Resolved:
    """Refuses what cannot go with `algo=auto`, and gives it its default budget."""
    if swept := [axis[0].key for axis in latest(axes) if is_swept(axis)]:
        fix = "Run a command for each. To compare its result with other configs, use its best.yaml."
        raise InputError.of(swept[0], f"algo=auto uses all cores for one agent, so each key takes one value. {fix}")
    if resolved.jobs and not _is_auto(resolved):
        raise InputError.of("auto", "it is the budget of algo=auto. Add algo=auto, or use train.total_timesteps.")
    for key, fix in _NOT_WITH_AUTO.items():
        if found := sorted(each for each in resolved.given if key in (each, each.partition(".")[0])):
            resolved.problems.append(Problem(found[0], f"it does not go with algo=auto. {fix}"))
    if not resolved.sweep.auto.is_on:
        resolved.sweep = resolved.sweep.replace(auto=AutoSpec(time="5m"))
    return resolved


def sweep_settings(words: Sequence[str]) -> SweepSpec:
    """Resolves the sweep's own settings, for a command that trains nothing but must find a sweep's output."""
    resolved = Resolver(Command(tuple(words))).resolve()
    raise_if_any(resolved.problems)
    return resolved.sweep


def _applied(values: Values, settings: Sequence[KeyOverride], problems: list[Problem]) -> Values:
    values = merged(values)
    for setting in settings:
        with collecting(problems):
            apply(values, setting)
    return values


def _is_var(key: str) -> bool:
    return key.startswith(f"{schema.VARS}.")


def _unused_vars(typed: Sequence[str], links: Values) -> list[Problem]:
    """Reports unused vars on the command line. A file may well have some that only other experiments use."""
    used = " ".join(re.findall(r"\$\{[^}]*", repr(list(links.values()))))
    unused = (key for key in filter(_is_var, typed) if not re.search(rf"\b{re.escape(key.split('.')[1])}\b", used))
    return [Problem(key, f"nothing refers to it. Use it as ${{{key}}}, or remove it.") for key in unused]


def _flags_as_text(value: Any, key: str = "") -> Iterator[str]:
    """Yields a note for each `no` or `off`, which YAML 1.1 read as false. `NO` is more often Norway."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flags_as_text(item, f"{key}.{name}".lstrip("."))
    elif value in ("no", "No", "off", "Off", "OFF"):
        yield f"{key} is the text {value!r}, which Python takes for true. For a flag, write false."


def _keys(problems: Sequence[Problem]) -> set[str]:
    return {problem.key for problem in problems}


def _traced(problem: Problem, preset: Preset, typed: Values) -> Problem:
    """Names the preset in a problem with one of its values, which the user never typed."""
    path = problem.key.split(".")
    if _find(preset.values, path) is None or _is_set(typed, path):
        return problem
    return Problem(problem.key, f"{problem.message} It comes from the preset {preset.name}.")


def _is_set(values: Any, path: Sequence[str]) -> bool:
    """Tells whether the key is set. A blank value counts, at the key or above it."""
    return not (path and isinstance(values, dict)) or (path[0] in values and _is_set(values[path[0]], path[1:]))


def _find(values: Any, path: Sequence[str]) -> Any:
    for part in path:
        values = values.get(part) if isinstance(values, dict) else None
    return values


def _lookup(typed: Values, *path: str) -> Any:
    values = merged(schema.defaults(), typed)
    if "${" in str(_find(values, path)):
        problems: list[Problem] = []
        values = interpolated(values, problems)
        if own := [problem for problem in problems if problem.key == ".".join(path)]:
            raise InputError(*own)
    return _find(values, path)
