"""Finds the copies of a sweep's checkpoints in a local MLflow store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path

from pipeline.spec import SweepSpec
from pipeline.tracking.stores.connection import JOB, SWEEP, from_every_page, open_client, search_runs
from pipeline.tracking.stores.location import default_uri, sqlite_file


def unregistered_copies(sweep: SweepSpec, sweep_id: str, checkpoints: Mapping[str, Sequence[Path]]) -> list[Path]:
    """`checkpoints` are by job name. A run from which a model version was made keeps all of its own."""
    file = sqlite_file(uri := sweep.tracking.uri or default_uri(sweep))
    if not (file and file.exists() and sweep_id):
        return []
    client = open_client(uri)
    experiments = [each.experiment_id for each in client.search_experiments()]
    versions = " ".join(f"{each.run_id} {each.source}" for each in from_every_page(client.search_model_versions))
    copies = (
        Path(local_file_uri_to_path(run.info.artifact_uri), "checkpoints", each.name)
        for run in search_runs(client, experiments, f"tags.`{SWEEP}` = '{sweep_id}'")
        if run.info.artifact_uri.startswith("file:") and run.info.run_id not in versions
        for each in checkpoints.get(run.data.tags.get(JOB), ())
    )
    return [copy for copy in copies if copy.is_dir()]
