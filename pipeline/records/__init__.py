"""What a sweep leaves on disk, as typed values. The job folder is the record; everything else reads it."""

from pipeline.records.document import Document
from pipeline.records.job import EXCESS, Diagnosis, Job, JobResult, Progress, Turn, read_config
from pipeline.records.selection import (
    BEST_SO_FAR,
    REPLACED,
    REPORT,
    Aggregate,
    BaselineScore,
    Basis,
    Best,
    CandidateScore,
    ConfigScore,
    Effect,
    EpisodePlot,
    Failure,
    Finalist,
    Gap,
    Grid,
    GridCell,
    Interval,
    LimitScore,
    Match,
    OpponentScore,
    Panel,
    Promotion,
    Reason,
    ScenarioScore,
    Selection,
    TaskSelection,
    Tournament,
    baseline_of,
    outcome_of,
)
from pipeline.records.sweep import SweepRecord
