import json
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pipeline import store
from pipeline.errors import PipelineError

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


def test_a_document_reads_back_without_its_stamp(tmp_path):
    store.write_document(tmp_path / "r.json", "result", {"name": "größe"})
    assert store.read_document(tmp_path / "r.json", "result") == {"name": "größe"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read: No such file"),
        ('{"format": "res', "is damaged"),
        ("[]", "is not in the result format"),
        ('{"format": "agent", "version": 1}', "is not in the result format"),
        ('{"format": "result", "version": 99}', "is in result format version 99, .* Upgrade"),
    ],
)
def test_an_unreadable_document_is_refused_by_name(tmp_path, text, message):
    if text:
        (tmp_path / "r.json").write_text(text)
    with pytest.raises(PipelineError, match=f"r.json {message}"):
        store.read_document(tmp_path / "r.json", "result")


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
