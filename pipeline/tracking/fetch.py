"""Brings back what MLflow holds: `runs:/<id>[/path]`, `models:/<name>@<alias>`, `mlflow:<experiment>`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow.artifacts import download_artifacts
from mlflow.utils.file_utils import local_file_uri_to_path

from pipeline.errors import InputError, suggest
from pipeline.spec import SweepSpec
from pipeline.storage import store
from pipeline.tracking.model import AGENT_FOLDER
from pipeline.tracking.registry import files_of
from pipeline.tracking.stores.connection import JOB, SWEEP, TRIAL, cause, open_client, search_runs
from pipeline.tracking.stores.location import sqlite_file, tracking_uri, without_password


class ArtifactFetcher:
    """Artifacts on this machine are read in place. Others are downloaded into `scratch`."""

    def __init__(self, sweep: SweepSpec, scratch: Path | None = None) -> None:
        self._uri, self._scratch = tracking_uri(sweep), scratch or store.cache_folder() / "downloads"
        if (file := sqlite_file(self._uri)) and not file.exists():
            raise InputError(f"there is no MLflow store at {file}. Set MLFLOW_TRACKING_URI or tracking.uri.")
        with self._explained("its store"):
            self._client = open_client(self._uri)

    def folder(self, source: str) -> Path:
        """Returns the folder that a run or a model stands for. A sweep's run has its winners, but not its jobs."""
        with self._explained(source):
            if found := re.fullmatch(r"models:/([^/@]+)([/@])([^/@]+)", source):
                return self._local(files_of(self._client, self._model_version(*found.groups()))) / "data" / AGENT_FOLDER
            if found := re.fullmatch(r"runs:/(\w+)(/.*)?", source):
                return self._local(self._client.get_run(found[1]).info.artifact_uri + (found[2] or ""))
        raise InputError(f"{source} names no single agent. Write runs:/ID, models:/NAME@ALIAS or models:/NAME/1.")

    def folders(self, source: str) -> dict[str, Path]:
        """Returns the folders of an experiment's or a sweep's jobs by URI, without trials. Other sources give one."""
        with self._explained(source):
            runs = (run for run in self._runs(source) if JOB in run.data.tags and TRIAL not in run.data.tags)
            jobs = {f"runs:/{run.info.run_id}": run for run in runs}
            if jobs or source.startswith("mlflow:"):
                return {uri: self._local(run.info.artifact_uri) for uri, run in jobs.items()}
        return {source.rstrip("/"): self.folder(source)}

    def _runs(self, source: str) -> Iterator[Any]:
        if source.startswith("mlflow:"):
            name = source.removeprefix("mlflow:")
            if (experiment := self._client.get_experiment_by_name(name)) is None:
                names = (found.name for found in self._client.search_experiments())
                raise InputError(f"{source}: there is no such experiment. {suggest(name, names)}")
            yield from search_runs(self._client, [experiment.experiment_id])
        elif found := re.fullmatch(r"runs:/(\w+)/?", source):
            run = self._client.get_run(found[1])
            if SWEEP in run.data.tags and JOB not in run.data.tags:
                condition = f"tags.`mlflow.parentRunId` = '{run.info.run_id}'"
                yield from search_runs(self._client, [run.info.experiment_id], condition)

    def _model_version(self, name: str, separator: str, which: str) -> Any:
        names = [model.name for model in self._client.search_registered_models(max_results=1000)]
        if name not in names and len(names) < 1000:
            fix = suggest(name, names) if names else "It has none."
            raise InputError(f"the registry has no model {name}. {fix}")
        if separator == "@" or which == "latest":
            return self._client.get_model_version_by_alias(name, which)
        return self._client.get_model_version(name, which)

    def _local(self, uri: str) -> Path:
        if uri.startswith(("file:", "/")):
            return Path(local_file_uri_to_path(uri))
        with store.staged(folder := self._scratch / store.sha256(f"{self._uri} {uri}".encode())[:16]) as draft:
            found = download_artifacts(uri, dst_path=str(draft), tracking_uri=self._uri)
        return folder / Path(found).relative_to(draft)

    @contextmanager
    def _explained(self, source: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            where = without_password(self._uri)
            raise InputError(f"MLflow at {where} cannot give {source}: {cause(error)}") from None
