"""Finds each sweep's state. It reads plain JSON, since the schema takes long to import."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.errors import InputError, PipelineError, suggest
from pipeline.storage import formats, locks, store


def require_sweep(folder: Path) -> None:
    if not (folder / "sweep.json").exists():
        near = suggest(folder.name, (path.parent.name for path in folder.parent.glob("*/sweep.json")), otherwise="")
        near = f"Did you mean outputs/{folder.name}?" if Path("outputs", folder.name, "sweep.json").exists() else near
        raise InputError(f"{store.shown(folder)} is not a sweep's folder. {near or 'Name one, such as outputs/NAME.'}")


def sweeps_in(root: Path) -> list[dict[str, Any]]:
    """The latest last."""
    if not root.is_dir():
        raise InputError(f"there is no folder {store.shown(root)}. Run a sweep first, or set output_dir=DIR.")
    return sorted((overview(file.parent) for file in root.glob("[!.]*/sweep.json")), key=lambda each: each["started"])


def overview(folder: Path, is_claimed_by_us: bool = False) -> dict[str, Any]:
    """`best` is empty while the selection does not cover the sweep as it now is."""
    facts = {"name": folder.name, "folder": str(folder), "state": "damaged", "started": "", "command": []}
    facts |= {"jobs": 0, "finished": 0, "failed": 0, "best": [], "bytes": size_of(folder)}  # type: ignore[dict-item]
    with suppress(PipelineError, LookupError, TypeError):
        return facts | _progress(folder, formats.read_json(folder / "sweep.json", "sweep"), is_claimed_by_us)
    return facts


def _progress(folder: Path, record: dict[str, Any], is_claimed_by_us: bool) -> dict[str, Any]:
    jobs = [folder / "jobs" / name for name in record["jobs"]]
    statuses = [_read(job, "result").get("status") for job in jobs]
    selection = _read(folder, "selection")
    known = {job for task in selection.get("tasks", ()) for config in task["configs"] for job in config["jobs"]}
    known |= {part for failure in selection.get("failed", ()) for part in failure["source"].split("/")}
    is_selected = bool(selection) and {*statuses} <= {"finished", "failed"} and known >= record["jobs"].keys()
    is_selected &= _read(folder, "auto").get("is_over", True)
    busy = [job for job, status in zip(jobs, statuses, strict=True) if status is None]  # as under Slurm
    busy += [] if is_claimed_by_us else [folder]
    state = "interrupted" if not is_selected else "failed" if selection["failed"] else "finished"
    return {
        "state": "running" if any(os.access(each, os.W_OK) and locks.is_claimed(each) for each in busy) else state,
        "started": record["started"],
        "command": [*record.get("earlier_commands", ()), record["command"]][0],
        "jobs": len(jobs),
        "finished": statuses.count("finished"),
        "failed": statuses.count("failed"),
        "best": list(_winners(selection)) if is_selected else [],
    }


def _winners(selection: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for task in selection["tasks"]:
        best = {key: task["best"].get(key) for key in ("label", "test_mean", "test_interval", "unreliable")}
        yield {"task": task["name"], **best}


def _read(folder: Path, kind: str) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    try:
        return formats.read_json(folder / f"{kind}.json", kind)
    except PipelineError:
        return {}


def size_of(path: Path | str) -> int:
    """Of a file, or of all that is in a folder, which may be changing meanwhile."""
    total = 0
    with suppress(OSError):
        try:
            entries = list(os.scandir(path))
        except NotADirectoryError:
            return os.lstat(path).st_size
        for entry in entries:
            with suppress(OSError):
                total += size_of(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat().st_size
    return total
