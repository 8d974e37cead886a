import sys

import pytest
from hypothesis import settings

from pipeline.processes import ForkServer

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def server():
    """A fork server that preloads nothing."""
    with ForkServer() as running:
        yield running


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current directory. What loading a user's code adds to the import path is undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path
