"""Prepares the tests' fork server, which imports this module, so that its hundreds of children start quickly.

The tests in `end_to_end` that start the command as a process run without any of this.
"""

import os
from multiprocessing.context import ForkContext

import gymnasium.envs.classic_control  # noqa: F401
import torch._dynamo  # noqa: F401 (torch imports it when the first optimiser is made)
from hydra.core.plugins import Plugins
from hydra_plugins.hydra_joblib_launcher import _core  # noqa: F401
from joblib.externals.loky import process_executor

from pipeline.config.command import Command
from pipeline.config.hydra.compose import Composer


class _ForkedWorkers(ForkContext):
    """Forks joblib's workers, which would otherwise each take a second to import what their parent has."""

    def get_start_method(self, allow_none=False):
        return "loky"  # joblib refuses a context that says that it forks


process_executor.get_context = _ForkedWorkers
os.fsync = os.fstat  # see conftest.py
Plugins.instance()
Composer(Command()).config(
    {"algo": "a2c"}, ["hydra.sweep.dir=.", "hydra.output_subdir=null"]
)  # fills the parsers' caches
