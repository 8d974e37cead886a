"""Reads an SB3 zip. Only the entries that acting needs are unpickled, so old schedules do no harm."""

import base64
import inspect
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.errors import AgentError, describe
from pipeline.exchange.sb3_import import old_pickles
from pipeline.exchange.sb3_import.old_policies import LIBRARIES
from pipeline.storage import store

# By a part of the policy's module: the algorithm, unless an attribute in `_MARKS` names a sibling of it.
_FAMILIES = {
    ".recurrent.": "recurrent_ppo",
    ".maskable.": "maskable_ppo",
    **{f".{name}.": name for name in ("qrdqn", "dqn", "tqc", "crossq", "sac", "td3")},
    **dict.fromkeys(("stable_baselines3.common.policies", "stable_baselines3.ppo."), "a2c"),
}
_MARKS = {"cg_max_steps": "trpo", "clip_range": "ppo"}
_NOT_SETTINGS = {"policy", "env", "seed", "device", "verbose", "tensorboard_log", "policy_kwargs"}


class Zip:
    def __init__(self, file: Path) -> None:
        try:
            with zipfile.ZipFile(file) as archive:
                if not {"data", "policy.pth"} <= set(archive.namelist()):
                    raise AgentError("it is a zip, but not a Stable-Baselines3 model.")
                self.data: dict[str, Any] = json.loads(archive.read("data"))
                self._check_algorithm()
                weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        except AgentError:
            raise
        except Exception as error:
            raise AgentError(f"it cannot be read: {error}. Restore it from a copy.") from None
        self.weights = {name: tensor.numpy() for name, tensor in weights.items()}

    def _check_algorithm(self) -> None:
        """Refuses an unsupported algorithm. It reads only the plain data, since that one's pickles may not load."""
        policy = self.data.get("policy_class")
        module = policy.get("__module__", "") if isinstance(policy, dict) else ""
        if module.startswith("sbx."):
            raise _not_on_offer(f"SBX's {module.split('.')[1].upper()}")
        if module.startswith(LIBRARIES):
            _family(module)
        if "model_class" in self.data and "goal_selection_strategy" in self.data:
            raise _not_on_offer("the HER class of SB3 before 1.1")

    def __getitem__(self, key: str) -> Any:
        value = self.data.get(key)
        if not (isinstance(value, dict) and ":serialized:" in value):
            return value
        try:
            return old_pickles.loads(base64.b64decode(value[":serialized:"]))
        except Exception as error:
            fix = "Install what it was saved with."
            raise AgentError(f"its {key} cannot be unpickled: {describe(error)}. {fix}") from None

    @property
    def algo(self) -> str:
        modules = (ancestor.__module__ for ancestor in self["policy_class"].__mro__)
        name = _family(next(module for module in modules if module.startswith(LIBRARIES)))
        if name == "td3" and (self["policy_delay"], self["target_noise_clip"]) == (1, 0):
            return "ddpg"
        if name == "a2c" and "normalize_advantage" in self.data and self.data.get("batch_size") is None:
            return name  # which in SB3 0.6 derived from PPO, and so has its mark
        marked = (sibling for key, sibling in _MARKS.items() if name == "a2c" and key in self.data)
        return next(marked, name)

    @property
    def had_vec_normalize(self) -> bool | None:
        """Returns whether observations were normalised in training, or None if unknown, as for off-policy zips."""
        raw, seen = self["_last_original_obs"], self["_last_obs"]
        if "buffer_size" in self.data or "_last_original_obs" not in self.data or (raw is None and seen is None):
            return None
        return raw is not None and (seen is None or _distance(raw, seen) > 0 or None)

    def fits(self, normalizer: Any) -> bool:
        """Returns whether these statistics bring the last raw observation nearer to what the policy saw of it."""
        raw, seen = self["_last_original_obs"], self["_last_obs"]
        try:
            return raw is None or seen is None or _distance(normalizer.normalize_obs(raw), seen) <= _distance(raw, seen)
        except (ValueError, LookupError, AssertionError):  # they are for observations of another shape
            return False

    def hyperparameters(self, algorithm: type) -> dict[str, Any]:
        """Returns the constructor's arguments as plain values, which tell this zip's config from another's."""
        names = inspect.signature(algorithm).parameters.keys() - _NOT_SETTINGS
        return {name: _plain(self.data[name]) for name in sorted(names & self.data.keys())}


def _family(module: str) -> str:
    if name := next((name for part, name in _FAMILIES.items() if part in f"{module}."), None):
        return name
    package = module.removesuffix(".policies").rpartition(".")[2]
    raise _not_on_offer(package.upper())


def _not_on_offer(algorithm: str) -> AgentError:
    return AgentError(f"it was trained with {algorithm}, an algorithm that cannot be loaded here.")


def _distance(one: Any, other: Any) -> float:
    if isinstance(one, dict):
        return sum(_distance(one[key], other[key]) for key in one)
    return float(np.abs(one.astype(float) - other).sum()) if one.shape == other.shape else np.inf


def _plain(value: Any) -> Any:
    """Returns a saved value as plain data: SB3's readable copy of its attributes or, as for a function, a hash."""
    if not (isinstance(value, dict) and ":serialized:" in value):
        return value
    shown = [str(item) for key, item in value.items() if key[0] != ":" and key != "noise_prev"]
    if not shown or re.search(r" at 0x", "".join(shown)):
        return store.sha256(value[":serialized:"].encode())[:8]
    return ",".join(shown)
