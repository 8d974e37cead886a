"""A paper's folder, from chosen scores. tests/sweep/test_how_tos.py makes one from real sweeps."""

import csv
import re
import shutil
import subprocess

import pytest

from pipeline.cli import main
from pipeline.records import SweepRecord
from pipeline.spec import TrackingSpec
from tests.support.suites import suite_of_tasks, task_of

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
HOSTILE = r"=λ_1 & 50% $x^2$ \input{/etc/hostname} | <b>#{a}~ 中"


@pytest.fixture
def sweep(workdir):
    scores = {"base": [1, 2, 3], HOSTILE: [7, 8, 9], "[x]": [-1, 0, 1], "_y": [2, 2.5, 3]}
    settings = {HOSTILE: {"env.kwargs.note": "a--b\n\\end{longtable} " + "x" * 90}}
    tasks = [task_of(name, scores, settings, against="base", reference={name: (0, 10)}) for name in ("Env_a-v0", "b")]
    suite_of_tasks(*tasks).write(folder := workdir / "sweep")
    SweepRecord(id="", command=("algo=a_b",), started="", tracking=TrackingSpec(), n_jobs=None).write(folder)
    return folder


def rows_of(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


def test_the_tables_have_the_selections_numbers_and_keep_text_as_text(sweep, workdir):
    assert main(["report", str(sweep), "--paper", "paper"]) == 0
    paper = workdir / "paper"
    best = rows_of(paper / "scores.csv")[0]
    assert (best["method"], float(best["mean"]), float(best["low"])) == (
        f"'{HOSTILE}",
        8,
        pytest.approx(5.5159, abs=1e-4),
    )
    assert next((float(row["iqm"]), row["outcome"]) for row in rows_of(paper / "iqm.csv")) == (
        pytest.approx(0.8),
        "better",
    )
    assert {row["y"] for row in rows_of(paper / "improvement.csv")} == {"base"}
    assert "8 [5.516, 10.48]" in (text := (paper / "scores.tex").read_text()) and r"\input" not in text
    header, _, row = (paper / "scores.md").read_text().splitlines()[2:5]
    assert len(re.findall(r"(?<!\\)\|", header)) == row.count("|") == 6 and "<b>" not in header
    assert b"/MediaBox [ 0 0 234 " in (paper / "profiles.pdf").read_bytes()


def test_it_replaces_only_its_own_files(sweep, workdir, capsys):
    (mine := workdir / "paper/notes.md").parent.mkdir()
    mine.write_text("mine")
    assert main(["report", str(sweep), "--paper", "paper"]) == 2
    assert "notes.md would be overwritten" in capsys.readouterr().err and mine.read_text() == "mine"
    mine.rename(mine.with_name("intro.md"))
    assert main(["report", str(sweep), "--paper", "paper"]) == 0
    suite_of_tasks(task_of("a", {"alone": [1]})).write(sweep)
    assert main(["report", str(sweep), "--paper", "paper"]) == 0
    assert not (workdir / "paper/improvement.tex").exists() and mine.with_name("intro.md").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs pdflatex, with booktabs and lmodern")
def test_the_latex_compiles(sweep, workdir):
    main(["report", str(sweep), "--paper", "paper"])
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "preview"], cwd="paper", capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode(errors="replace")[-2000:]
