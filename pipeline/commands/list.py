"""`list` shows the state of each sweep in a folder."""

import json
from argparse import Namespace
from pathlib import Path

from pipeline.sweep.overview import sweeps_in


def run(arguments: Namespace) -> int:
    sweeps = sweeps_in(Path(arguments.folder.removeprefix("output_dir=")).expanduser().resolve())
    if arguments.json:
        print(json.dumps(sweeps, indent=1))
    else:
        from pipeline.console.overviews import show_list
        from pipeline.console.terminal import Terminal

        show_list(sweeps, Terminal())
    return 0
