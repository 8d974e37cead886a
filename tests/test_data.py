import os
import time

import pytest

from pipeline import data
from pipeline.data import DataHasher
from pipeline.errors import InputError
from tests.support.config import write
from tests.support.jobs import tiny_spec


def recorded(started=float("inf"), **env):
    return DataHasher().record(tiny_spec(env=env), started)


def test_files_folders_and_globs_count_wherever_the_kwargs_name_them(workdir):
    for name in ("a.csv", "maps/1.txt", "maps/.hidden", "parts/x.bin", "extra.db"):
        write(workdir / name, name)
    os.mkfifo("port")
    kwargs = {
        "files": [{"path": "a.csv"}],
        "maps": "maps",
        "parts": "parts/*.bin",
        "port": "port",
        "home": ".",
        "q": "*",
    }
    before = recorded(kwargs=kwargs, data="extra.db").data.training
    assert list(before) == ["a.csv", "extra.db", "maps", "parts/*.bin"]
    write(workdir / "maps/.hidden", "other")
    write(workdir / "parts/y.bin", "")
    os.utime("a.csv", (0, 0))
    assert DataHasher().changed(before, tiny_spec().env) == ["parts/*.bin"]


def test_what_is_written_during_the_check_or_listed_is_no_data(workdir):
    write(workdir / "logs/1", "")
    os.utime(write(workdir / "cache", ""), (0, 0))
    for name in ("data/prices.csv", "data/old.log"):
        os.utime(write(workdir / name, ""), (0, 0))
    write(workdir / "data/new.log", "")
    spec = recorded(time.time() - 60, kwargs={"a": "logs", "b": "cache", "c": "data"}, outputs="cache")
    assert (spec.env.outputs, list(spec.data.training)) == (("cache", "data/*.log", "logs/1"), ["data"])
    write(workdir / "data/old.log", "more")
    assert not DataHasher().changed(spec.data.training, spec.env)
    write(workdir / "data/prices.csv", "1")
    assert DataHasher().changed(spec.data.training, spec.env) == ["data"]


def test_files_that_change_places_make_another_config(workdir):
    def key(first, second):
        write(workdir / "a", first), write(workdir / "b", second)
        spec = recorded(kwargs={"prices": "a", "loads": "b"})
        return spec.replace(data=spec.data.replace(is_keyed=True)).config_key

    assert key("1", "2") == key("1", "2") != key("2", "1")


def test_a_hash_covers_every_chunk_and_is_cached_until_the_file_changes(workdir, monkeypatch):
    monkeypatch.setattr(data, "_CHUNK", 4)
    monkeypatch.setattr(data, "_SETTLED_SECONDS", -1)
    os.utime(write(workdir / "big", "0123456789"), (0, 0))
    first = recorded(data="big").data.training
    with monkeypatch.context() as patch:
        patch.setattr(data, "_chunk_digest", None)
        assert recorded(data="big").data.training == first
    time.sleep(0.02)  # a tick of the file system's clock
    os.utime(write(workdir / "big", "012345678x"), (0, 0))
    assert recorded(data="big").data.training != first


def test_too_many_files_are_refused(workdir, monkeypatch):
    monkeypatch.setattr(data, "MAX_FILES", 2)
    for name in "abc":
        write(workdir / "many" / name, "")
    with pytest.raises(InputError, match="many has over 2 files"):
        recorded(data="many")
