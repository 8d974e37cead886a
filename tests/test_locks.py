"""Locks and reads on a network disk. `scripts/slurm.py` has a real one whose locks hold only within a node."""

import errno
import socket
import threading
import time
from pathlib import Path

import pytest

from pipeline.records import Job, Progress
from pipeline.storage import locks, store


def lease_from_another_node(folder, age=0.0):
    (folder / ".lock").touch()
    store.write_text(folder / ".lease", f"{time.time() - age} other-{socket.gethostname()}")


def test_another_nodes_lease_counts_as_a_claim_until_it_runs_out(tmp_path):
    lease_from_another_node(tmp_path, age=locks.LEASE_SECONDS - 1)
    with locks.claim(tmp_path, waits=False) as is_ours:
        assert not is_ours and locks.is_claimed(tmp_path) and (tmp_path / ".lease").exists()
    with locks.claim(tmp_path) as is_ours:
        assert is_ours and (tmp_path / ".lease").read_text().endswith(f" {socket.gethostname()}")
    assert not locks.is_claimed(tmp_path) and not (tmp_path / ".lease").exists()


def test_a_claim_is_refused_as_soon_as_the_other_node_renews_its_lease(tmp_path):
    lease_from_another_node(tmp_path)
    threading.Timer(0.2, lease_from_another_node, [tmp_path]).start()
    with locks.claim(tmp_path) as is_ours:
        assert not is_ours


def test_a_lease_is_renewed_also_after_its_folder_is_renamed(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.01)
    (draft := tmp_path / "draft").mkdir()
    with locks.claim(draft):
        first = (lease := draft.rename(tmp_path / "sweep") / ".lease").read_text()
        while lease.read_text() == first:
            time.sleep(0.02)
    assert not lease.exists()


@pytest.mark.parametrize("read", [lambda job: job.progress.step, lambda job: job.result.timesteps, Job.metrics])
def test_a_stale_handle_is_retried(tmp_path, monkeypatch, read):
    (job := Job(tmp_path)).report_progress(Progress(step=7))
    job.end_early("interrupted")
    job.report_progress(Progress(step=7))
    job.metrics_file.write_text('{"step": 7, "time": 0}\n')
    expected, faults, real_open = read(job), [errno.ESTALE] * 2, Path.open

    def stale_open(path, *arguments):
        if faults:
            raise OSError(faults.pop(), "Stale file handle")
        return real_open(path, *arguments)

    monkeypatch.setattr(Path, "open", stale_open)
    assert read(job) == expected and not faults
