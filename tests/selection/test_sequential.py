"""`compare.max_seeds`: seeded simulations through the real rule, and a sweep that follows it."""

import numpy as np
import pytest
from scipy import optimize, stats

from pipeline.records import SweepRecord
from pipeline.selection.entries import Config
from pipeline.selection.ranking import Run, rank_configs
from pipeline.selection.statistics.sequential import looks, next_counts
from pipeline.selection.wording.verdict import verdict
from pipeline.spec import CompareSpec, EvalSpec
from tests.support.jobs import ENVS
from tests.support.sweeps import jobs_of, only_task, weights_of

SHAPES = {  # each has a mean of 0 and a standard deviation of 1
    "normal": lambda rng, n: rng.standard_normal(n),
    "skewed": lambda rng, n: 1 - rng.exponential(size=n),
    "two-humped": lambda rng, n: 0.98 * rng.choice([-1, 1], n) + 0.2 * rng.standard_normal(n),
}
MAX_SEEDS = 30


def compared(scores, compare=CompareSpec(max_seeds=MAX_SEEDS), random_mean=None):  # noqa: B008
    """The configs when no more seeds are wanted. `scores` has all that each could get."""
    configs = {key: Config(key, {"algo.name": key, "train.total_timesteps": 1}) for key in scores}
    counts = wanted = dict.fromkeys(scores, 5)
    while wanted:
        counts = counts | wanted
        runs = [Run("", configs[k], seed, own[seed]) for k, own in scores.items() for seed in range(counts[k])]
        ranked = rank_configs(runs, {key: key for key in scores}, EvalSpec(), compare, random_mean)
        wanted = next_counts(ranked, compare.max_seeds)
    return ranked


def simulate(shape, gap, trials):
    """Shares of wins for either and for the better, of intervals that cover a mean and the gap; and the mean seeds."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(trials):
        truth = {"a": gap, "b": 0.0}
        leader, other = compared({key: (mean + SHAPES[shape](rng, MAX_SEEDS)).tolist() for key, mean in truth.items()})
        covers = np.mean([c.interval[0] <= truth[c.key] <= c.interval[1] for c in (leader, other)])
        covers_gap = other.gap_interval[0] <= truth[leader.key] - truth[other.key] <= other.gap_interval[1]
        has_won = not other.tied_with_leader
        rows.append((has_won, has_won and leader.key == "a", covers, covers_gap, len(leader.seeds)))
    return np.mean(rows, axis=0)


def fixed_seeds(gap, power):
    """What one t-test at 5% needs for that power."""

    def shortfall(n):
        return stats.nct.sf(stats.t.ppf(0.975, 2 * n - 2), 2 * n - 2, gap * (n / 2) ** 0.5) - power

    return optimize.brentq(shortfall, 2, 500)


TRIALS = [300, pytest.param(4000, marks=pytest.mark.long)]


@pytest.mark.slow
@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("shape", SHAPES)
def test_looking_repeatedly_keeps_the_error_and_the_coverage(shape, trials):
    false_winners, _, covers, covers_gap, _ = simulate(shape, 0.0, trials)
    print(f"{shape}: false winners {false_winners:.1%}, coverage {covers:.1%} of means and {covers_gap:.1%} of the gap")
    slack = 0 if trials > 1000 else 2 * (0.05 * 0.95 / trials) ** 0.5
    assert false_winners <= 0.05 + slack and min(covers, covers_gap) >= 0.93 - slack


@pytest.mark.long
@pytest.mark.parametrize("shape", SHAPES)
def test_it_needs_fewer_seeds_than_a_fixed_design_of_equal_power(shape):
    shares = []
    for gap in (0.8, 1.0, 1.2, 1.4):
        _, power, covers, covers_gap, seeds = simulate(shape, gap, 3000)
        shares.append(seeds / fixed_seeds(gap, min(power, 0.999)))
        print(
            f"{shape}, gap {gap}: power {power:.1%}, {seeds:.1f} seeds, {shares[-1]:.0%}, {covers:.1%} {covers_gap:.1%}"
        )
        assert min(covers, covers_gap) >= 0.93
    assert np.mean(shares) <= 0.7


def test_only_undecided_configs_get_more_seeds():
    noise = np.random.default_rng(0).standard_normal(MAX_SEEDS)
    ranked = compared({"a": noise.tolist(), "b": (-noise).tolist(), "poor": (noise - 50).tolist()})
    assert [len(config.seeds) for config in ranked] == [30, 30, 6] and looks(11) == [5, 6, 8, 10, 11]


def test_a_difference_under_the_margin_ends_it():
    noise = np.random.default_rng(0).standard_normal(MAX_SEEDS)
    ranked = compared({"a": noise.tolist(), "b": (-noise).tolist()}, CompareSpec(max_seeds=MAX_SEEDS, margin=3))
    assert len(ranked[0].seeds) == 5 and verdict(ranked).startswith("No difference that matters")


def test_a_failure_that_no_seed_has_shown_yet_keeps_the_margin_open():
    scores = {"a": [500.0] * MAX_SEEDS, "b": [500.0] * 9 + [100.0] + [500.0] * 20}
    ranked = compared(scores, CompareSpec(max_seeds=MAX_SEEDS, margin=10), random_mean=20)
    assert len(ranked[0].seeds) == MAX_SEEDS and verdict(ranked).startswith("No clear winner")


def test_a_sweep_adds_seeds_and_a_resume_adds_the_same(runner):
    words = (f"env.id={ENVS}:Steady", "algo.gamma=0.9,0.8", "train.total_timesteps=32", "compare.max_seeds=6")
    folder = runner.sweep(*words, "seed=3")
    assert [config.seeds for config in only_task(folder).configs] == [(3, 4, 5, 6, 7, 8)] * 2
    whole, record = weights_of(folder), SweepRecord.read(folder)
    record.replace(jobs={name: own for name, own in record.jobs.items() if name[-1] != "8"}).write(folder)
    for job in jobs_of(folder):
        if job.spec.seed == 8:
            (job.folder / "result.json").unlink()
    runner("resume", folder)
    assert weights_of(folder) == whole and len(only_task(folder).configs[0].seeds) == 6
