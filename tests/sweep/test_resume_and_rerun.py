"""resume, rerun, joining a sweep by name, and starting from a stored agent."""

import shutil

import pipeline
from pipeline.records import Selection
from pipeline.storage import locks
from tests.support.config import write
from tests.support.sweeps import (
    FLAKY,
    LONG,
    artifacts_of,
    jobs_of,
    mlflow_client,
    mlflow_runs,
    name_of,
    only_task,
    weights_of,
)


def test_a_failed_job_goes_on_in_its_own_run_after_a_move(runner, workdir):
    write(workdir / "flaky.py", FLAKY)
    expected = weights_of(runner.sweep(*LONG, name="whole"))
    fault = write(workdir / "fault", "")
    runner.sweep(*LONG, expect=1)
    fault.unlink()
    (workdir / "flaky.py").unlink()
    folder = (workdir / "outputs").rename(workdir / "moved") / "sweep"
    runner("resume", folder, "train.timeout=500")

    (job,) = jobs_of(folder)
    assert weights_of(folder) == expected and "Resuming from step 512" in job.log_file.read_text()
    assert not (workdir / "outputs").exists()
    client, runs = mlflow_client(folder.parent), mlflow_runs(folder.parent)
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    assert all(list(artifacts_of(client, run)) and "error" not in run.data.tags for run in runs)
    steps = [point.step for point in client.get_metric_history(runs[0].info.run_id, "time/fps")]
    assert sorted(steps) == list(range(32, 1025, 32))
    pipeline.load_agent(f"models:/{only_task(folder).model}@champion", tracking_uri="sqlite:///moved/mlflow.db")


def test_new_seeds_and_settings_join_a_sweep_and_nothing_is_trained_twice(runner):
    folder = runner.sweep("seed=0")
    first = jobs_of(folder)[0].result
    runner.sweep("seed=0,1")
    assert "1 job of outputs/sweep had finished" in runner.last.out
    runner.sweep("algo.gamma=0.5", "eval.test_episodes=4")

    task = only_task(folder)
    assert {c.label: c.seeds for c in task.configs} == {"ppo gamma=0.99": (0, 1), "ppo gamma=0.5": (0,)}
    assert task.eval.test_episodes == 4 and first in [job.result for job in jobs_of(folder)]
    runs = mlflow_runs(folder.parent)
    assert len(runs) == 4 and sum("winner" in run.data.tags for run in runs) == 1
    assert "ppo gamma=0.99 seed=0" in {name_of(run) for run in runs}

    before = Selection.read(folder)
    assert "Running" not in runner("resume", folder).out
    assert Selection.read(folder) == before


def test_what_cannot_be_resumed_is_explained(runner):
    folder = runner.sweep()
    with locks.claim(folder):
        assert "another process" in runner("resume", folder, expect=2).err
        assert "another process" in runner("name=sweep", expect=2).err
    assert "Did you mean sweep?" in runner("resume", "outputs/swep", expect=2).err
    assert "name=sweep" in runner("resume", folder, "algo.gamma=0.5", expect=2).err


def test_a_rerun_from_a_run_id_ignores_later_edits_and_names_them(runner, workdir, monkeypatch):
    env, preset = write(workdir / "flaky.py", FLAKY), write(workdir / "tuned.yml", "default: {gamma: 0.5}")
    folder = runner.sweep("env.id=flaky.py:Flaky", "preset=tuned.yml", "env.kwargs.reward=${algo.gamma}")
    (run_id,) = (run.info.run_id for run in mlflow_runs(folder.parent) if name_of(run) != "sweep")
    expected = weights_of(folder)
    write(preset, "default: {gamma: 0.9}")
    write(env, "raise SystemExit")
    shutil.rmtree(folder)
    (workdir / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder.parent}/mlflow.db")

    out = runner("rerun", run_id, "name=again").out
    assert weights_of(runner.folder("again")) == expected
    assert "match the original's in 1 of 1" in out and "flaky.py has changed" in out


def test_a_rerun_takes_a_sweep_or_a_config_with_new_values_and_reports_differences(runner):
    folder = runner.sweep("seed=0,1")
    job = jobs_of(folder)[0]
    old = job.result
    old.model_copy(update={"weights_sha256": "0", "versions": old.versions | {"torch": "1.0"}}).write(job.folder)
    out = runner("rerun", folder).out
    assert "in 1 of 2 jobs" in out and f"{job.name} differs" in out and "torch was 1.0" in out

    runner("rerun", "-m", job.config_file, "seed=1,2", "name=more")
    assert len(weights_of(runner.folder("more")).items() & weights_of(folder).items()) == 1
    assert "algo.gamma: must be" in runner("rerun", job.folder, "algo.gamma=2", expect=2).err
    assert "in use" in runner("rerun", folder, "name=sweep", expect=2).err
    assert "there is no nowhere" in runner("rerun", "nowhere", expect=2).err
    assert "rerun takes" in runner("rerun", "outputs", expect=2).err


def test_training_can_start_from_a_stored_agent(runner):
    base = runner.sweep("env.normalize=true", name="base")
    start = ("train.init_from=outputs/base", "env.normalize=true")
    tuned = runner.sweep(*start, "algo.learning_rate=1e-30", "seed=5", name="tuned")

    before, after = pipeline.load_agent(base), pipeline.load_agent(tuned)
    assert after.manifest.weights_sha256 == before.manifest.weights_sha256
    assert after.policy.statistics["count/"] > before.policy.statistics["count/"] + after.manifest.step - 1
    for change, message in (
        (
            "algo.policy_kwargs.net_arch=[9]",
            "action_net.weight is float32 (2, 8) in the stored agent, but float32 (2, 9)",
        ),
        ("algo.policy_kwargs.activation_fn=relu", "activation_fn is torch.nn.Tanh"),
        ("env.normalize=false", "preprocessing is ['normalize']"),
        ("train.init_from=nowhere", "train.init_from: there is no"),
    ):
        runner.sweep(*start, change, name="never", expect=2)
        assert message in runner.last.err
    shutil.rmtree(base)
    assert "in 1 of 1 jobs" in runner("rerun", tuned).out
    assert "no longer the agent" in runner("rerun", shutil.copy(jobs_of(tuned)[0].config_file, "."), expect=2).err


def test_a_write_that_fails_is_named_and_leaves_earlier_checkpoints_whole(runner, workdir):
    source = """
import os, resource
from tests.support.envs import Steady

class Filling(Steady):
    def step(self, action):
        if self.lifetime == 1010 and os.path.exists("fault"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        return super().step(action)
"""
    write(workdir / "filling.py", source)
    fault = write(workdir / "fault", "")
    folder = runner.sweep(*LONG, "env.id=filling.py:Filling", expect=1)
    (job,) = jobs_of(folder)
    assert "File too large" in job.result.error and not list(folder.rglob(".draft*"))
    assert pipeline.load_agent(job.checkpoints[-1]).manifest.step == 512
    fault.unlink()
    runner("resume", folder)
    assert job.result.exact


def test_unfinished_jobs_on_old_code_and_deleted_jobs_leave_the_sweep(runner, workdir):
    file, _ = write(workdir / "flaky.py", FLAKY), write(workdir / "fault", "")
    runner.sweep(*LONG, expect=1)
    write(file, FLAKY.replace("1010", "-1"))
    folder = runner.sweep(*LONG, "seed=0,1")
    assert "its code has been edited" in runner.last.out and len(jobs_of(folder)) == 3

    shutil.rmtree(next(folder.glob("jobs/*seed1")))
    assert "has been deleted" in runner("resume", folder).out
    assert only_task(folder).configs[0].seeds == (0,)


def test_a_copy_of_a_sweep_leaves_the_originals_runs_alone(runner):
    folder = runner.sweep()
    runner("resume", shutil.copytree(folder, folder.with_name("copy")))
    assert sorted(name_of(run) for run in mlflow_runs(folder.parent)) == ["copy", *["ppo seed=0"] * 2, "sweep"]
