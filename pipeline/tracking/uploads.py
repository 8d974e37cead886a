"""Uploads a run's artifacts. They are in another store than its metrics, and the two fail separately."""

import time
from collections.abc import Iterable
from pathlib import Path

from mlflow import MlflowClient

from pipeline.storage import store


class Uploads:
    """Logs files and folders at the places that they have within `home`, and again whenever they are rewritten."""

    def __init__(self, client: MlflowClient, run_id: str, home: Path) -> None:
        self._client, self._run_id, self._home = client, run_id, home
        self._sent: dict[Path, int] = {}
        self.failed: dict[Path, Exception] = {}
        self.seconds_lost = 0.0  # on uploads that failed

    def send(self, paths: Iterable[Path], timeout: float) -> None:
        """Gives up on the rest once failures have taken `timeout` seconds."""
        self.failed, self.seconds_lost = {}, 0.0
        for path in paths:
            started = time.monotonic()
            try:
                if self._sent.get(path) != (written := path.stat().st_mtime_ns):
                    if self.seconds_lost >= timeout:
                        raise TimeoutError("other uploads kept failing")
                    place = None if path.parent == self._home else store.relative(path.parent, self._home)
                    self._client.log_artifact(self._run_id, str(path), place)
                    self._sent[path] = written
            except Exception as error:
                if path.exists():  # or a resumed job is writing it anew this instant
                    self.failed[path] = error
                    self.seconds_lost += time.monotonic() - started
