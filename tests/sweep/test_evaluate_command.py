import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.records import Selection
from tests.support.config import write
from tests.support.sweeps import jobs_of, mlflow_runs, only_task


def evaluated(runner, *words, name="again", expect=0):
    runner.last = runner("evaluate", *words, f"name={name}", expect=expect)
    return runner.folder(name)


def essence(task):
    """What does not depend on where the agents are kept."""
    candidates = [(c.job, c.step, c.validation_mean, c.episodes) for c in task.candidates]
    configs = [config.replace(picks=[Path(pick).name for pick in config.picks]) for config in task.configs]
    return task.best.plain(exclude={"source", "ties"}), configs, candidates


def test_the_result_is_the_sweeps_own_whatever_the_workers_and_the_order(runner):
    sweep = runner.sweep("algo=a2c,ppo", "seed=0,1", "eval.deterministic=false", "eval.max_episodes=25")
    jobs = [job.folder for job in jobs_of(sweep)]

    for workers, sources in ((1, [sweep]), (2, jobs[::-1]), (4, [sweep / "jobs/*/checkpoints/*", jobs[0], sweep])):
        folder = evaluated(runner, *sources, f"n_jobs={workers}", name=f"by{workers}")
        assert essence(only_task(folder)) == essence(only_task(sweep))
    assert (folder / only_task(folder).best.source / "manifest.json").exists()


def test_mlflow_alone_gives_the_same_winner(runner):
    sweep = runner.sweep("algo=a2c,ppo", "tracking.experiment=it's 100%")
    task, winner = only_task(sweep), pipeline.load_agent(sweep).manifest
    (parent,) = (run.info.run_id for run in mlflow_runs(sweep.parent) if run.info.run_name == "sweep")
    shutil.rmtree(sweep)

    for name, source in (("experiment", "mlflow:it's 100%"), ("run", f"runs:/{parent}")):
        again = only_task(evaluated(runner, source, name=name))
        assert essence(again) == essence(task)
        assert pipeline.load_agent(again.best.source).manifest == winner
    assert pipeline.load_agent(f"runs:/{parent}").manifest == winner


def test_damaged_and_mismatched_agents_are_named_and_the_rest_are_chosen_from(runner):
    sweep, other = runner.sweep("seed=0,1"), runner.sweep("env=acrobot", "env.max_episode_steps=9", name="other")
    first, second = jobs_of(sweep)[0].checkpoints
    (first / "policy.safetensors").write_bytes(b"half")
    (second / "manifest.json").unlink()

    selection = Selection.read(evaluated(runner, sweep, other, "env.id=CartPole-v1", expect=1))
    assert len(selection.failed) == 4 and len(selection.tasks[0].candidates) == 2
    for part in ("policy.safetensors does not match", "manifest.json cannot be read", "its observations are"):
        assert part in runner.last.out


def test_agents_trained_under_different_conditions_meet_under_common_ones(runner):
    sweep = runner.sweep("env=pendulum", "env.max_episode_steps=10", "env.kwargs.g=5.0,15.0")
    assert len(Selection.read(sweep).tasks) == 2
    assert "eval.env_kwargs.g=VALUE" in runner.last.out

    task = only_task(evaluated(runner, sweep, "eval.env_kwargs.g=9.8", "eval.test_episodes=7"))
    assert (task.env_kwargs, task.eval.test_episodes, task.eval.episodes) == ({"g": 9.8}, 7, 2)
    assert sorted(config.label for config in task.configs) == ["ppo g=15.0", "ppo g=5.0"]


def test_a_users_env_is_evaluated_from_its_kept_copy(runner, workdir):
    file = write(workdir / "mine.py", "from tests.support.envs import Steady\nclass Mine(Steady): pass\n")
    sweep = runner.sweep("env.id=mine.py:Mine", "env.kwargs.length=3")
    write(file, "from tests.support.envs import Steady\ndef Mine(length): return Steady(length, reward=2)\n")

    assert only_task(evaluated(runner, sweep)).best.test_mean == 3
    assert only_task(evaluated(runner, sweep, "env.id=./mine.py:Mine", name="edited")).best.test_mean == 6


def test_bad_input_starts_nothing(runner, workdir):
    sweep = runner.sweep()
    (workdir / "empty").mkdir()
    for words, message in [
        (["outputs/swep"], "Did you mean outputs/sweep?"),
        (["empty"], "holds no agent"),
        (["eval.seed=1"], "needs a source"),
        (["mlflow:pipelin"], "Did you mean pipeline?"),
        (["runs:/123"], "cannot give runs:/123"),
        ([sweep, "algo.gamma=0.5"], "has no effect"),
        ([sweep, "eval.env_kwargs.wind=1"], "eval.env_kwargs.wind: CartPole-v1 takes no such"),
        ([sweep, "env.frame_stack=4"], "applies to zips alone"),
        ([sweep, "env.id=CartPol-v1"], "Did you mean CartPole-v1?"),
    ]:
        assert message in runner("evaluate", *words, "name=never", expect=2).err
    assert not (workdir / "outputs/never").exists()
    with pytest.raises(pipeline.InputError, match="no model"):
        pipeline.load_agent("models:/Nothing@champion")
