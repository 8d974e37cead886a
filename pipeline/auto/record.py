"""`auto.json`: the budget of `algo=auto` and its trials. With the trials' folders, it is enough to continue from."""

from pathlib import Path

from pipeline.fields import Spec
from pipeline.records import Document, Job
from pipeline.spec import EnvProfile, JobSpec


class Trial(Spec):
    """One recipe on one seed. Its spec has the recipe's name as its label, and more steps than it will ever take."""

    spec: JobSpec
    description: str
    seconds: float = 0.0  # the sum of its turns
    validation_seconds: float | None = None  # of its latest checkpoint

    @property
    def recipe(self) -> str:
        return self.spec.label or ""

    def job(self, folder: Path) -> Job:
        return Job(folder / "trials" / f"{self.recipe}-seed{self.spec.seed}")


class AutoRecord(Document):
    """`seconds` and `steps` are the whole budget, with what `resume` has added. None means that there is no limit."""

    KIND = "auto"
    HAS_BACKUP = True

    seconds: float | None
    steps: int | None
    profile: EnvProfile
    trials: tuple[Trial, ...]
    finalists: int  # how many trials take part in the final selection
    seconds_used: float = 0.0
    other_steps: int = 0  # besides training and validation: the check's, and estimates for turns' starts and selection
    is_over: bool = False  # whether the budget is used up, and the finalists are the sweep's jobs

    def can_continue(self, folder: Path) -> bool:
        """Returns whether every trial that the end of the budget stopped still has its saved state."""
        ended = (job for trial in self.trials if (job := trial.job(folder)).is_over)
        return all(job.final_state_file.exists() for job in ended)

    def with_trials(self, *changed: Trial) -> "AutoRecord":
        by_key = {(trial.recipe, trial.spec.seed): trial for trial in (*self.trials, *changed)}
        return self.replace(trials=tuple(by_key.values()))
