"""The verbs that look after stored sweeps, and train nothing."""

import json
import re
from argparse import Namespace
from pathlib import Path

from pipeline import store
from pipeline.errors import InputError

_MLFLOWS_OWN = r"artifacts|mlflow\.db.*"
_NOT_HTML = r"\.(pdf|(doc|ppt|xls)x?|od[pst]|rtf|md|rst|txt|tex|[ct]sv|jsonl?|ya?ml|png|jpe?g|svg|ipynb|zip)"


def list_sweeps(arguments: Namespace) -> int:
    from pipeline.sweep.listing import sweeps_in

    sweeps = sweeps_in(Path(arguments.folder.removeprefix("output_dir=")).expanduser().resolve())
    if arguments.json:
        print(json.dumps(sweeps, indent=1))
    else:
        from pipeline.console.overviews import show_list
        from pipeline.console.terminal import Terminal

        show_list(sweeps, Terminal())
    return 0


def status(arguments: Namespace) -> int:
    from pipeline.console.overviews import show_status
    from pipeline.console.terminal import Terminal
    from pipeline.sweep.status import status_of

    facts = status_of(store.sweep_path(arguments.sweep))
    if arguments.json:
        print(json.dumps(facts, indent=1))
    else:
        show_status(facts, Terminal())
    return 0


def clean(arguments: Namespace) -> int:
    from rich.filesize import decimal

    from pipeline.console.terminal import Terminal
    from pipeline.sweep.clean import locked_for_cleaning, removable, remove, require_cleanable
    from pipeline.sweep.listing import size_of

    named, terminal, total = list(map(store.sweep_path, arguments.sweeps)), Terminal(), 0
    sweeps = [each for each in named if len(named) == 1 or not re.fullmatch(_MLFLOWS_OWN, each.name)]  # of outputs/*
    for folder in sweeps:
        require_cleanable(folder, only_best := arguments.keep == "best")
    for folder in sweeps:
        with locked_for_cleaning(folder, only_best):
            kinds = removable(folder, only_best)
            terminal.say(f"{store.shown(folder)}{'' if kinds else ': nothing to remove'}", "bold")
            for kind, paths in kinds.items():
                total += (size := sum(map(size_of, paths)))
                terminal.say(f"  {decimal(size)}: {kind} ({len(paths):,})")
                for path in paths if arguments.yes else ():
                    remove(path)
    terminal.say(f"Freed {decimal(total)}." if arguments.yes else f"With --yes, this would free {decimal(total)}.")
    if arguments.keep == "all":
        terminal.say("--keep best also removes the checkpoints that no job picked, but for a game's.", "dim")
    return 0


def report(arguments: Namespace) -> int:
    from pipeline.report.page import REPORT, write_report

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


def ui(arguments: Namespace) -> int:
    from pipeline.config.resolve import sweep_settings
    from pipeline.records import SweepRecord
    from pipeline.sweep.listing import require_sweep
    from pipeline.tracking import ui
    from pipeline.tracking.location import default_uri, is_server, tracking_uri, without_password

    named = [word for word in arguments.words if "=" not in word or Path(word).is_dir()]
    sweep, record = sweep_settings([word for word in arguments.words if word not in named]), None
    if len(named) > 1:
        raise InputError("ui opens on one sweep. Clear the page's filter to see the others.")
    for folder in (store.sweep_path(Path(each)) for each in named):
        require_sweep(folder)
        record, sweep = SweepRecord.read(folder), sweep.replace(output_dir=str(folder.parent))
        uri = sweep.tracking.uri or record.tracking.uri or default_uri(sweep)
        sweep = sweep.replace(tracking=sweep.tracking.replace(uri=uri))
    if is_server(uri := tracking_uri(sweep)):
        print(f"The tracking server has a UI of its own: {without_password(uri)}{ui.page_on_server(uri, record)}")
        return 0
    page, port = ui.first_page(uri, record), ui.free_port(arguments.port)
    print(f"MLflow's UI is starting, and Ctrl-C stops it. Open http://{ui.HOST}:{port}{page}", flush=True)
    return ui.serve(uri, port)
