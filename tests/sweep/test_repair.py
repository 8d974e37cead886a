"""Whatever file of a sweep is damaged, `resume` ends with a winner that loads."""

import random
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.cli import main
from pipeline.records import Selection, SweepRecord
from pipeline.search.record import SearchRecord
from tests.samples import sample_envs
from tests.support.sweeps import jobs_of, mlflow_runs, only_task, weights_of

WORDS = ("env.id=walk.py:Walk", "algo=a2c", "algo.n_steps=16", "train.checkpoint_every=32", "env.normalize=true")
DONE, STOPPED = "sweep/jobs/*seed0", "sweep/jobs/*seed1"
# Each kind of file, and whether its loss leaves something to say.
FILES = {
    "mlflow.db": False,
    "sweep/sweep.json": True,
    "sweep/selection.json": False,
    "sweep/best/*/policy.safetensors": False,
    f"{DONE}/config.yaml": True,
    f"{DONE}/result.json": True,
    f"{DONE}/scores.json": False,
    f"{DONE}/metrics.jsonl": True,
    f"{DONE}/job.log": False,
    f"{DONE}/code/*/walk.py": True,
    f"{DONE}/checkpoints/BEST/manifest.json": True,
    f"{DONE}/checkpoints/BEST/policy.safetensors": True,
    f"{DONE}/checkpoints/BEST/code/*/walk.py": True,
    f"{STOPPED}/config.yaml": True,
    f"{STOPPED}/result.json": False,
    f"{STOPPED}/metrics.jsonl": False,
    f"{STOPPED}/.resume": True,
    f"{STOPPED}/checkpoints/32/policy.safetensors": True,
}
WAYS = ("missing", "empty", "truncated", "zeroed")


def damage(file, way):
    content, share = file.read_bytes(), random.Random(file.name).uniform(0.2, 0.8)
    file.unlink()
    if way != "missing":
        kept = {"empty": b"", "truncated": content[: int(share * len(content))], "zeroed": bytes(len(content))}
        file.write_bytes(kept[way])


@pytest.fixture
def sweep(runner, shared):
    """Seed 0 has finished, and seed 1 was stopped at step 64. The env's own file has gone."""

    def half_done():
        shutil.copy(sample_envs.__file__, "walk.py")
        runner.sweep(*WORDS)
        Path("stop").touch()
        runner.sweep(*WORDS, "seed=1", expect=1)
        for name in ("stop", "walk.py"):
            Path(name).unlink()

    shared(half_done)
    return runner.folder("sweep")


def cases():
    """For each kind of file, one way is drawn for the quick run. The long run has the others."""
    for pattern in FILES:
        drawn = random.Random(pattern).choice(WAYS)
        yield from (pytest.param(pattern, way, marks=() if way == drawn else pytest.mark.long) for way in WAYS)


@pytest.mark.parametrize(("pattern", "way"), list(cases()))
def test_resume_ends_with_both_seeds_ranked_and_a_winner_that_loads(sweep, capsys, pattern, way):
    before = jobs_of(sweep)[0].result
    (file,) = sweep.parent.glob(pattern.replace("BEST", str(before.best_step)))
    damage(file, way)
    capsys.readouterr()
    status = main(["resume", str(sweep)])
    out = "".join(capsys.readouterr())

    assert status == ("BEST" in pattern), out
    assert file.name.lstrip(".").partition(".")[0] in out or not FILES[pattern], out
    task = only_task(sweep)
    assert [config.seeds for config in task.configs] == [(0, 1)]
    assert jobs_of(sweep)[0].result.weights_sha256 == before.weights_sha256
    assert pipeline.load_agent(sweep).manifest.step == task.best.step
    pipeline.load_agent(f"models:/{task.model}@champion")
    assert [run.info.status for run in mlflow_runs(sweep.parent)] == ["FINISHED"] * 3


def test_a_damaged_winner_gives_way_to_the_next_and_is_never_registered(sweep, runner):
    runner("resume", sweep)
    winner, second, *_ = only_task(sweep).candidates
    damage(sweep / winner.source / "policy.safetensors", "zeroed")
    runner("resume", sweep, "tracking.uri=sqlite:///other/mlflow.db", expect=1)

    assert only_task(sweep).best.source == second.source
    assert [failure.source for failure in Selection.read(sweep).failed] == [winner.source]
    champion = pipeline.load_agent(
        f"models:/{only_task(sweep).model}@champion", tracking_uri="sqlite:///other/mlflow.db"
    )
    assert champion.manifest == pipeline.load_agent(sweep / second.source).manifest


def test_a_lost_result_is_worked_out_again_without_training(sweep, runner):
    job = jobs_of(sweep)[0]
    before, last = job.result, (job.checkpoints[-1] / "manifest.json").read_bytes()
    damage(job.folder / "result.json", "zeroed")
    runner("resume", sweep)
    differing = {"train_seconds", "exact", "warnings", "git_commit", "versions"}
    assert job.result.plain(exclude=differing) == before.plain(exclude=differing)
    assert (job.checkpoints[-1] / "manifest.json").read_bytes() == last
    assert len(list(job.folder.glob(".damaged-*-result.json"))) == 1


def test_a_job_falls_back_on_the_checkpoint_before_a_damaged_one(sweep, runner):
    job = jobs_of(sweep)[1]
    shutil.copytree(job.checkpoint(32), job.checkpoint(64))
    damage(job.checkpoint(64) / "policy.safetensors", "truncated")
    job.state_file.unlink()
    runner("resume", sweep)
    assert (
        "only the weights of step 32" in job.result.warnings[-1] and "without checkpoint 64" in job.result.warnings[0]
    )
    assert [pipeline.load_agent(each).manifest.step for each in job.checkpoints] == [32, 64, 96, 128]


def test_a_job_whose_every_checkpoint_is_damaged_is_trained_again(sweep, runner):
    job = jobs_of(sweep)[0]
    before = job.result
    for folder in job.checkpoints:
        damage(folder / "policy.safetensors", "empty")
    assert "trained again" in runner("resume", sweep).out
    assert (job.result.weights_sha256, job.result.test_mean) == (before.weights_sha256, before.test_mean)


def test_a_sweep_without_its_record_or_a_backup_is_rebuilt_and_keeps_its_runs(sweep, runner):
    before = SweepRecord.read(sweep)
    runner("resume", shutil.copytree(sweep, Path("whole/sweep")))
    runner("resume", sweep, "train.timeout=600")
    for file in sweep.glob("*sweep.json"):
        file.unlink()
    assert "rebuilt from the jobs" in runner("resume", sweep).out
    assert (SweepRecord.read(sweep).id, SweepRecord.read(sweep).jobs) == (before.id, before.jobs)
    assert weights_of(sweep) == weights_of(Path("whole/sweep")) and len(mlflow_runs(sweep.parent)) == 3


def test_a_job_with_no_copy_of_its_config_leaves_until_its_command_is_run_again(sweep, runner):
    shutil.copy(sample_envs.__file__, "walk.py")
    runner.sweep(*WORDS, "algo.gamma=0.5")
    (job,) = [job for job in jobs_of(sweep) if job.spec.algo.arguments["gamma"] == 0.5]
    expected = job.result.weights_sha256
    shutil.rmtree(job.folder / "checkpoints")
    damage(job.config_file, "truncated")
    assert "has no copy" in runner("resume", sweep).out and len(only_task(sweep).configs) == 1
    runner.sweep(*WORDS, "algo.gamma=0.5")
    assert job.result.weights_sha256 == expected and len(only_task(sweep).configs) == 2


def test_a_file_from_a_newer_release_is_refused_and_left_as_it_is(sweep, runner):
    file = jobs_of(sweep)[0].folder / "result.json"
    file.write_text(text := file.read_text().replace('"version": ', '"version": 99'))
    assert "Upgrade" in runner("resume", sweep, expect=1).err and file.read_text() == text


def test_a_search_goes_on_after_damage_to_its_record_and_its_trials(runner):
    shutil.copy(sample_envs.__file__, "walk.py")
    Path("stop").touch()
    search = ("search.trials=2", "search.finalists=1", "search.fresh_seeds=2", "algo.gamma=interval(0.5,0.9)")
    folder = runner.sweep(*WORDS, *search, "search.prune=false", expect=1)
    Path("stop").unlink()
    for name in ("search.json", "trials/trial1-seed0/.pause", "trials/trial2-seed0/config.yaml"):
        damage(folder / name, "zeroed")
    damage(folder / "trials/trial1-seed0/metrics.jsonl", "empty")
    runner("resume", folder)
    record = SearchRecord.read(folder)
    assert [trial.status for trial in record.trials] == ["finished"] * 2 and record.verdict.startswith("Tuning")

    (trial,) = SearchRecord.read(folder).jobs(record.trials[0], folder)
    before = trial.result.test_mean
    damage(trial.folder / "result.json", "empty")
    runner("resume", folder)
    assert trial.result.test_mean == before and {run.info.status for run in mlflow_runs(folder.parent)} == {"FINISHED"}


def test_a_job_that_a_callback_ended_trains_no_further_when_its_result_is_lost(runner):
    (job,) = jobs_of(runner.sweep("train.callbacks=[{StopTrainingOnMaxEpisodes:{max_episodes:2}}]"))
    before = job.result
    damage(job.folder / "result.json", "missing")
    runner("resume", job.folder.parents[1])
    assert (job.result.timesteps, job.result.test_mean) == (
        before.timesteps,
        before.test_mean,
    )
    assert before.timesteps < 128
