import csv
import re
from html.parser import HTMLParser

from pipeline.selection.wording.tables import leaderboard
from tests.support.config import write
from tests.support.sweeps import FAULTY, mlflow_client, mlflow_runs, only_task


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_has_the_verdict_charts_failures_and_command(runner):
    faults = ("env.kwargs.fault=null,raise", "env.kwargs.after=100", "eval.env_kwargs.fault=null")
    folder = runner.sweep(FAULTY, "seed=0,1", *faults, expect=1)

    page = Page(folder / "report.html")
    for part in (only_task(folder).verdict, "the gearbox jammed", "python -m pipeline -m", "seed=0,1"):
        assert part in page.text
    assert page.tags.count("svg") == 2 + 8 + 2 * 6  # the scores, the training metrics, and two episodes
    assert all(link.startswith("#") for link in page.links)

    task, runs = only_task(folder), [run.data.tags for run in mlflow_runs(folder.parent)]
    (described,) = (tags["mlflow.note.content"] for tags in runs if "mlflow.note.content" in tags)
    assert f"**Best agent on {task.name}:** {task.best.label}, after {task.best.step} steps" in described
    assert "**Failures: 2.**" in described and described.count("the gearbox jammed") == 2
    keys = re.findall(r'background: (#\w+)"></span>([^<]+)', (folder / "report.html").read_text())
    in_mlflow = {(tags["mlflow.runColor"], tags["config"].partition(" on ")[0]) for tags in runs if "config" in tags}
    assert len(set(keys)) == 1 and set(keys) < in_mlflow and len(dict(in_mlflow)) == 2


def test_a_report_on_several_sweeps_pools_the_seeds_of_a_config_once(runner, workdir):
    first, second = runner.sweep("seed=0,1", name="a"), runner.sweep("algo=a2c,ppo", "seed=1,2", name="b")
    whole = runner.sweep("seed=0,1,2", name="whole")
    runner("report", first, second)

    text = Page(workdir / "report.html").text
    assert "".join(leaderboard(only_task(whole))[1][0][1:3]) in text and leaderboard(only_task(whole))[1][0][-1] in text
    assert "a2c" in text
    assert "not a sweep" in runner("report", "outputs", expect=2).err
    assert "Name it r.html" in runner("report", first, "--out", "r.pdf", expect=2).err
    assert not (workdir / "r.pdf").exists()


def test_users_text_stays_text(runner, workdir):
    nasty = ["<script>alert(1)<", "=1+1", 'ünï "名前" [b]$x^$']
    source = "from tests.support.envs import Steady\ndef 迷路(**kwargs):\n    return Steady()\n"
    write(workdir / "=<i>.py", source)
    values = ",".join(f"'{text}'" for text in nasty)
    name = '<script>"it\'s" =1+1 名前'
    words = ("env.id='=<i>.py:迷路'", f"env.kwargs.名={values}", "eval.env_kwargs.名='<script>'")
    folder = runner.sweep(*words, name=name)

    page = Page(folder / "report.html")
    assert not {"script", "i"} & set(page.tags)
    assert all(text in page.text and text in runner.last.out for text in (*nasty, name))
    rows = list(csv.DictReader((folder / "leaderboard.csv").open(encoding="utf-8-sig")))
    assert sorted(row["label"] for row in rows) == sorted(f"ppo 名={text}" for text in nasty)
    runs = mlflow_runs(folder.parent)
    assert {run.data.params.get("env.kwargs.名", run.info.run_name) for run in runs} == {*nasty, name}
    assert len(mlflow_client(folder.parent).search_model_versions()) == 1
