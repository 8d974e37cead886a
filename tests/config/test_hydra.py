"""Hydra's own settings: each works, or is refused."""

import json
import sys

import pytest
from omegaconf import OmegaConf

from pipeline.search.space import make_space
from tests.support.config import job, problem, resolved, write
from tests.support.sweeps import jobs_of

CALLBACK = """
import json
from hydra.experimental.callback import Callback

class Notes(Callback):
    def __init__(self, file):
        self.file = file

    def note(self, *values):
        with open(self.file, "a") as file:
            print(json.dumps(values), file=file)

    def on_multirun_start(self, config, **_):
        self.note("start", config.name)

    def on_job_start(self, config, **_):
        self.note("job", config.seed, config.algo.n_steps)

    def on_job_end(self, config, job_return, **_):
        self.note("result", job_return.return_value)

    def on_multirun_end(self, config, **_):
        self.note("end", json.load(open(config.hydra.runtime.output_dir + "/selection.json"))["format"])
        raise ValueError("the mail server is down")
"""


def test_callbacks_hear_of_the_sweep_once_and_of_each_job_with_its_own_config_and_result(runner, workdir, monkeypatch):
    write(workdir / "notes.py", CALLBACK)
    monkeypatch.syspath_prepend(workdir)
    write(workdir / "mine.yaml", "hydra.callbacks.notes: {_target_: notes.Notes, file: notes.txt}")
    first, second = jobs_of(runner.sweep("experiment=mine.yaml", "seed=0,1"))
    assert list(map(json.loads, (workdir / "notes.txt").read_text().splitlines())) == [
        ["start", "sweep"],
        *(["job", 0, 32], ["result", first.result.test_mean], ["job", 1, 32], ["result", second.result.test_mean]),
        ["end", "selection"],
    ]
    assert "hydra.callbacks.notes raised ValueError: the mail server is down" in runner.last.out
    (workdir / "notes.py").unlink()
    assert "~hydra.callbacks.NAME" in runner("resume", "outputs/sweep", expect=2).err
    assert "hydra.callbacks.x: " in runner("check", "+hydra.callbacks.x._target_=notes.Nope", expect=2).err


@pytest.mark.parametrize("entry", ["file://extra/conf", "pkg://extra.conf"])
def test_a_search_path_adds_groups_experiments_and_presets(workdir, monkeypatch, entry):
    write(workdir / "extra/__init__.py", "")
    write(workdir / "extra/conf/env/mine.yaml", "id: Acrobot-v1\nkwargs: {country: NO}")
    write(workdir / "extra/conf/experiment/low.yaml", "algo.gamma: 0.5")
    monkeypatch.syspath_prepend(workdir)
    monkeypatch.delitem(sys.modules, "extra", raising=False)
    spec = job(f"hydra.searchpath=[{entry}]", "env=mine", "experiment=low")
    assert (spec.env.kwargs, spec.algo.arguments["gamma"]) == ({"country": "NO"}, 0.5)


def test_resolvers_and_vars_give_plain_values():
    OmegaConf.register_new_resolver("twice", lambda value: 2 * value, replace=True)
    words = ["algo.policy_kwargs.net_arch=[${vars.width},'${twice:${vars.width}}']", "env.kwargs.year=${now:%Y}"]
    small, large = resolved("-m", "vars.width=8,16", *words).jobs
    assert small.name == job("algo.policy_kwargs.net_arch=[8,16]", words[1]).name != large.name

    search = resolved(
        "-m",
        "search.trials=2",
        "vars.width=8",
        "vars.width=8,16",
        "vars.depth=3",
        "algo.n_epochs=${vars.depth}",
        words[0],
    )
    assert make_space(search, search.jobs[0]).specs({"vars.width": 16})[0].algo.policy_kwargs == {"net_arch": [16, 32]}


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("vars.widht=8", "nothing refers to it"),
        ("env.kwargs.x=${mine:1}", "hydra_plugins/"),
        ("hydra.searchpath=[file://nowhere]", "there is no config folder nowhere"),
        ("hydra.job.chdir=true", "current directory"),
        ("hydra.verbose=true", "job.log"),
        ("hydra/job_logging=default", "job.log"),
        ("hydra.sweeper.max_batch_size=2", "n_jobs"),
        ("hydra.sweep.subdir=x", "output_dir"),
        ("hydra.launcher.batch_size=4", "launched alone"),
        ("hydra.help.header=x", "no effect"),
        ("hydra.job.config_name=x", "no effect"),
    ],
)
def test_what_would_do_nothing_is_refused(word, expected):
    assert expected in problem(word)
