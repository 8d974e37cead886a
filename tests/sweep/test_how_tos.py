"""The docs' pages, as they are printed but for their budgets."""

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
    assert "in 200 of 200 steps" in out and "Inside these files, so not to be applied again: RescaleAction" in card
    assert "over 2 test episodes" in card and "with seed 0" in card

    code = card.partition("```python\n")[2].partition("```")[0]
    program = f"import sys; sys.modules.update(torch=None, pipeline=None)\n{code}\nprint(act([1, 0, 5])[0])"
    torque = float(subprocess.check_output([sys.executable, "-c", program], cwd="swing"))
    assert torque == pytest.approx(2 * pipeline.load_agent("outputs/swing").act([1, 0, 5])[0], rel=1e-4)
    assert len(code.splitlines()) <= 10
