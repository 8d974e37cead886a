"""What selection chooses among."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.agent.manifest import read_manifest
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import Candidate, Evaluate, Scores
from pipeline.records import Failure, Job
from pipeline.spec import JobSpec, Task, flattened
from pipeline.storage import store
from pipeline.usercode import is_edited, split

_VERSION_DIGITS = 6


@dataclass(frozen=True)
class Config:
    """Runs that share a `key` differ in their seed alone. `settings` are flat, and make a label if it has none.

    `code` has the version of each of the user's files that the settings name, apart from the env's own reference.
    `edited` has those of its files that have changed since. `given` has the keys that the user set, if that is known.
    """

    key: str
    settings: dict[str, Any]
    label: str | None = None
    code: Mapping[str, str] = field(default_factory=dict)
    edited: tuple[str, ...] = ()
    given: tuple[str, ...] | None = None

    @classmethod
    def of(cls, spec: JobSpec, labels: Mapping[str, str] | None = None) -> "Config":
        key, settings = spec.config_key, flattened({"preset": spec.preset, **spec.config()})
        named, names = json.dumps(settings | {"env.id": None}), {each: split(each)[0] for each in spec.sources}
        used = (each for each in spec.sources if json.dumps(each) in named)
        code = {names[each]: spec.sources[each].digest[:_VERSION_DIGITS] for each in used}
        edited = tuple(names[each] for each, file in spec.sources.items() if is_edited(file))
        return cls(key, settings, (labels or {}).get(key) or spec.label, code, edited, spec.given)

    def is_given(self, key: str) -> bool:
        """Whether the setting may be the user's own choice, as opposed to a default or a preset's value."""
        is_presets = key.startswith(("algo.", "env.", "selfplay.", "train.total_timesteps"))
        return self.given is None or not is_presets or ".".join(key.split(".")[:2]) in self.given


@dataclass(frozen=True)
class RunEntry:
    """One training run, entered for one task. A run that failed has no candidates."""

    name: str
    config: Config
    seed: int | None
    task: Task
    candidates: tuple[Candidate, ...] = ()
    played: Scores | None = None
    is_chosen: bool = False  # whether it has won under other conditions, so that no other run may win here

    @property
    def removed_steps(self) -> set[int]:
        """The steps of the checkpoints that its job scored, and that have been removed since."""
        scored = self.played.outcomes.get("validation", {}) if self.played else {}
        return {int(step) for step, results in scored.items() if results} - {each.step for each in self.candidates}


Evaluating = Callable[[Sequence[RunEntry]], AbstractContextManager[Evaluate]]  # starts the envs for those entries


def read_candidate(folder: Path, source: str) -> Candidate:
    manifest, _ = read_manifest(folder)
    return Candidate(folder, source, manifest.step, manifest.weights_sha256)


def job_entry(
    job: Job, task: Task, home: Path, labels: Mapping[str, str] | None = None
) -> tuple[RunEntry, list[Failure]]:
    """A job of the sweep in `home`. One that did not finish is left out, whatever it had saved by then."""
    candidates, failures = [], []
    result = job.result
    if result is None or result.status != "finished":
        error = (result and result.error) or "it was interrupted."
        failures.append(Failure(source=store.relative(job.folder, home), error=error))
    for folder in () if failures else job.checkpoints:
        source = store.relative(folder, home)
        try:
            candidates.append(read_candidate(folder, source))
        except PipelineError as error:
            failures.append(Failure(source=source, error=str(error)))
    played = Scores.find_intact(job.folder)
    return RunEntry(job.name, Config.of(job.spec, labels), job.spec.seed, task, tuple(candidates), played), failures
