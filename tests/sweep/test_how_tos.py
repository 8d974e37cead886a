"""The docs' pages, as they are printed but for their budgets."""

import csv
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from tests.support.pages import blocks, commands
from tests.support.processes import ROOT
from tests.support.sweeps import only_task

BRIEF = ("train.total_timesteps=120", "train.checkpoint_every=1000", "n_jobs=1")
BRIEF += ("eval.episodes=2", "eval.max_episodes=2", "eval.test_episodes=2")


def test_the_tutorial(runner, workdir, capsys):
    *listings, use = blocks("tutorial.md", "python")
    for name, listing in zip(("tank.py", "controller.py"), listings, strict=True):
        assert Path(shutil.copy(ROOT / "docs/examples" / name, workdir)).read_text().endswith(listing)
    check, train, extend, more_seeds, export = commands("tutorial.md")
    assert "Warning" not in runner(*check).out

    runner(*train, *BRIEF, "algo=sac", "seed=0", "train.engine=sb3")
    (pi,) = only_task(runner.folder("tank")).baselines
    assert pi.difference < 0 and -10 < pi.test_mean < 0  # the PI controller works, and the agent has hardly trained
    runner(*extend, "train.total_timesteps=130")
    runner(*more_seeds[:-1], "seed=1")
    assert only_task(runner.folder("tank")).configs[0].seeds == (0, 1)

    exec(use, {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("59 ")
    runner(*export)
    assert (workdir / "tank_agent/model_card.md").exists()


def test_comparing_two_ideas(runner, workdir):
    shutil.copy(ROOT / "docs/examples/corridor.py", workdir)
    (command,) = commands("comparing.md")
    runner(*command, *BRIEF, "compare.max_seeds=3")
    assert [len(config.seeds) for config in only_task(runner.folder("ideas")).configs] == [3, 3]


def test_a_slow_simulator(runner):
    check, train, status = commands("slow-simulator.md")
    assert "Nothing blocks" in runner(*check).out
    runner(*train, *BRIEF)
    assert "slow: finished" in runner(*status).out


def test_coming_from_an_sb3_script(runner):
    exec(blocks("from-sb3.md", "python")[0], {})
    train, evaluate = commands("from-sb3.md")
    runner(*train, *BRIEF)
    runner(*evaluate, "name=both", *BRIEF[2:])
    assert len(only_task(runner.folder("both")).configs) == 2


def test_shipping_a_file_that_onnxruntime_alone_runs_on_the_raw_env(runner, workdir):
    train, export = commands("shipping.md")[:2]
    runner(*train, *BRIEF, "algo.n_steps=32")
    out, card = runner(*export).out, (workdir / "swing/model_card.md").read_text()
    assert "in 200 of 200 steps" in out and "needs onnxruntime 1.14 or later" in card
    assert "over 2 test episodes" in card and "with seed 0" in card

    code = card.partition("```python\n")[2].partition("```")[0]
    program = f"import sys; sys.modules.update(torch=None, pipeline=None)\n{code}\nprint(act([1, 0, 5])[0])"
    torque = float(subprocess.check_output([sys.executable, "-c", program], cwd="swing"))
    assert torque == pytest.approx(pipeline.load_agent("outputs/swing").act([1, 0, 5])[0], rel=1e-4)
    assert len(code.splitlines()) <= 10


@pytest.mark.long
def test_improving_on_a_pid_controller(runner, workdir):
    shutil.copy(ROOT / "docs/examples/cold_store.py", workdir)
    assert [Path(shutil.copy(ROOT / "docs/examples/cold_store.yaml", workdir)).read_text()] == blocks(
        "controller.md", "yaml"
    )
    runpy.run_path("cold_store.py", run_name="__main__")
    check, train, trace, grid, export = commands("controller.md")
    assert "Warning" not in runner(*check).out
    brief = [word for word in train if not word.startswith("auto.time")]
    runner(*brief, "auto.steps=6000", "train.cloning_steps=200", *BRIEF[2:])
    task = only_task(runner.folder("cold"))
    assert task.best.limits[0].is_kept and task.best.test_mean == pytest.approx(task.baselines[0].test_mean, rel=0.15)
    runner(*trace)
    assert "The action power_kW" in (workdir / "trace/trace.html").read_text() and (workdir / "trace/pi.csv").exists()
    assert "Its worst score is" in runner(*grid, "n_jobs=1").out
    runner(*export)
    assert "POLICY_IN_INSIDE_C = 0" in (workdir / "firmware/policy.h").read_text()


def test_from_a_method_to_a_paper(runner, workdir):
    (listing,), (suite,) = blocks("paper.md", "python"), blocks("paper.md", "yaml")
    assert Path(shutil.copy(ROOT / "docs/examples/spo.py", workdir)).read_text() == listing
    (workdir / "suite.yaml").write_text(suite)
    check, search, main, ablation, *reports = commands("paper.md")
    brief = (
        *BRIEF,
        "train.checkpoint_every=60",
        "algo.n_steps=16",
        "env.n_envs=2",
        "env.max_episode_steps=30",
        "n_jobs=2",
    )
    assert "Nothing blocks" in runner(*check).out

    out = runner(*search, *brief, "search.trials=2", "search.finalists=1", "search.fresh_seeds=2").out
    tuning = pipeline.load_sweep(runner.folder("tuning"))
    assert (
        "With a budget of 2 trials for each algorithm" in tuning.selection.verdict and "2 trials of spo.py:SPO" in out
    )
    assert [len(task.configs) for task in tuning.selection.tasks] == [4, 4]
    assert len(list(tuning.folder.glob("trials/*"))) == 2 * 2 * 2

    runner(*main, "seed=10,11")
    sweep = pipeline.load_sweep(runner.folder("main"))
    assert {each.label: bool(each.against_baseline) for each in sweep.selection.across_tasks} == {
        "ppo": False,
        "spo.py:SPO": True,
    }
    assert all(job.result.best_step == job.result.timesteps and len(job.checkpoints) > 1 for job in sweep.jobs)
    results, curves, episodes = sweep.results(), sweep.curves(), sweep.episodes()
    for frame in (curves, episodes):
        assert len(frame.merge(results, on=["job", "config", "task"])) == len(frame) > 0
    assert set(curves[curves.metric == "spo/ratio"].config) == {"spo.py:SPO"}

    runner(*ablation, "seed=0", "env.id=CartPole-v1")
    assert {each.key for each in only_task(runner.folder("ablation")).effects} == {
        "algo.normalize_advantage",
        "algo.gae_lambda",
    }
    for report in reports:
        runner(*report)
    names = {file.name for file in (workdir / "paper/main").iterdir()}
    assert names >= {"scores.tex", "iqm.md", "improvement.csv", "profiles.pdf", "learning_curves.pdf", "seeds.csv"}
    assert (workdir / "paper/ablation/effects.tex").exists()

    shutil.rmtree(runner.folder("tuning"))  # the printed command reads the sweep's own copies of its files
    command = next(line for line in (workdir / "paper/main/versions.csv").read_text().splitlines() if "conf/" in line)
    assert "Nothing blocks" in runner("check", *shlex.split(next(csv.reader([command]))[1])[3:]).out
