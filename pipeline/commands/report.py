"""`report` writes one page for one sweep or several, or a paper's tables and figures."""

import re
from argparse import Namespace
from pathlib import Path

from pipeline.errors import InputError
from pipeline.records import REPORT
from pipeline.report.page import write_report
from pipeline.report.paper import PREVIEW, write_paper

_NOT_HTML = r"\.(pdf|(doc|ppt|xls)x?|od[pst]|rtf|md|rst|txt|tex|[ct]sv|jsonl?|ya?ml|png|jpe?g|svg|ipynb|zip)"


def run(arguments: Namespace) -> int:
    folders = list(dict.fromkeys(folder.resolve() for folder in arguments.sweeps))
    if paper := arguments.paper:
        if paper.exists() and not paper.is_dir():
            raise InputError.of("--paper", f"{paper} is a file. Name a folder.")
        write_paper(folders, paper.resolve())
        print(f"Wrote the tables and figures to {paper}. To see them all, run pdflatex {PREVIEW} there.")
        if not arguments.out:
            return 0
    file = arguments.out or (arguments.sweeps[0] if len(folders) == 1 else Path()) / REPORT
    if file.is_dir():
        raise InputError.of("--out", f"{file} is a folder. Name a file, such as {file / REPORT}.")
    if re.fullmatch(_NOT_HTML, file.suffix.lower()):
        fix = f"Name it {file.with_suffix('.html')}. For a PDF, print that page from a browser."
        raise InputError.of("--out", f"the report is an HTML page, not a {file.suffix} file. {fix}")
    write_report(folders, file.resolve())
    print(f"Wrote {file}")
    return 0
