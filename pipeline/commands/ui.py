"""`ui` serves MLflow's UI, opened on one sweep."""

from argparse import Namespace
from pathlib import Path

from pipeline.config.resolve import sweep_settings
from pipeline.errors import InputError
from pipeline.records import SweepRecord
from pipeline.storage import store
from pipeline.sweep.overview import require_sweep
from pipeline.tracking import ui
from pipeline.tracking.stores.location import default_uri, is_server, tracking_uri, without_password


def run(arguments: Namespace) -> int:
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
