"""Sweeps over time: `list`, `status`, more seeds, `extend`, the frames and `clean`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pipeline
from pipeline.commands.clean import CHECKPOINTS, removable
from pipeline.records import Job, SweepRecord
from pipeline.storage import locks
from pipeline.sweep.layout import copy_progress
from pipeline.training.job import run_job
from tests.support.config import write
from tests.support.jobs import finished_job, new_job, tiny_spec
from tests.support.pages import blocks, commands
from tests.support.processes import ROOT
from tests.support.sweeps import jobs_of, mlflow_client, mlflow_runs, only_task, weights_of

FEW = ("eval.episodes=2", "eval.max_episodes=4", "eval.test_episodes=3", "n_jobs=1")


@pytest.fixture
def first(runner, workdir, shared):
    """The how-to's sweep, with its added seed."""

    def make():
        shutil.copy(ROOT / "docs/examples/corridor.py", workdir)
        train, _, _, more = commands("routine.md")[:4]
        runner(*train, *FEW, "train.total_timesteps=400", "train.checkpoint_every=100")
        write(workdir / "corridor.py", "raise SystemExit('the stored copy is to be used')")
        runner(*more, "tracking.tensorboard=true")

    shared(make)
    return runner.folder("first")


def test_the_how_to_runs_as_printed(runner, first):
    _, listing, status, _, extend, show, clean = commands("routine.md")
    task = only_task(first)
    assert [config.seeds for config in task.configs] == [(0, 1, 2)] * 2
    assert "finished  6 of 6" in runner(*listing).out and task.verdict in runner(*status).out

    out = runner(*extend, "train.total_timesteps=600").out
    longer = jobs_of(runner.folder("longer"))
    assert [job.spec.algo.arguments["ent_coef"] for job in longer] == [task.configs[0].settings["algo.ent_coef"]] * 3
    assert [step for step, _ in longer[0].validation_curve] == [*range(100, 601, 100)] and "weights differ" not in out

    assert task.configs[0].label in out and "1 at a time" in out
    runner("evaluate", "outputs/longer", "name=scored")
    assert [(c.mean, c.curve_mean) for c in only_task(runner.folder("scored")).configs] == [
        (c.mean, c.curve_mean) for c in only_task(runner.folder("longer")).configs
    ]

    exec(blocks("routine.md", "python")[0], {})
    assert Path("curves.png").exists()

    before = set(Path("outputs").rglob("*"))
    assert "would free" in runner(*show).out and before <= set(Path("outputs").rglob("*"))
    runner(*clean)
    assert all(len(job.checkpoints) == 1 and not job.final_state_file.exists() for job in jobs_of(first))
    runner("resume", first)
    after = only_task(first)
    assert (after.best, after.configs) == (task.best.replace(ties=after.best.ties), task.configs)
    assert pipeline.load_agent(f"models:/{task.model}/1").manifest.step


def test_clean_keeps_what_another_sweep_names_from_whichever_folder(first):
    record, job = SweepRecord.read(first), jobs_of(first)[0]
    spare = next(each for each in job.checkpoints if int(each.name) != job.result.best_step)
    assert spare in removable(first, only_best=True)[CHECKPOINTS]
    settings = job.spec.eval.replace(baselines={"old": f"elsewhere/jobs/{job.name}/checkpoints/{spare.name}"})
    record.replace(jobs={"other": (settings,)}).write(first.with_name("other"))
    assert spare not in removable(first, only_best=True)[CHECKPOINTS]


def test_clean_keeps_the_teacher_of_another_sweep(first):
    job = jobs_of(first)[0]
    spare = next(each for each in job.checkpoints if int(each.name) != job.result.best_step)
    SweepRecord.read(first).replace(jobs={}).write(other := first.with_name("other"))
    taught = job.spec.train.replace(demonstrations=f"{spare}@{'0' * 12}")
    type(job)(other / "jobs" / job.name).write_config(job.spec.replace(train=taught))
    assert spare not in removable(first, only_best=True)[CHECKPOINTS]


def test_the_frames_agree_with_the_leaderboard_the_files_and_each_other(first):
    sweep, job = pipeline.load_sweep(first), jobs_of(first)[0]
    results, curves, episodes = sweep.results(), sweep.curves(), sweep.episodes()
    means = results.groupby("config").test_mean.mean().to_dict()
    assert means == pytest.approx({config.label: config.mean for config in only_task(first).configs})
    assert set(results["algo.ent_coef"]) == {0, 0.01} and set(results.status) == {"finished"}
    own = curves[(curves.job == job.name) & (curves.metric == "validation/mean")]
    assert list(zip(own.step, own.value, strict=True)) == job.validation_curve
    tested = episodes[episodes.split == "test"].groupby(["job", "task"]).score.mean()
    assert tested.to_dict() == pytest.approx(results.set_index(["job", "task"]).test_mean.to_dict())

    (run,) = first.glob(f"tensorboard/*{job.spec.config_key[:8]}/seed={job.spec.seed}")
    points = EventAccumulator(str(run)).Reload().Scalars("validation/mean")
    assert [(each.step, pytest.approx(each.value)) for each in points] == job.validation_curve


def test_list_and_status_tell_a_running_sweep_from_a_stopped_one_and_show_no_stale_score(runner, first):
    def states():
        status = json.loads(runner("status", first, "--json").out)
        (listed,) = json.loads(runner("list", "--json").out)
        assert listed["state"] == status["state"] and listed["bytes"] > 10_000
        return status["state"], bool(listed["best"]), {job["state"] for job in status["each_job"]}

    assert states() == ("finished", True, {"finished"})
    (job := jobs_of(first)[0]).reopen()
    assert states() == ("interrupted", False, {"finished", "interrupted"})
    with locks.claim(job.folder):  # as under Slurm, with the driver gone
        assert states() == ("running", False, {"finished", "starting"})
        assert "is running" in runner("clean", first, "--yes", expect=2).err
    write(first / "sweep.json", "{")
    assert "damaged" in runner("list").out


def test_list_imports_nothing_slow(first):
    program = "import sys, pipeline.cli; pipeline.cli.main(['list']); print({'numpy', 'pydantic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")


def test_mlflow_tells_configs_apart_and_names_the_winners_origin(first):
    runs = {run.info.run_name: run.data.tags for run in mlflow_runs(first.parent)}
    parent, task = runs.pop("first"), only_task(first)
    assert "a2c ent_coef=0.01 seed=2 Corridor max_episode_steps=50" in runs
    assert len({(tags["config"], tags["mlflow.runColor"]) for tags in runs.values()}) == 2
    assert len({tags["mlflow.runColor"] for tags in runs.values()}) == 2
    assert {config.key[:8] for config in task.configs} == {tags["config"][-9:-1] for tags in runs.values()}
    assert "| 2 | a2c ent" in parent["mlflow.note.content"] and "report.html" in parent["mlflow.note.content"]
    origins = [version.tags for version in mlflow_client(first.parent).search_model_versions()]
    best = {"job": task.best.job, "seed": task.best.job[-1], "step": str(task.best.step)}
    assert any(best.items() <= tags.items() for tags in origins)


def test_a_job_without_its_last_state_goes_on_from_its_weights_as_another_config(runner, first):
    (job := jobs_of(first)[0]).final_state_file.unlink()
    assert "Set it higher" in runner("extend", job.folder, "train.total_timesteps=400", expect=2).err
    for word in ("algo.gamma=0.5", "eval.seed=1", "+hydra.job.env_set.PAY=2"):
        assert "init_from" in runner("extend", job.folder, "train.total_timesteps=500", word, expect=2).err
    shutil.rmtree((other := jobs_of(first)[1]).checkpoints[-1])
    assert "no longer has all its" in runner("extend", other.folder, "train.total_timesteps=500", expect=2).err
    before = weights_of(first)
    assert "from its weights alone" in runner("extend", job.folder, "train.total_timesteps=500", "name=on").out
    (longer,) = jobs_of(runner.folder("on"))
    assert (longer.result.exact, longer.spec.extended_from, weights_of(first)) == (False, (400,), before)
    assert longer.spec.config_key != longer.spec.replace(extended_from=()).config_key
    assert "were extended" in runner("resume", "outputs/on", "seed=7", expect=2).err


@pytest.mark.parametrize(
    ("name", "engine", "algo"),
    [
        ("ppo", "fused", {}),
        ("a2c", "sb3", {}),
        ("sac", "fused", {}),
        ("td3", "sb3", {"action_noise": "ornstein-uhlenbeck"}),
        ("dqn", "fused", {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1, "target_update_interval": 10}),
    ],
)
def test_training_on_gives_the_weights_and_curve_of_one_longer_run(tmp_path, name, engine, algo):
    def spec(steps):
        train = {"engine": engine, "total_timesteps": steps, "checkpoint_every": 32}
        return tiny_spec(name, algo=algo, env={"normalize": True}, train=train)

    straight, job = finished_job(tmp_path / "straight", spec(128)), new_job(tmp_path / "on", spec(128))
    copy_progress(finished_job(tmp_path / "short", spec(60)), job, job.spec)
    run_job(job)
    assert job.result.exact and job.result.weights_sha256 == straight.result.weights_sha256
    assert Job(job.folder).validation_curve == straight.validation_curve
