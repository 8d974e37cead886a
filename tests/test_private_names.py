"""No library promises to keep a private name, so each one that we use is listed here, and looked up."""

import ast
import importlib
import io
import json
import zipfile
from collections import namedtuple
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from pipeline.storage import renamed

PACKAGE = Path(__file__).parents[1] / "pipeline"


def named(path):
    module, _, name = path.partition(":")
    found = importlib.import_module(module)
    return getattr(found, name) if name else found


@cache
def model(algorithm):
    options = {"buffer_size": 8} if algorithm in (DQN, SAC, TD3) else {}
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    return algorithm(policy, "Pendulum-v1" if algorithm in (SAC, TD3) else "CartPole-v1", device="cpu", **options)


def policy(algorithm):
    return model(algorithm).policy


def bare_vec_env():
    """With only what the base class sets, since that is all that a subclass can count on."""
    methods = dict.fromkeys(VecEnv.__abstractmethods__, lambda *_: [None])
    return type("Bare", (VecEnv,), methods)(1, None, None)


def normalize_observation():
    return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))


def tictactoe():
    (env := named("pettingzoo:make")("aec", "classic/tictactoe-v3")).reset()
    return env.unwrapped


def zip_entries():
    model(A2C).save(stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        return type("Entries", (), dict.fromkeys(json.loads(archive.read("data"))))


MODULES = [
    "hydra._internal.callbacks:Callbacks",
    "hydra._internal.config_loader_impl:ConfigLoaderImpl",
    "hydra._internal.core_plugins.file_config_source:FileConfigSource",
    "hydra._internal.core_plugins.basic_launcher",
    "hydra._internal.hydra:Hydra",
    "hydra._internal.sources_registry:SourcesRegistry",
    "hydra._internal.utils:create_config_search_path",
    "mlflow.tracking._tracking_service:utils",
    "hydra_plugins.hydra_joblib_launcher._core",
    "torch._dynamo",
    "torch.utils._python_dispatch:TorchDispatchMode",
]
TRAINING = """_current_progress_remaining _excluded_save_params _init_callback _last_obs _n_updates _setup_learn
    _setup_model _stats_window_size _update_current_progress_remaining _update_info_buffer _update_learning_rate"""
# What has the names, as a path or as a function that makes it; and the names.
ATTRIBUTES = {
    "Hydra's config source": ("hydra.plugins.config_source:ConfigSource", "_get_header_dict _normalize_file_name"),
    "cloudpickle": ("cloudpickle.cloudpickle", "_make_skeleton_class"),
    "MLflow's tracking store": ("mlflow.store.tracking.sqlalchemy_store:SqlAlchemyStore", "_engine_map"),
    "MLflow's registry": ("mlflow.store.model_registry.sqlalchemy_store:SqlAlchemyStore", "_engine_map"),
    "MLflow's tracking utils": ("mlflow.tracking._tracking_service.utils", "_artifact_repos_cache"),
    **{kind.__name__: (partial(model, kind), TRAINING) for kind in (A2C, PPO)},
    "DQN": (partial(model, DQN), "_episode_num _last_obs _n_calls _on_step"),
    "SAC": (partial(model, SAC), "_episode_num _last_obs"),
    **{f"{kind.__name__}'s policy": (partial(policy, kind), "_predict") for kind in (A2C, DQN, SAC, TD3, MaskablePPO)},
    "RecurrentPPO's policy": (partial(policy, RecurrentPPO), "_get_action_dist_from_latent _predict _process_sequence"),
    "ActorCriticPolicy": (partial(policy, PPO), "_build _build_mlp_extractor"),
    "Gymnasium's NormalizeObservation": (normalize_observation, "_saved_kwargs _update_running_mean"),
    "PettingZoo's AEC envs": (tictactoe, "_cumulative_rewards"),
    "BaseCallback": (
        lambda: BaseCallback,
        "_on_rollout_end _on_rollout_start _on_step _on_training_end _on_training_start",
    ),
    "an abstract class": (lambda: BaseCallback, "_abc_impl"),
    "VecEnv": (bare_vec_env, "_get_indices _options _reset_options _reset_seeds _seeds"),
    "torch's TypedStorage": (lambda: torch.zeros(1).__reduce_ex__(4)[1][0], "_untyped_storage"),
    "torch's Conv2d": ("torch.nn:Conv2d", "_conv_forward"),
    "VecNormalize": (lambda: VecNormalize, "_normalize_obs"),
    "SB3's zip": (zip_entries, "_last_obs _last_original_obs _total_timesteps"),
}
DOCUMENTED = {
    "_exit",
    "_current_frames",
    *dir(namedtuple("Any", ())),
}  # public, in the standard library
NOT_INSTALLED = {"_agent_ids", "_kwargs"}  # RLlib's and the old gym's, which users' envs may have
OURS = {"_action_masks", "_observation", "_latest", "_own_folder", "_state"}  # two keys, and our wrappers' attributes
OURS |= {"_NOT_PICKLED", "_act", "_ensembles", "_flatten", "_row_width"}  # the fused classes', reached through super()
LISTED = {name for _, names in ATTRIBUTES.values() for name in names.split()}


@pytest.mark.parametrize("path", MODULES)
def test_a_private_module_is_there(path):
    named(path)


@pytest.mark.parametrize("owner", ATTRIBUTES)
def test_private_attributes_are_there(owner):
    source, names = ATTRIBUTES[owner]
    found = named(source) if isinstance(source, str) else source()
    assert [name for name in names.split() if not hasattr(found, name)] == []


def test_every_private_name_of_a_library_is_listed():
    earlier = {name for names in renamed.ATTRIBUTES.values() for name in names}  # which were ours
    assert unlisted([file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py")]) - earlier == set()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("model._new()", {"_new"}),
        ("model._new = 1", {"_new"}),
        ("getattr(model, '_new', None)", {"_new"}),
        ("archive['_new']", {"_new"}),
        ("import torch._new", {"torch._new"}),
        ("from torch import _new", {"torch:_new"}),
        ("from hydra._internal.utils import new", {"hydra._internal.utils:new"}),
        ("preload('torch._new')", {"torch._new"}),
        ("class A(B):\n def f(self): self._new += 1", {"_new"}),
        ("class A(B):\n def _new(self): super()._new()", {"_new"}),
        ("class A(B):\n def _new(self): pass", {"_new"}),
        ("class A:\n def f(self): self._own = model._own", {"_own"}),
        ("class A:\n def _f(self): self._own = self._f(self._own, model._last_obs)", set()),
    ],
)
def test_the_scan_tells_their_names_from_ours(source, expected):
    assert unlisted([source]) == expected


def unlisted(sources):
    """A name is ours where we define it and reach it through `self`. A method that we never call is a library's hook.

    The scan cannot tell that a library shares an attribute that we assign through `self`, as with `_seeds`.
    """
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    on_self = [node for node in attributes if ast.unparse(node.value) in ("self", "cls")]
    members = [member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body]
    methods = [member for member in members if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)]
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    texts = {text_of(node) for node in set(nodes) - {part for node in nodes for part in fragments(node)}}
    fields = [member for member in members if isinstance(member, ast.Assign | ast.AnnAssign)]

    ours = {node.attr for node in on_self if isinstance(node.ctx, ast.Store) and node not in updated}
    ours |= {method.name for method in methods}
    ours |= {node.id for field in fields for node in ast.walk(field) if isinstance(node, ast.Name)}
    reached = {node.attr for node in on_self}
    theirs = (reached - ours) | {node.attr for node in set(attributes) - set(on_self)}
    theirs |= {method.name for method in methods if not method.decorator_list} - reached
    theirs |= set(filter(str.isidentifier, texts)) - ours
    modules = {path for node in nodes for path in imported(node) if not path.startswith(f"{PACKAGE.name}.")}
    modules = {path for path in modules if any(map(is_private, path.replace(":", ".").split(".")))}
    known = LISTED | DOCUMENTED | NOT_INSTALLED | OURS | set(MODULES)
    return {*filter(is_private, theirs), *modules} - known


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def text_of(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def fragments(node):
    """Texts that are only a piece of a name."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("endswith", "removesuffix"):
        return node.args
    return node.values if isinstance(node, ast.JoinedStr) else []


def imported(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from (f"{node.module}:{alias.name}" for alias in node.names)
    elif "." in (text := text_of(node)) and all(map(str.isidentifier, text.split("."))):
        yield text
