"""Each class and function of ours that release 091b1f8 pickled is still found by the name in the pickle."""

import io
import pickle

import pytest

from pipeline.storage import pickling
from tests.samples.pickles import QUEUED, STATES, names_in_folder
from tests.samples.release import copy_of


def is_found(name, unpickler):
    only_the_name = pickle.PROTO + b"\x04" + pickle.GLOBAL + name.replace(":", "\n").encode() + b"\n" + pickle.STOP
    try:
        return callable(unpickler(io.BytesIO(only_the_name)).load())
    except (ImportError, AttributeError):
        return False


@pytest.mark.parametrize(
    ("patterns", "unpickler", "count", "fix"),
    [
        (STATES, pickling.Unpickler, 105, "Add a row for each to pipeline/storage/renamed.py."),
        (
            QUEUED,
            pickle.Unpickler,
            11,
            "A node does not read renamed.py, so keep each name importable.",
        ),
    ],
    ids=["states", "queued"],
)
def test_each_pickled_name_is_found(workdir, patterns, unpickler, count, fix):
    copy_of("outputs", "interrupted", "finished")
    names = names_in_folder(workdir, patterns)
    assert len(names) == count
    assert not (lost := sorted(name for name in names if not is_found(name, unpickler))), f"{lost} have moved. {fix}"
