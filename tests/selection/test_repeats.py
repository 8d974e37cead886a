"""Which episodes count as one, from real episodes."""

from contextlib import closing
from functools import partial

import pytest

from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.score_cache import Candidate, RandomRequest, Request, RuleRequest
from pipeline.selection.baselines import compared
from pipeline.selection.statistics.repeats import clusters
from tests.support.backtests import BACKTESTS
from tests.support.config import write
from tests.support.jobs import stored_agent, tiny_spec
from tests.support.simulators import SIMULATORS


def played(folder, spec, *others):
    """Thirty test episodes of an untrained agent, and of each of the other players."""
    task, candidate = stored_agent(folder / "agent", spec).spec.task, Candidate(folder / "agent", "", 0, "")
    with closing(Evaluator()) as evaluator:
        return [evaluator(request(candidate, task, "test", range(30))) for request in (Request, *others)]


def test_episodes_that_coincide_by_chance_are_independent(workdir):
    (own,) = played(workdir, spec := tiny_spec(env={"id": f"{BACKTESTS}:Coin"}))
    assert len({each.score for each in own}) == 2 and len(set(clusters(spec.eval, own))) == 30


def test_a_repeated_day_counts_once_against_a_random_baseline_too(workdir):
    own, other = played(workdir, spec := tiny_spec(env={"id": f"{SIMULATORS}:Gauge"}), RandomRequest)
    assert len(set(clusters(spec.eval, own, other))) == 2


def test_the_metric_counts_every_step_of_the_env_beneath_a_wrapper_that_skips_some(workdir):
    write(workdir / "demand.txt", "2")
    env = {"id": f"{BACKTESTS}:Stock", "wrappers": {"MaxAndSkipObservation": {"skip": 2}}}
    spec = tiny_spec(env=env, eval={"metric": "day", "reduce": "sum"})
    own, rule = played(workdir, spec, partial(RuleRequest, rule=f"{BACKTESTS}:exact"))
    assert {each.score for each in own + rule} == {1 + 2 + 3 + 4}


@pytest.mark.parametrize(("direction", "outcome"), [("max", "worse"), ("min", "better")])
def test_a_single_episode_gives_an_outcome_but_no_interval(workdir, direction, outcome):
    write(workdir / "demand.txt", "2.6")
    spec = tiny_spec(env={"id": f"{BACKTESTS}:Stock"}, eval={"direction": direction})
    _, exact, ramp = played(
        workdir, spec, *(partial(RuleRequest, rule=f"{BACKTESTS}:{name}") for name in ("exact", "Ramp"))
    )
    found = compared("exact", ramp, exact, spec.eval)
    assert (found.outcome, found.interval, found.difference) == (outcome, None, pytest.approx(1.6 - 5.2))
