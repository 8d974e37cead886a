import gc
import os
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from matplotlib.axis import Axis

from pipeline.config.hydra.compose import Composer
from pipeline.launch.session import PRELOAD
from pipeline.processes import ForkServer
from pipeline.tracking.settings import DEFAULTS
from tests.support import shortcuts
from tests.support.sweeps import Runner

pytest.register_assert_rewrite("tests.support.fused", "tests.support.torch_engine")
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("repeatable")

os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache" / "home")
for name in [name for name in os.environ if name.startswith("MLFLOW_") or name == "FORCE_COLOR"]:
    del os.environ[name]
os.environ.update(DEFAULTS)  # the tests use MLflow themselves
gc.set_threshold(100_000)  # as the command does: with torch and MLflow loaded, each full collection takes long
shortcuts.in_every_process()
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a shell's background, and children would inherit that
    signal.signal(signal.SIGINT, signal.default_int_handler)

_LONG_TEST_SECONDS = 2 * 3600  # the limit for other tests is in pyproject.toml
_SLOW_FIXTURES = {"server", "warm_server"}
_QUICK_CASES = 2
_FILES_OF_LONGEST_TESTS = {"test_outage.py", "test_launchers.py", "test_verbs_in_any_order.py", "test_wheel.py"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="two cases of each test that needs no sweep or server")


def pytest_collection_modifyitems(config, items):
    def is_quick(item):
        cases[item.path, item.originalname] += 1
        starts_processes = "end_to_end" in item.path.parts or _SLOW_FIXTURES & {*item.fixturenames}
        is_slow = starts_processes or item.get_closest_marker("slow")
        return not is_slow and cases[item.path, item.originalname] <= _QUICK_CASES

    if config.option.quick:
        cases = Counter()
        items[:] = filter(is_quick, items)
    for item in items:
        if item.get_closest_marker("long") or item.path.parent.name == "gpu":
            item.add_marker(pytest.mark.timeout(_LONG_TEST_SECONDS))
    # The longest tests come first, so that no worker is still busy with one when the others have finished.
    items.sort(key=lambda item: item.path.name not in _FILES_OF_LONGEST_TESTS)


@pytest.fixture(autouse=True)
def _axes_drawn_only_for_the_reports_tests(request, monkeypatch):
    """Laying out the ticks is most of the cost of a sweep's report. Every test still draws the charts' data."""
    if request.path.parent.name != "report":
        monkeypatch.setattr(Axis, "draw", lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _shipped_configs_composed_once():
    """Remembers what Hydra composes from the shipped files, since that takes a fifth of a second each time."""
    compose, known = Composer._compose, {}

    def remembering(self, choices):
        words = tuple(self.words(dict(choices)))
        if self.folders or any(word.lstrip("+~").startswith(("hydra", "experiment")) for word in words):
            return compose(self, choices)
        if (key := (self.command.config_name, words)) not in known:
            known[key] = compose(self, choices)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Composer, "_compose", remembering)
        yield


@pytest.fixture(scope="session")
def server():
    """Yields a fork server that preloads nothing."""
    with ForkServer() as running:
        yield running


@pytest.fixture(scope="session")
def warm_server():
    with ForkServer([*PRELOAD, "tests.support.warm"]) as running:
        shortcuts.in_the_driver()  # which imports MLflow, so tests that run no command do without
        yield running


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """Makes an empty folder the current one. What loading a user's code adds to the import path is undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture
def runner(workdir, warm_server, capsys, monkeypatch):
    """Runs commands in this process and in `workdir`, without starting a fork server for each."""
    return Runner(warm_server, capsys, monkeypatch)


@pytest.fixture(scope="session")
def _made():
    return {}


@pytest.fixture
def shared(workdir, _made, tmp_path_factory, request):
    """Fills `workdir` by calling a function, or with a copy of what it made for an earlier test of the module."""

    def fill(make):
        if (key := (request.module.__name__, make.__name__)) in _made:
            shutil.copytree(_made[key], workdir, dirs_exist_ok=True)
        else:
            make()
            _made[key] = shutil.copytree(workdir, tmp_path_factory.mktemp("shared"), dirs_exist_ok=True)

    return fill
