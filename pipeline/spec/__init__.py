"""The typed schema of the config, with its defaults, and the identities that follow from it.

Below `config/` and `sweep/`, code sees only these frozen values.
"""

from pipeline.spec.env import (
    DataRecord,
    EnvSpec,
    Instances,
    NormalizeSpec,
    Source,
    calls,
    env_family,
    in_order,
    short_id,
    strictest,
    wrappers_key,
)
from pipeline.spec.job import AgentId, AlgoSpec, ColumnsSpec, JobSpec, SelfPlaySpec, TrainSpec, flattened
from pipeline.spec.profile import EnvProfile
from pipeline.spec.sweep import AutoSpec, CompareSpec, PromotionRule, SearchSpec, SweepSpec, TrackingSpec
from pipeline.spec.task import ONLY_FOR_TEST, REWARDS_CANCEL, TEAM, Constraint, EvalSpec, Order, Scenarios, Task
