import json
import math
import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pipeline.storage import store

KEYS = st.text(max_size=3) | st.integers() | st.sampled_from(["$float", "$items"])
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    store.write_text(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), store.staged(tmp_path / "a.txt") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert names(tmp_path) == ["a.txt"]
    assert (tmp_path / "a.txt").read_text() == "old"


def test_a_failed_folder_never_appears(tmp_path):
    with pytest.raises(OSError), store.staged(tmp_path / "agent") as draft:
        draft.mkdir()
        (draft / "half").touch()
        raise OSError
    assert names(tmp_path) == []


def test_a_copied_folder_replaces_the_old_one_whole(tmp_path):
    store.write_text(tmp_path / "source/new", "")
    store.write_text(tmp_path / "target/stale", "")
    store.copy_folder(tmp_path / "source", tmp_path / "target")
    assert names(tmp_path) == ["source", "target"]
    assert names(tmp_path / "target") == ["new"]


def test_a_file_reaches_the_disk_before_it_has_its_name_and_its_name_does_too(tmp_path, monkeypatch):
    flushed, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (flushed.append(Path(f"/proc/self/fd/{fd}").resolve()), fsync(fd)))
    store.write_text(tmp_path / "passing", "", durable=False)
    store.write_text(tmp_path / "result.json", "{}")
    assert len(flushed) == 2 and flushed[0].name.startswith(".draft") and flushed[1] == tmp_path


@given(PLAIN)
@example({1: math.inf, "$float": [-math.inf]})
def test_plain_data_survives_strict_json(value):
    text = json.dumps(store.to_strict_json(value), allow_nan=False)
    assert store.from_strict_json(json.loads(text)) == value


@pytest.mark.parametrize(("a", "b"), [("a", "b"), (1, 2), (1, "b")])
def test_a_fingerprint_follows_values_and_not_the_order_of_keys(a, b):
    assert store.fingerprint({"k": {a: 1, b: 2}}) == store.fingerprint({"k": {b: 2, a: 1}})
    assert store.fingerprint({"k": {a: 1, b: 2}}) != store.fingerprint({"k": {a: 2, b: 1}})


@pytest.mark.parametrize(
    ("text", "expected"), [("ALE/Pong-v5", "ALE-Pong-v5"), ("../..", "env"), ("x" * 99 + "y", "x" * 39 + "y")]
)
def test_a_slug_is_one_short_part_of_a_path(text, expected):
    assert store.slug(text) == expected
