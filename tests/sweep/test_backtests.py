"""Held-out scenarios, the user's own metric, baselines, and data that changes."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pipeline
from pipeline.data import DataHasher
from pipeline.evaluation.score_cache import Scores
from pipeline.records import Job, JobResult, SweepRecord
from pipeline.seeds import env_seed
from pipeline.spec import SweepSpec, TrackingSpec
from pipeline.sweep.planning.identities import with_released_identities
from tests.support import backtests
from tests.support.backtests import BACKTESTS, Stock
from tests.support.config import write
from tests.support.jobs import settled, tiny_spec
from tests.support.processes import ROOT
from tests.support.sweeps import jobs_of, only_task

STOCK = f"env.id={BACKTESTS}:Stock"


@pytest.fixture(autouse=True)
def _demands(workdir):
    write(workdir / "demand.txt", "0 1 2 3")
    write(workdir / "later.txt", "0.2 2.9 1.4 2.2 0.7")


@pytest.mark.long
def test_the_how_to_runs_as_printed_and_beats_the_rule(runner, workdir):
    page = (ROOT / "docs/backtest.md").read_text()
    for name in ("battery.py", "rules.py"):
        shutil.copy(ROOT / "docs/examples" / name, workdir)
    write(workdir / "battery.yaml", re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    generate, train = (
        shlex.split(line, comments=True) for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    )
    subprocess.run([sys.executable, *generate[1:]], check=True)
    out = runner(*train[3:]).out
    assert re.search(r"The best agent beats rule by [\d.]+ \(95% interval [\d.]+ to [\d.]+\)", out)
    assert "Warning" not in out and len(only_task(runner.folder("battery")).scenarios) == 92


def test_means_and_paired_intervals_agree_with_a_plain_loop_and_scipy(runner, workdir):
    write(workdir / "test.csv", "\ufeffTest rows;\r\nrow;note\r\n\r\n" + "".join(f"{row};<b>\r\n" for row in range(5)))
    words = ("env.kwargs.noise=0.3", "env.info_keys=markup", "eval.scenarios=[{row:0},{row:3}]", "eval.repeats=2")
    test = ("eval.test_scenarios=test.csv", "eval.test_env_kwargs={path:later.txt,markup:2}")
    measure = ("eval.metric=cost", "eval.reduce=sum", "eval.direction=min", f"eval.baselines.exact={BACKTESTS}:exact")
    folder = runner.sweep(STOCK, *words, *test, *measure, f"eval.baselines.ramp={BACKTESTS}:Ramp", "seed=0,1")
    task, agent = only_task(folder), pipeline.load_agent(folder)

    def costs(choose):
        env, totals = Stock("later.txt", 0.3, 2), np.zeros(10)
        for episode in range(10):
            observation, _ = env.reset(seed=env_seed("test", 0, episode), options={"row": episode % 5})
            for day in range(4):
                observation, *_, info = env.step(choose(observation, day))
                totals[episode] += info["cost"]
        return totals.reshape(2, 5).mean(axis=0)

    own = costs(lambda observation, _: agent.act(observation))
    assert task.best.test_mean == pytest.approx(own.mean()) and task.best.test_worst >= own.max()
    assert task.best.test_interval == pytest.approx(tuple(stats.ttest_1samp(own, 0).confidence_interval()))
    assert task.best.test_info == pytest.approx({"markup": 2, "return": -own.mean()})
    rules = costs(lambda observation, _: backtests.exact(observation)), costs(lambda _, day: day)
    for found, theirs in zip(task.baselines, rules, strict=True):
        low, high = stats.ttest_rel(own, theirs).confidence_interval()
        assert (found.test_mean, found.difference) == pytest.approx((theirs.mean(), (own - theirs).mean()))
        assert found.interval == pytest.approx((low, high))
        assert found.outcome == ("worse" if low > 0 else "better" if high < 0 else "tied")
    assert [each.score for each in task.scenarios] == pytest.approx(own)
    assert {c.episodes for c in task.candidates} == {4}
    assert task.best.validation_mean == min(c.validation_mean for c in task.candidates)
    report = (folder / "report.html").read_text()
    assert f"row={np.argmax(own - rules[0])}, note=&lt;b&gt;" in report.partition("loses most to exact")[2]

    runner("evaluate", folder, f"eval.baselines.itself={folder}", "name=again")
    *_, itself = only_task(runner.folder("again")).baselines
    assert (itself.difference, itself.outcome) == (0, "tied")


def test_repeated_episodes_are_warned_of_and_count_once(runner):
    task = only_task(runner.sweep(STOCK, "eval.test_episodes=40", "eval.max_episodes=30"))
    assert "40 of the 40 test episodes repeat validation" in runner.last.out and "only 4 differ" in runner.last.out
    (played,) = Scores.read(jobs_of(runner.folder("sweep"))[0].folder).outcomes["test"].values()
    scores = [each.score for each in played]
    naive = stats.ttest_1samp(scores, 0).confidence_interval()
    assert np.ptp(task.best.test_interval) > 3 * (naive.high - naive.low) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eval.metric=costs"], "no step of an episode had 'costs' in its info. Did you mean cost?"),
        (
            [f"eval.baselines.b={BACKTESTS}:broken"],
            "eval.baselines.b: the rule tests.support.backtests:broken raised Key",
        ),
        (["eval.test_scenarios=[{row:1},{Row:2}]"], "eval.test_scenarios: reset() with scenario 2, {'Row': 2}, raised"),
        (["eval.baselines.b=outputs/none", "eval.repeats=2", "env.data=*.csv"], "A rule is written file.py:name"),
    ],
    ids=["metric", "rule", "scenario", "several"],
)
def test_the_check_finds_mistakes_in_the_evaluation(runner, words, message):
    errors = runner("check", STOCK, *words, expect=2).err
    assert message in errors and all(word.partition("=")[0] in errors for word in words)


def test_scenarios_that_the_env_ignores_are_warned_of(runner):
    assert "as if it ignored them" in runner("check", "eval.scenarios=[{a:1},{a:2}]").out


def test_changed_data_is_never_pooled_with_what_it_was(runner, workdir):
    words = (STOCK, "env.kwargs.log=builds.log", "eval.test_env_kwargs.path=later.txt")
    first = only_task(folder := runner.sweep(*words))
    (job,) = jobs_of(folder)
    assert (list(job.spec.data.training), job.spec.env.outputs) == (["demand.txt"], ("builds.log",))

    write(workdir / "later.txt", "9")
    assert "later.txt has changed" in runner("resume", folder).out
    second = only_task(folder)
    assert second.best.test_mean <= -24 < first.best.test_mean and second.model != first.model

    write(workdir / "demand.txt", "3 3 3 2")
    result = job.result
    JobResult.file(job.folder).unlink()
    assert "demand.txt has changed or gone" in runner("resume", folder, expect=2).err
    result.write(job.folder)
    third = only_task(runner.sweep(*words, "seed=0,1"))
    assert "ranked as configs of their own" in runner.last.out
    assert sorted(config.seeds for config in third.configs) == [(0,), (0, 1)]


def test_a_sweep_that_recorded_no_data_keeps_its_identity():
    released = settled(tiny_spec(env={"id": f"{BACKTESTS}:Stock"}))
    Job(Path("outputs/old/jobs", released.name)).write_config(released)
    fields = {"id": "", "command": (), "started": "", "tracking": TrackingSpec(), "n_jobs": None}
    SweepRecord(jobs={released.name: (released.eval,)}, **fields).write(Path("outputs/old"))
    today = DataHasher().record(released.replace(data=released.data.replace(is_keyed=True), seed=1), float("inf"))
    (joined,), (warning,) = with_released_identities([today], SweepSpec(name="old"))
    assert today.config_key != joined.config_key == released.config_key and "did not record demand.txt" in warning
    assert joined.task.model_name == released.task.model_name != today.task.model_name
