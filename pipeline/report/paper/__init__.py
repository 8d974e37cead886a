"""Writes a paper's folder from sweeps. `tables` and `figures` have the content, and `formats` has the markup."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import InputError
from pipeline.report.paper import figures, formats, tables
from pipeline.report.paper.results import Results
from pipeline.report.sweeps import commands_of, read_sweeps
from pipeline.storage import store

PREVIEW = "preview.tex"
_LISTING = ".paper"  # names the files that were written last time, which are the only ones that may be replaced


def write_paper(folders: Sequence[Path], out: Path) -> None:
    _, selection, home = read_sweeps(folders, out)
    if not selection.tasks:
        raise InputError("nothing could be scored in these sweeps, so there is nothing to put in a paper.")
    results = Results.of(selection, home)
    made_tables = list(tables.all_tables(results, [command for folder in folders for command in commands_of(folder)]))
    made_figures = list(figures.all_figures(results))
    texts = {PREVIEW: formats.preview(made_tables, made_figures)}
    for table in made_tables:
        texts |= {f"{table.name}.tex": formats.latex(table), f"{table.name}.md": formats.markdown(table)}
    data = {each.name: each.data for each in made_figures} | {each.name: each.data for each in made_tables}
    texts |= {f"{name}.csv": formats.as_csv(rows) for name, rows in data.items() if rows}
    files = {name: text.encode() for name, text in texts.items()} | {f"{f.name}.pdf": f.pdf for f in made_figures}
    ours = set((out / _LISTING).read_text().split()) if (out / _LISTING).exists() else set()
    if foreign := sorted(name for name in files.keys() - ours if (out / name).exists()):
        raise InputError.of("--paper", f"{store.shown(out / foreign[0])} would be overwritten. Name a new folder.")
    store.write_text(out / _LISTING, "\n".join(sorted({*ours, *files})))
    for name, content in files.items():
        with store.staged(out / name) as draft:
            draft.write_bytes(content)
    for stale in (file for file in out.iterdir() if file.name in ours - files.keys()):
        stale.unlink()
    store.write_text(out / _LISTING, "\n".join(sorted(files)))
