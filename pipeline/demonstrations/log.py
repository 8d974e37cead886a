"""Reads a log or a Minari dataset, and refuses what does not fit the env. An error names the row."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.envs import signals
from pipeline.envs.spaces import Spaces, layout
from pipeline.errors import InputError, describe, first_line, suggest
from pipeline.spec import JobSpec
from pipeline.storage import spreadsheet, store
from pipeline.usercode.extras import require

MAX_ROWS, MAX_BYTES = 5_000_000, 2**30
_CLOCKS = ("step", "t", "time", "timestamp", "datetime")
_DAY = 86_400
_OTHER_NAMES = {"reward": ["rewards"], "terminated": ["done", "dones", "terminal", "terminals", "terminations"]}
_OTHER_NAMES |= {"truncated": ["timeout", "timeouts", "truncations"]}
_ROUNDING = 1e-4  # an action may be past its bounds by this share of its range


class Log(NamedTuple):
    """A row for each observation, in the env's own units. An episode's last row may have NaN for its action."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    terminated: np.ndarray  # whether the row's step ended the episode for good
    episodes: np.ndarray  # the number of each row's episode, from 0


def read_log(path: Path, spec: JobSpec, spaces: Spaces) -> Log:
    try:
        return _minari(path, spaces) if path.is_dir() else _Table(path, spec, spaces).log()
    except InputError as error:
        raise InputError.of(
            "train.demonstrations", str(error) if str(path) in str(error) else f"{path}, {error}"
        ) from None


class _Table:
    def __init__(self, path: Path, spec: JobSpec, spaces: Spaces) -> None:
        self._columns, self._spaces, own = spec.train.columns, spaces, spec.train.columns
        self._observation = signals.names_of(spaces[0], own.observation or spec.env.observation_names, "observation")
        self._action = signals.names_of(spaces[1], own.action or spec.env.action_names, "action")
        wanted = [*self._observation, *self._action, own.episode or "", own.reward, own.terminated, own.truncated]
        folded, suffix = {name.casefold() for name in wanted}, path.suffix.lower()
        if suffix in (".parquet", ".pq"):
            self._frame, self._unit = _parquet(path), "row"
        elif suffix in (".csv", ".tsv", ".txt"):
            _require_few(len(re.findall("\r\n?|\n", text := store.read_text(path, MAX_BYTES, "a log"))) - 1)
            self._frame, self._unit = spreadsheet.read_frame(text, lambda name: name.casefold() in folded), "line"
        else:
            raise InputError("which is no CSV or Parquet file. Save it as one.")
        self._names = {name.casefold(): name for name in self._frame} | {name: name for name in self._frame}

    def _find(self, name: str) -> Any:
        found = self._names.get(name) or self._names.get(name.casefold())
        return None if found is None else self._frame[found]

    def _column(self, key: str, name: str) -> Any:
        if (column := self._find(name)) is None:
            fix = f"{suggest(name, self._frame)} train.columns.{key} gives the name."
            raise InputError(f"which has no column {name}. {fix}")
        return column

    def _refuse(self, is_wrong: np.ndarray, message: str, names: Sequence[str] = ("",), values: Any = None) -> None:
        """Raises for the first wrong cell of a column or a table. The message may have {name} and {value}."""
        for row, column in np.argwhere(is_wrong.reshape(len(is_wrong), -1))[:1]:
            value = None if values is None else np.reshape(values, (len(is_wrong), -1))[row, column]
            text = message.replace("{value}", str(value)).replace("{name}", names[column])
            raise InputError(f"{self._unit} {self._frame.index[row]}: {text}")

    def _numbers(self, key: str, names: Sequence[str]) -> np.ndarray:
        import pandas as pd

        cells = pd.concat([self._column(key, name) for name in names], axis=1, ignore_index=True)
        table = cells.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        self._refuse(
            cells.notna().to_numpy() & ~np.isfinite(table), "{name} is {value}, which is no number.", names, cells
        )
        return table

    def _signal(self, key: str, names: Sequence[str], space: Any) -> np.ndarray:
        width = signals.width(space)
        is_wider = names[-1] == f"{key}_{width - 1}" and self._find(f"{key}_{width}") is not None
        if len(names) != width or is_wider:
            count = f"more than {width}" if is_wider else len(names)
            raise InputError(
                f"which has {count} columns for the {key}, where the env has {width}. See train.columns.{key}."
            )
        table, (low, high, is_whole) = self._numbers(key, names), signals.bounds_of(space)
        self._refuse(is_whole & (table % 1 > 0), "{name} is {value}, but it must be a whole number.", names, table)
        slack = np.where(is_whole, 0, _ROUNDING * (high - low))
        for at in np.flatnonzero(is_whole | (key == "action")):
            fix = "A log has the env's own units."
            fault = f"{{name}} is {{value}}, outside the env's bounds of {low[at]:g} to {high[at]:g}. {fix}"
            self._refuse(
                (table[:, at] < low[at] - slack[at]) | (table[:, at] > high[at] + slack[at]),
                fault,
                [names[int(at)]],
                table[:, at],
            )
        return table.clip(low, high) if key == "action" else table

    def _optional(self, key: str) -> np.ndarray | None:
        """Returns a column that a log may lack, unless the user has named it."""
        name, used = getattr(self._columns, key), {str(each).casefold() for each in self._columns.plain().values()}
        for other in _OTHER_NAMES[key] if self._find(name) is None else ():
            if other not in used and self._find(other) is not None:
                flags = "" if key == "reward" else " Use terminated for a real end, and truncated for a time limit."
                raise InputError(
                    f"which has {other} but no {key}. Set train.columns.{key}={other}, or rename it.{flags}"
                )
        return self._numbers(key, [name])[:, 0] if name != key or self._find(name) is not None else None

    def _flags(self, key: str) -> np.ndarray:
        flags = np.nan_to_num(np.zeros(len(self._frame)) if (found := self._optional(key)) is None else found)
        self._refuse((flags != 0) & (flags != 1), "{name} is {value}. It must be true, false, 1 or 0.", [key], flags)
        return flags == 1

    def log(self) -> Log:
        if self._frame.empty:
            raise InputError("which has no rows.")
        observations = self._signal("observation", self._observation, self._spaces[0])
        actions, rewards = self._signal("action", self._action, self._spaces[1]), self._optional("reward")
        has_action, gap = ~np.isnan(actions).all(axis=1), "{name} is empty. Fill the gap, or end the episode before it."
        self._refuse(np.isnan(observations), gap, self._observation)
        terminated, truncated = self._flags("terminated"), self._flags("truncated")
        starts = self._starts(has_action, (terminated | truncated) & has_action)
        is_last = np.append(starts[1:], True) & ~starts
        self._refuse(np.isnan(actions) & (has_action | ~is_last)[:, None], gap, self._action)
        if rewards is not None:
            self._refuse(np.isnan(rewards) & has_action, gap, [self._columns.reward])
        terminated[:-1] |= terminated[1:] & ~has_action[1:]  # the flag may stand beside the last observation
        self._require_regular_clock(starts)
        return Log(observations, actions, rewards, terminated & has_action, starts.cumsum() - 1)

    def _starts(self, has_action: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns whether each row is an episode's first. A flag ends an episode, as a new id does."""
        name, starts = self._columns.episode, np.arange(len(ends)) == 0
        starts[1:] |= ends[:-1] & has_action[1:]
        starts[2:] |= ends[:-2] & ~has_action[1:-1]
        if name is None or (name == "episode" and ends.any() and self._find(name) is None):
            return starts
        if self._find(name) is None:
            fix = "Name it with train.columns.episode, or set that to null if the log is one unbroken episode."
            raise InputError(f"which has no column {name}. {fix}")
        ids = self._find(name).factorize()[0]
        self._refuse(ids < 0, f"{name} is empty. Give every row its episode.")
        self._refuse(
            np.diff(ids, prepend=0) < 0, "this episode had ended further up. Sort the rows by episode and time."
        )
        return starts | (np.diff(ids, prepend=0) > 0)

    def _require_regular_clock(self, starts: np.ndarray) -> None:
        """If the log has a column of steps or times, finds the rows that are out of order or follow missing ones."""
        signals_ = {name.casefold() for name in (*self._observation, *self._action)}
        for name in (each for each in _CLOCKS if each not in signals_ and self._find(each) is not None):
            faults = []
            for steps in (np.where(starts, np.nan, each) for each in _clock_steps(self._find(name))):
                usual = np.nanmedian(np.abs(steps)) if np.isfinite(steps).any() else 0
                faults.append(((steps <= 0) & (usual > 0), steps > 1.6 * (usual or np.inf)))
                if not np.any(faults[-1]):
                    break
            for falls, jumps in sorted(faults, key=np.count_nonzero)[:1]:
                fix = f"Sort the rows from the oldest, with one for each step. If {name} is no clock, rename it."
                self._refuse(falls, f"{name} does not rise here. {fix}")
                self._refuse(jumps, f"{name} jumps, so rows are missing. Start a new episode here.")


def _clock_steps(clock: Any) -> Iterator[np.ndarray]:
    """Yields how far each row is from the one before, for each way in which the column can be read."""
    import pandas as pd

    first = str(clock.dropna().iloc[0]) if clock.notna().any() else "0"
    if clock.dtype.kind in "mM":
        yield clock.diff().dt.total_seconds().to_numpy()
    elif re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE].*)?", first):
        numbers = clock if clock.dtype.kind in "iuf" else clock.astype(str).str.replace(",", ".")
        yield pd.to_numeric(numbers, errors="coerce").astype(float).diff().to_numpy()
    elif time := re.fullmatch(r"\d\d?:\d\d(:\d\d.*)?", first):  # a time of day, which starts again at midnight
        times = pd.to_timedelta(clock.astype(str) + ("" if time[1] else ":00"), errors="coerce")
        yield (times.diff().dt.total_seconds().to_numpy() + _DAY / 2) % _DAY - _DAY / 2
    else:
        for is_day_first in [False] if re.match(r"\d{4}-", first) else [True, False]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that the first row does not allow this order
                spelling = pd.tseries.api.guess_datetime_format(first, dayfirst=is_day_first)
            times = pd.to_datetime(clock, format=spelling or "ISO8601", errors="coerce", utc=True)
            if times.notna().mean() > 0.99:
                yield times.diff().dt.total_seconds().to_numpy()


def _require_few(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"which has {rows:,} rows, and the limit is {MAX_ROWS:,}. Keep a part of its episodes.")


def _parquet(path: Path) -> Any:
    """A column of arrays, such as `observation`, becomes `observation_0` and so on."""
    import pandas as pd
    import pyarrow
    import pyarrow.parquet

    try:
        _require_few(pyarrow.parquet.read_metadata(path).num_rows)
        frame = pd.read_parquet(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"which cannot be read as Parquet: {first_line(error)}") from None
    if frame.index.dtype.kind in "mM" and frame.index.name is None and "time" not in frame:
        frame = frame.rename_axis("time")
    frame = frame.reset_index(drop=frame.index.names == [None]).rename(columns=str)
    for name in [name for name in frame if len(frame) and isinstance(frame[name].iloc[0], np.ndarray)]:
        rows = (() if each is None else each for each in frame.pop(name))
        frame = frame.join(pd.DataFrame(list(map(list, rows))).add_prefix(f"{name}_"))
    return frame.set_axis(frame.index + 1)


def _minari(folder: Path, spaces: Spaces) -> Log:
    require("minari", "a Minari dataset")
    import minari

    try:
        dataset = minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
    except Exception as error:
        raise InputError(f"which cannot be read as a Minari dataset: {describe(error)}") from None
    for theirs, ours in zip((dataset.observation_space, dataset.action_space), spaces, strict=True):
        if layout(theirs) != layout(ours):
            raise InputError(f"which has the space {theirs}, where the env has {ours}.")
    _require_few(dataset.total_steps)
    columns, (low, high, _) = [], signals.bounds_of(spaces[1])
    for number, each in enumerate(dataset.iterate_episodes()):
        observations, actions = (
            signals.table_of(spaces[0], each.observations),
            signals.table_of(spaces[1], each.actions),
        )
        is_outside = np.abs(actions - actions.clip(low, high)) > _ROUNDING * (high - low)
        is_finite = np.isfinite(np.column_stack([observations[:-1], observations[1:], actions, each.rewards]))
        for step in np.flatnonzero(is_outside.any(axis=1) | ~is_finite.all(axis=1))[:1]:
            raise InputError(
                f"episode {number}, step {step}: a value is NaN or inf, or the action is outside its bounds."
            )
        padded = np.vstack([actions.clip(low, high), np.full(len(low), np.nan)]), np.append(each.rewards, np.nan)
        columns.append((observations, *padded, np.append(each.terminations, False), np.full(len(observations), number)))
    if not columns:
        raise InputError("which has no episodes.")
    return Log(*map(np.concatenate, zip(*columns, strict=True)))
