"""What a sweep leaves on disk, as typed values. The job folder is the record; everything else reads it."""

from pipeline.records.document import Document
from pipeline.records.job import Job, JobResult, Progress, read_config
from pipeline.records.selection import (
    Aggregate,
    BaselineScore,
    Best,
    CandidateScore,
    ConfigScore,
    Failure,
    Finalist,
    Interval,
    OpponentScore,
    ScenarioScore,
    Selection,
    TaskSelection,
    Tournament,
)
from pipeline.records.sweep import SweepRecord

__all__ = [
    "Aggregate",
    "BaselineScore",
    "Best",
    "CandidateScore",
    "ConfigScore",
    "Document",
    "Failure",
    "Finalist",
    "Interval",
    "Job",
    "JobResult",
    "OpponentScore",
    "Progress",
    "ScenarioScore",
    "Selection",
    "SweepRecord",
    "TaskSelection",
    "Tournament",
    "read_config",
]
