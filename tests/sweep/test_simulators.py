"""True scores on envs that are exclusive, stateful or fragile."""

import threading
from pathlib import Path

import pytest

from pipeline.console.progress import ProgressDisplay
from pipeline.console.terminal import Terminal
from pipeline.training.job import run_job
from tests.support.config import write
from tests.support.jobs import finished_job, new_job, tiny_spec
from tests.support.simulators import SIMULATORS
from tests.support.sweeps import jobs_of, only_task, wait_until

MOST_BUILDS = 20
FULL = ("train.total_timesteps=320", "train.checkpoint_every=32", "eval.episodes=10", "eval.max_episodes=30")


def env(name):
    return f"env.id={SIMULATORS}:{name}"


def builds():
    return len(Path("tally").read_text().split())


def test_an_ordinary_env_is_built_few_times(runner):
    task = only_task(runner.sweep(env("Rig"), "env.kwargs.tally=tally", *FULL, "env.n_envs=8", "n_jobs=2"))
    assert builds() <= MOST_BUILDS and task.best.test_mean == 12 and "Warning" not in runner.last.out


def test_instances_that_share_an_engine_get_the_true_score_and_a_wrong_setting_is_caught(runner):
    folder = runner.sweep(env("OneEngine"), "env.n_envs=2")
    task, (job,) = only_task(folder), jobs_of(folder)
    assert (task.best.test_mean, task.random_mean, task.best.unreliable) == (12, 12, None)
    assert job.metrics()[0][-2]["rollout/ep_rew_mean"] == 12

    runner("evaluate", folder, "env.instances=many", "name=wrong")
    unreliable = only_task(runner.folder("wrong")).best.unreliable
    assert "scored 12, 12, 12 when replayed alone" in unreliable and "env.instances=per_process" in unreliable
    assert "That score is unreliable" in (runner.folder("wrong") / "report.html").read_text()


def test_an_engine_that_starts_once_in_a_process_is_trained_and_evaluated(runner):
    folder = runner.sweep(env("StartsOnce"), "algo.gamma=0.9,0.8", "eval.env_kwargs.tally=tally")
    assert [config.mean for config in only_task(folder).configs] == [12, 12]


def test_with_one_licence_everything_takes_turns_and_gives_it_back(runner):
    folder = runner.sweep(env("Licensed"), "env.kwargs.tally=tally", "seed=0,1", "n_jobs=2")
    assert "1 at a time" in runner.last.out and only_task(folder).configs[0].scores == (12, 12)
    for job in jobs_of(folder):
        assert [line["step"] for line in job.metrics()[0] if "validation/mean" in line] == [64, 128]
    assert builds() <= MOST_BUILDS and not Path("licence").exists()
    runner("evaluate", folder, "eval.seed=1", "n_jobs=2", "name=again")
    assert only_task(runner.folder("again")).best.test_mean == 12 and not Path("licence").exists()


def test_every_candidate_plays_the_weeks_in_turn_and_the_test_follows_validation(runner):
    words = ("eval.episodes=5", "eval.max_episodes=11", "eval.test_episodes=2")
    task = only_task(runner.sweep(env("Weeks"), "env.kwargs.tally=tally", *FULL, *words))
    assert {(c.episodes, c.validation_mean) for c in task.candidates} == {(5, 12), (11, 120 / 11)}
    assert task.best.test_mean == task.random_mean == 6 * (1 + 2) / 2 and not task.best.unreliable
    assert builds() <= MOST_BUILDS


@pytest.mark.parametrize("words", [("SharedWeeks",), ("StreamedWeeks",), ("Weeks", "env.kwargs.rewinds=true")])
def test_other_ways_to_keep_a_place_in_the_data(runner, words):
    task = only_task(runner.sweep(env(words[0]), *words[1:]))
    assert {candidate.validation_mean for candidate in task.candidates} == {6 * (0 + 1 + 2 + 3) / 4}
    assert task.best.test_mean == 6 * (4 + 0 + 1) / 3 and not task.best.unreliable


def test_the_test_follows_validation_where_only_steps_move_the_env_on(runner):
    assert only_task(runner.sweep(env("Tape"))).best.test_mean == sum(range(4 * 6 + 1, 7 * 6 + 1)) / 3


def test_an_env_may_change_directory_as_it_is_imported_and_built(runner, workdir):
    write(workdir / "sim/data/rate", "0.5")
    write(workdir / "sim/env.py", f"import os\nfrom {SIMULATORS} import Scratch\nos.chdir(os.path.dirname(__file__))")
    assert only_task(runner.sweep("env.id=sim/env.py:Scratch", "env.n_envs=2")).best.test_mean == 3


def test_env_set_holds_wherever_the_env_runs_and_its_secrets_are_not_stored(runner, workdir):
    write(workdir / "exp.yaml", "hydra: {job: {env_set: {TARIFF: 7, RIG_TOKEN: hunter2hunter2}}}")
    folder = runner.sweep(env("Tariff"), "experiment=exp.yaml")
    assert (only_task(folder).best.test_mean, only_task(folder).random_mean) == (42, 42)
    assert not any(b"hunter2" in file.read_bytes() for file in folder.parent.rglob("*") if file.is_file())
    for name, words, score in (("stored", (), 42), ("typed", ("+hydra.job.env_set.TARIFF=2",), 12)):
        runner("evaluate", folder, *words, f"name={name}")
        assert only_task(runner.folder(name)).best.test_mean == score


def test_noise_that_no_seed_fixes_is_named_as_the_reason(runner):
    assert "does not follow its seed" in only_task(runner.sweep(env("Noisy"))).best.unreliable


def test_a_policy_that_must_sample_is_worse_than_random_and_gets_a_hint(runner):
    folder = runner.sweep(env("Alternates"), "algo.n_steps=64", "eval.episodes=10", "train.checkpoint_every=128")
    assert "worse than random play, with 0 against" in runner.last.out
    assert "try eval.deterministic=false" in jobs_of(folder)[0].result.warnings[0]
    assert only_task(folder).candidates[0].episodes == 10


@pytest.mark.parametrize(("fault", "message"), [("raises", "raised ConnectionResetError"), ("hangs", "not returned")])
def test_a_failing_close_costs_no_trained_job(tmp_path, monkeypatch, fault, message):
    monkeypatch.setattr("pipeline.envs.closing.CLOSE_SECONDS", 0.1)
    result = finished_job(tmp_path, tiny_spec(env={"id": f"{SIMULATORS}:Breaks", "kwargs": {"fault": fault}})).result
    (warning,) = result.warnings
    assert result.test_mean == 12 and message in warning


def test_a_stall_is_shown_with_its_stack_and_ends_when_the_env_returns(workdir, monkeypatch, capfd):
    job = new_job(workdir, tiny_spec(env={"id": f"{SIMULATORS}:Breaks", "kwargs": {"fault": "stall"}}))
    for name, value in {"STALL_SECONDS": 0.2, "_LOOK_SECONDS": 0.05, "_watching": set()}.items():
        monkeypatch.setattr(f"pipeline.envs.stalls.{name}", value)

    def show_and_release():
        try:
            wait_until(lambda: job.stall)
            ProgressDisplay({job: "ppo"}, Terminal()).update()
        finally:
            Path("released").touch()

    threading.Thread(target=show_and_release).start()
    run_job(job)
    shown, logged = capfd.readouterr()
    assert "ppo has stalled: the env has not returned from step()" in shown
    assert "simulators.py" in logged.partition("Stalled:")[2] and "in pay" in logged
    assert job.has_finished and job.stall is None
