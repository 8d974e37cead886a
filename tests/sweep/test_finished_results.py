"""A finished result changes only with its candidates, its episodes or its data, and the command says when it does."""

import errno
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.records import Selection
from pipeline.selection.wording.verdict import best_agent
from pipeline.storage import locks
from pipeline.sweep import driver, layout
from tests.support.boards import BOARDS
from tests.support.close_calls import CLOSE_CALLS, DOWN, TAUGHT, UP
from tests.support.config import write
from tests.support.kills import run_until_killed
from tests.support.sweeps import jobs_of, mlflow_client, only_task

JAGGED = (f"env.id={CLOSE_CALLS}:Jagged", "algo=a2c", "train.checkpoint_every=32", "eval.max_episodes=18")
PRICED = (f"env.id={CLOSE_CALLS}:Priced", *TAUGHT)
LONGER = ("extend", "outputs/sweep", "train.total_timesteps=192", "name=longer")


@pytest.fixture
def close(runner, shared):
    """A sweep of near ties."""

    def make():
        runner.sweep(*JAGGED, "algo.learning_rate=1e-3,2e-3", "seed=0,1,2")

    shared(make)
    return runner.folder("sweep")


def result_of(folder):
    return Selection.read(folder).tasks, pipeline.load_agent(folder).manifest


def test_clean_and_resume_keep_the_winner_until_a_seed_is_added(runner, close):
    before = result_of(close)
    runner("clean", close, "--keep", "best", "--yes")
    assert "has changed" not in runner("resume", close).out
    assert result_of(close) == before and not (close / "replaced").exists()

    out = runner("resume", close, "seed=3").out
    assert "has changed, since it has 8 new checkpoints" in out and "kept in outputs/sweep/replaced/1" in out
    assert result_of(close / "replaced/1") == before
    after, (earlier,) = only_task(close), before[0]
    assert after.best.source == earlier.best.source or after.best.validation_mean > earlier.best.validation_mean
    scores = {job: score for each in after.configs for job, score in zip(each.jobs, each.scores, strict=True)}
    assert all([scores[job] for job in each.jobs] == list(each.scores) for each in earlier.configs)


def test_a_checkpoint_that_lost_takes_neither_the_alias_nor_a_merged_report(runner, close):
    task = only_task(close)
    lucky = max((each for each in task.candidates[1:] if each.episodes < 18), key=lambda each: each.validation_mean)
    assert lucky.validation_mean > task.best.validation_mean  # over its few episodes
    assert "The champion is still version 1" in runner("evaluate", close / lucky.source, "name=look").out
    runner("report", "outputs/look", close, "--out", "both.html")
    assert best_agent(task).partition(". ")[0] in Path("both.html").read_text()


def test_a_result_stays_when_its_env_cannot_be_built_and_changes_with_its_data(runner, workdir, monkeypatch):
    write(workdir / "prices.txt", "0 9")
    folder = runner.sweep(*PRICED, f"env.wrappers={UP},{DOWN}", "env.data=[prices.txt]")
    runner("clean", folder, "--keep", "best", "--yes")
    before = result_of(folder)

    (elsewhere := workdir / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    runner("resume", folder)
    assert result_of(folder) == before
    failed = runner("resume", folder, "compare.margin=0.1", expect=1)
    assert "The earlier result and its winner stay as they are" in failed.err
    assert result_of(folder) == before
    runner("report", folder)

    monkeypatch.chdir(workdir)
    assert "since compare.margin changed. The winner is the same." in runner("resume", folder).out
    write(workdir / "prices.txt", "0 5")
    assert "has changed, since prices.txt changed" in runner("resume", folder).out


def test_a_task_that_cannot_be_scored_again_keeps_its_result_beside_another_on_the_same_env(runner, workdir):
    for name in ("one.txt", "two.txt"):
        write(workdir / name, f"0 {len(name) + ord(name[0])}")
    before = Selection.read(folder := runner.sweep(*PRICED, "env.kwargs.file=one.txt,two.txt"))
    write(workdir / "one.txt", "n/a")
    assert "The earlier result and its winner stay" in runner("resume", folder, expect=1).err
    assert Selection.read(folder) == before and len(list(folder.glob("best/*"))) == 2


def test_an_extension_is_complete_or_absent_whenever_it_is_stopped(runner, close, warm_server, monkeypatch):
    assert run_until_killed(warm_server, LONGER, renames=8)
    assert not runner.folder("longer").exists()

    def until_the_disk_is_full(original, job, spec):
        if spec.seed == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        copy_progress(original, job, spec)

    with monkeypatch.context() as patch:
        copy_progress = layout.copy_progress
        patch.setattr(layout, "copy_progress", until_the_disk_is_full)
        assert "Free some space, then: run the command again" in runner(*LONGER, expect=1).err
    assert not runner.folder("longer").exists() and not list(close.parent.glob(".draft-*"))

    assert "weights differ" not in runner(*LONGER).out
    assert only_task(runner.folder("longer")).configs[0].seeds == (0, 1, 2)


def test_clean_and_extend_refuse_to_run_on_one_sweep_at_once(runner, close, monkeypatch):
    with locks.lock_contents(close, is_shared=False):
        assert "is being cleaned" in runner(*LONGER, expect=2).err

    def clean_during_the_check(*arguments):
        assert "is being read by extend" in runner("clean", close, "--yes", expect=2).err
        raise KeyboardInterrupt

    monkeypatch.setattr(driver, "checked_plan", clean_during_the_check)
    runner(*LONGER, expect=130)
    assert all(job.final_state_file.exists() for job in jobs_of(close))


def test_a_sweep_behind_a_symlink_keeps_its_neighbours_and_its_store(runner, close, workdir):
    job = jobs_of(close)[0]
    spare = next(each for each in job.checkpoints if int(each.name) != job.result.best_step).relative_to(workdir)
    runner.sweep(*JAGGED, f"eval.baselines.old={spare}", name="other")
    (workdir / "big disk").mkdir()
    close.symlink_to(shutil.move(close, workdir / "big disk"))

    runner("clean", "outputs/sweep", "--keep", "best", "--yes")
    runner("resume", "outputs/sweep")
    assert spare.exists() and list(workdir.rglob("mlflow.db")) == [workdir / "outputs/mlflow.db"]


def test_a_game_keeps_its_stored_opponent_when_the_project_is_renamed(runner, workdir, monkeypatch):
    (project := workdir / "project").mkdir()
    monkeypatch.chdir(project)
    game = (f"env.id={BOARDS}:Nim", "algo=ppo", "algo.batch_size=32", "env.n_envs=1", "selfplay.enabled=true")
    runner.sweep(*game, name="old")
    before = only_task(runner.sweep(*game, "seed=1", "eval.opponents.old=outputs/old"))
    names = [model.name for model in mlflow_client(project / "outputs").search_registered_models()]

    monkeypatch.chdir(project := project.rename(workdir / "renamed"))
    runner("resume", "outputs/sweep")
    assert only_task(runner.folder("sweep")) == before
    after = only_task(runner.sweep(*game, "seed=1", "eval.opponents.old=outputs/old", name="again"))
    assert (after.model, after.games) == (before.model, before.games)
    assert [model.name for model in mlflow_client(project / "outputs").search_registered_models()] == names
