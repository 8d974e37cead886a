"""Prepares the tests' fork server, which imports this module, so that its hundreds of children start quickly.

A test that starts the command as a process runs without any of this.
"""

import pickle
from pathlib import Path

import gymnasium.envs.classic_control  # noqa: F401
import torch._dynamo  # noqa: F401 (torch imports it when the first optimiser is made)
from hydra._internal.config_loader_impl import ConfigLoaderImpl

from pipeline.config.command import CONF
from pipeline.launch import preloaded  # noqa: F401
from pipeline.processes import server
from pipeline.storage import store
from pipeline.training import loop
from tests.support import shortcuts

_load_configuration = ConfigLoaderImpl.load_configuration


def _composed_once(loader, config_name, overrides, run_mode, **options):
    """Keeps what Hydra composes from the shipped files alone, since each launch and each job would compose it again."""
    folders = {each.path.partition("://")[2] for each in loader.get_search_path().get_path() if "checked:" in each.path}
    reads_more = any(part in word for word in overrides for part in ("experiment", "env_copy", "searchpath"))
    if folders != {str(CONF)} or reads_more:
        return _load_configuration(loader, config_name, overrides, run_mode, **options)
    file = Path(server.origin).with_name(store.fingerprint([config_name, overrides, run_mode.name, options]))
    if not file.exists():
        with store.staged(file) as draft:
            draft.write_bytes(pickle.dumps(_load_configuration(loader, config_name, overrides, run_mode, **options)))
    config = pickle.loads(file.read_bytes())
    config.hydra.runtime.cwd = str(Path.cwd())
    return config


# MLflow takes longer to store a hundred points than a tiny job takes to train. tests/training uses the real number.
loop.POINTS_PER_CURVE = 32
shortcuts.in_every_process()
ConfigLoaderImpl.load_configuration = _composed_once
