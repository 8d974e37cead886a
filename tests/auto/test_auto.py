"""`algo=auto` as a whole command."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.auto.record import AutoRecord
from pipeline.auto.standings import standings
from pipeline.cli import main
from pipeline.records import Job
from pipeline.storage import locks
from pipeline.sweep.schedulers.auto import AutoScheduler
from tests.support.auto import AUTO, FEW_EPISODES, use_recipes
from tests.support.kills import run_until_killed
from tests.support.sweeps import jobs_of, mlflow_runs, only_task, start, wait_until

VALVE = ("algo=auto", f"env.id={AUTO}:Valve", *FEW_EPISODES)


def weights(folder):
    return pipeline.load_agent(folder).manifest.weights_sha256


@pytest.fixture
def done(runner, shared, monkeypatch):
    """A finished run, in which only the recipe `quick` can learn."""
    use_recipes(monkeypatch, idle=1e-9, quick=1e-2)

    def run():
        Path("printed").write_text(runner(*VALVE, "auto.steps=24000", "name=auto").out)

    shared(run)
    return runner.folder("auto")


def test_it_hands_over_the_recipe_that_learns_which_acts_in_the_envs_units(done):
    task, printed = only_task(done), Path("printed").read_text()
    assert task.best.label == "quick" and task.best.test_mean > task.random_mean / 5
    assert "algo=auto tried 2 recipes, and chose quick: PPO at 0.01." in printed and "More training" in printed
    assert "seeds" not in " ".join(task.notes) and "Warning" not in printed
    agent = pipeline.load_agent(done)
    actions = [agent.act(np.array([1.5e5 + excess]))[0] for excess in (-2, 2)]
    np.testing.assert_allclose(actions, [3000, 5000], atol=300)
    idle, quick = standings(AutoRecord.read(done), done)
    assert quick.step > 3 * idle.step > 0
    page = (done / "report.html").read_text()
    assert "What algo=auto tried" in page and "Leaderboard" not in page
    assert {run.info.status for run in mlflow_runs(done.parent)} == {"FINISHED"}
    assert [path.name for path in done.glob("best/*")] == [task.name]


def test_best_yaml_and_the_winning_job_rerun_to_the_same_weights(done, runner):
    runner(f"experiment={done / 'best.yaml'}", "name=again")
    assert weights(runner.folder("again")) == weights(done)
    winner = Job(done / "jobs" / only_task(done).best.job)
    runner("rerun", winner.folder, "name=rerun")
    (again,) = jobs_of(runner.folder("rerun"))
    assert (again.name, again.result.weights_sha256) == (winner.name, winner.result.weights_sha256)


def test_resume_changes_nothing_until_it_adds_to_the_budget_and_then_trains_on_exactly(done, runner):
    before, steps = only_task(done), standings(AutoRecord.read(done), done)[1].step
    runner("resume", done)
    assert only_task(done).best == before.best and only_task(done).verdict == before.verdict
    runner("resume", done, "auto.steps=6000")
    after, longer = only_task(done), standings(AutoRecord.read(done), done)[1].step
    assert steps + 3000 < longer < steps + 6000
    assert after.best.validation_mean >= before.best.validation_mean
    assert before.best.source in {each.source for each in after.candidates}
    runner(f"experiment={done / 'best.yaml'}", f"train.total_timesteps={longer}", "name=straight")
    (straight,) = jobs_of(runner.folder("straight"))
    assert straight.result.weights_sha256 == Job(done / "jobs" / straight.name).result.weights_sha256


def test_the_other_commands_work_on_it(done, runner):
    status = json.loads(runner("status", done, "--json").out)
    assert status["state"] == "finished" and "trial quick" in [job["config"] for job in status["each_job"]]
    winner = Job(done / "jobs" / only_task(done).best.job)
    runner("extend", winner.folder, f"train.total_timesteps={winner.result.timesteps + 256}", "name=longer")
    assert jobs_of(runner.folder("longer"))[0].result.exact
    runner("evaluate", done, "name=looked")
    assert not any("trials" in each.source for each in only_task(runner.folder("looked")).candidates)
    before = weights(done)
    runner("clean", done, "--keep", "best", "--yes")
    runner("resume", done)
    assert weights(done) == before
    assert "has removed the state" in runner("resume", done, "auto.time=1m", expect=2).err
    assert "best.yaml" in runner("resume", done, "seed=1", expect=2).err
    assert "holds a run of algo=auto" in runner("name=auto", expect=2).err
    assert "use extend" in runner("resume", "outputs/longer", "auto.time=1m", expect=2).err
    assert "use resume" in runner("rerun", winner.folder, "auto.time=1m", expect=2).err


def test_a_stop_keeps_the_best_agent_so_far_and_resume_ends_as_an_undisturbed_run(done, runner, monkeypatch):
    def stopping(self, jobs):
        display = original(self, jobs)
        if len(rounds := seen.setdefault("rounds", [])) == 2:
            monkeypatch.setattr(display, "update", lambda: signal.raise_signal(signal.SIGINT))
        rounds.append(jobs)
        return display

    original, seen = AutoScheduler.display, {}
    monkeypatch.setattr(AutoScheduler, "display", stopping)
    out, folder = runner(*VALVE, "auto.steps=24000", "name=stopped", expect=130).out, runner.folder("stopped")
    assert "The best agent so far is saved in outputs/stopped/best/so-far" in out and "has not been tested" in out
    best = standings(AutoRecord.read(folder), folder)[1]
    assert weights(folder) == weights(best.job.checkpoint(best.best.step))
    runner("resume", folder)
    assert only_task(folder).best.label == "quick" and not (folder / "best/so-far").exists()
    assert all(job.result.exact for job in jobs_of(folder))


@pytest.mark.parametrize("renames", range(0, 70, 3))
@pytest.mark.long
def test_a_run_that_is_killed_resumes_to_an_agent_that_best_yaml_trains_again(runner, warm_server, renames):
    run_until_killed(warm_server, [*VALVE, "auto.steps=5000", "name=killed"], renames)
    wait_until(lambda: not any(map(locks.is_claimed, Path("outputs").glob("*/*/*-seed*"))))
    if not (folder := runner.folder("killed")).exists():
        runner(*VALVE, "auto.steps=5000", "name=killed")
    runner("resume", folder)
    runner(f"experiment={folder / 'best.yaml'}", "name=again")
    assert weights(runner.folder("again")) == weights(folder)


def test_all_the_env_steps_of_a_command_stay_within_auto_steps(runner, workdir, monkeypatch):
    use_recipes(monkeypatch, quick=1e-2)
    counter = f"+hydra.job.env_set.STEP_COUNTER={workdir / 'steps'}"
    runner("algo=auto", f"env.id={AUTO}:Counted", "auto.steps=10000", counter, "name=counted")
    assert 9000 < Path("steps").stat().st_size <= 10_000
    (job,) = jobs_of(runner.folder("counted"))
    assert job.result.timesteps > 6000


@pytest.mark.parametrize(
    "env",
    [
        [f"env.id={AUTO}:Unpicklable", "env.wrappers=[NormalizeObservation]"],
        pytest.param([f"env.id={AUTO}:ModuleState", "env.n_envs=1"], marks=pytest.mark.long),
    ],
    ids=["unpicklable", "module_state"],
)
def test_an_env_that_cannot_be_restored_between_turns_still_reruns_to_the_same_agent(runner, monkeypatch, env):
    use_recipes(monkeypatch, quick=1e-3)
    printed = runner("algo=auto", *env, *FEW_EPISODES, "auto.steps=7000", "name=auto")
    (job,) = jobs_of(folder := runner.folder("auto"))
    assert len(job.spec.train.restart_envs_at) > 1 and job.result.exact and "exactly" not in printed.out + printed.err
    runner(f"experiment={folder / 'best.yaml'}", "name=again")
    assert weights(runner.folder("again")) == weights(folder)
    runner("rerun", job.folder, "name=rerun")
    own, trial, rerun = (
        {file.name: file.read_bytes() for file in each.checkpoints[-1].rglob("*.safetensors")}
        for each in (job, Job(folder / "trials/quick-seed0"), *jobs_of(runner.folder("rerun")))
    )
    assert own == trial == rerun


@pytest.mark.parametrize("ending", ["raise", pytest.param("stop", marks=pytest.mark.long)])
def test_a_trial_that_ends_early_still_supplies_its_best_agent(runner, monkeypatch, ending):
    use_recipes(monkeypatch, idle=1e-9, quick=1e-2)
    callback = f"train.callbacks=[{{{AUTO}\\:EndAt:{{step:4000,ending:{ending}}}}}]"
    out = runner(*VALVE, "eval.max_episodes=6", callback, "auto.steps=24000", "name=auto").out
    task = only_task(runner.folder("auto"))
    assert task.best.label == "quick" and task.best.test_mean > task.random_mean / 3
    assert (", then failed" in out) == (ending == "raise") and "was lost" not in out


@pytest.mark.parametrize(("word", "is_unit_free"), [("clip_obs=5", True), ("unit_free=false", False)])
def test_one_entry_of_a_map_leaves_the_recipes_other_entries(runner, monkeypatch, word, is_unit_free):
    use_recipes(monkeypatch, quick=1e-2)
    runner(*VALVE, f"env.normalize.{word}", "algo.policy_kwargs.layer_norm=true", "auto.steps=4000", "name=auto")
    (job,) = jobs_of(runner.folder("auto"))
    assert job.spec.env.normalize.unit_free == is_unit_free
    assert job.spec.algo.policy_kwargs == {"net_arch": [8], "layer_norm": True}


@pytest.mark.long
def test_a_recipe_that_fails_is_noted_and_costs_only_itself(runner, monkeypatch):
    use_recipes(monkeypatch, wild=1e30, quick=1e-2)
    out = runner(*VALVE, "auto.steps=24000", "name=auto").out
    assert "The recipe wild failed: the network diverged" in out
    assert only_task(runner.folder("auto")).best.label == "quick"


def test_a_metric_to_minimise_chooses_the_trial_with_the_lowest(runner, monkeypatch):
    use_recipes(monkeypatch, idle=1e-9, quick=1e-2)
    metric = ("eval.metric=error", "eval.reduce=mean", "eval.direction=min", "eval.baselines.chance=random")
    runner(*VALVE, *metric, "auto.time=10s", "name=auto")
    task = only_task(runner.folder("auto"))
    assert task.best.label == "quick" and task.best.test_mean < 0.5 and "beats chance" in task.verdict


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["algo=auto", "auto.time=300"], "auto.time: must be a time with its unit"),
        (["algo=auto", "auto.time=2s"], "at least 10s"),
        (["auto.time=1m"], "Add algo=auto"),
        (["-m", "algo=ppo,auto"], "algo: algo=auto uses all cores for one agent"),
        (["-m", "algo=auto", "seed=0,1"], "seed: algo=auto uses all cores for one agent"),
        (["algo=auto", "train.total_timesteps=1e5"], "Set its budget with auto.time or auto.steps"),
        (["algo=auto", "search.trials=3"], "search.trials: it does not go with algo=auto"),
        (["algo=auto", "algo.gamma=0.9"], "auto takes no such argument"),
        (["algo=auto", "preset=tuned/ppo.yml"], "recipes in place of presets"),
        (["algo=auto", "env=pendulum", "auto.steps=2000"], "auto.steps: the check and the evaluation alone"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_anything_is_written(runner, words, message):
    assert message in runner(*words, expect=2).err and not Path("outputs").exists()


@pytest.mark.long
def test_ctrl_c_in_a_real_process_keeps_the_best_agent(workdir):
    process = start(workdir, *VALVE, "auto.time=60s", "name=auto")
    wait_until(Path("outputs/auto/best/so-far").exists)
    process.send_signal(signal.SIGINT)
    assert "The best agent so far" in process.communicate()[0] and process.returncode == 130
    assert 2000 <= pipeline.load_agent("outputs/auto").act(np.array([1.5e5]))[0] <= 6000
    assert main(["resume", "outputs/auto"]) == 0 and only_task(Path("outputs/auto")).best.test_mean > -2e-6
