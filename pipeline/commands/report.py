"""`report` writes one page for one sweep or several."""

import re
from argparse import Namespace
from pathlib import Path

from pipeline.errors import InputError
from pipeline.report.page import REPORT, write_report

_NOT_HTML = r"\.(pdf|(doc|ppt|xls)x?|od[pst]|rtf|md|rst|txt|tex|[ct]sv|jsonl?|ya?ml|png|jpe?g|svg|ipynb|zip)"


def run(arguments: Namespace) -> int:
    folders = list(dict.fromkeys(folder.resolve() for folder in arguments.sweeps))
    file = arguments.out or (arguments.sweeps[0] if len(folders) == 1 else Path()) / REPORT
    if file.is_dir():
        raise InputError.of("--out", f"{file} is a folder. Name a file, such as {file / REPORT}.")
    if re.fullmatch(_NOT_HTML, file.suffix.lower()):
        fix = f"Name it {file.with_suffix('.html')}. For a PDF, print that page from a browser."
        raise InputError.of("--out", f"the report is an HTML page, not a {file.suffix} file. {fix}")
    write_report(folders, file.resolve())
    print(f"Wrote {file}")
    return 0
