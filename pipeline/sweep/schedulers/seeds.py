"""`compare.max_seeds`: adds seeds in rounds to the configs that are still undecided.

Each round follows from the results alone, and its jobs are in `sweep.json` before they start. So it resumes exactly.
"""

from collections.abc import Iterator
from pathlib import Path

from pipeline.console.terminal import Terminal
from pipeline.records import Job, SweepRecord
from pipeline.selection.entries import Evaluating
from pipeline.selection.select import standings
from pipeline.selection.statistics.sequential import next_counts
from pipeline.sweep import layout
from pipeline.sweep.planning.plan import Plan
from pipeline.sweep.schedulers.grid import GridScheduler, Round


class SeedScheduler(GridScheduler):
    def __init__(
        self, record: SweepRecord, folder: Path, terminal: Terminal, plan: Plan, evaluating: Evaluating
    ) -> None:
        super().__init__(record, folder, terminal, plan)
        self._evaluating = evaluating

    def rounds(self) -> Iterator[Round]:
        for latest in super().rounds():
            yield latest
        while added := self._add_seeds(latest):
            yield (latest := self.round_of(added))

    def _add_seeds(self, latest: Round) -> list[Job]:
        entries, compare, wanted = self.entries(latest)[0], self.record.compare, dict[str, int]()
        with self._evaluating(entries) as evaluate:
            for configs in filter(None, standings(entries, evaluate, compare)):
                for key, count in next_counts(configs, compare.max_seeds or 0).items():
                    wanted[key] = max(count, wanted.get(key, 0))
        added, names, labels = [], dict(self.record.jobs), []
        for key, count in wanted.items():
            own = [job for job in latest.labels if job.spec.config_key == key]
            last = max(own, key=lambda job: job.spec.seed)
            if self.hasher.changed(last.spec.data.training, last.spec.env):
                continue  # it cannot be trained again
            spec = layout.with_kept_start(self.planned.get(last.name, last.spec), last)
            for seed in range(spec.seed + 1, spec.seed + 1 + count - len(own)):
                added.append(job := Job(self.folder / "jobs" / spec.replace(seed=seed).name))
                layout.write_job(job, spec.replace(seed=seed), last.folder)
                names[job.name] = names[last.name]
            labels.append(f"{latest.labels[last]} to {count}")
        if added:
            self.record = self.record.replace(jobs=names)
            self.record.write(self.folder)
            self.terminal.say(f"No verdict yet. Adding seeds: {', '.join(labels)}.")
        return added
