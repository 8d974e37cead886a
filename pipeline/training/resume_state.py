"""Saves all that training depends on between two rollouts, and restores it, so that a job continues exactly.

The file is a zip, whose checksums show damage. `state.json` has named fields and a format version. `objects.pkl` has
the model, the envs and the callbacks, since their state can be had no other way. `extend` starts from the last one.
"""

import copy
import errno
import json
import math
import operator
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import torch
from stable_baselines3.common.utils import get_parameters_by_name
from stable_baselines3.common.vec_env import VecEnv

from pipeline import secrets
from pipeline.envs.wrappers.wrapper_state import learnable_state
from pipeline.errors import DamagedFile, PipelineError
from pipeline.learners.build import Learner
from pipeline.provenance import environment
from pipeline.seeds import GlobalState, derive
from pipeline.storage import formats, pickling, store

NEW_EPISODES = "the env's state cannot be restored, so it continued from new episodes"
AT_ONCE = -1  # as `next_checkpoint`, before the first update
_NOT_STATE = ("venv", "class_attributes", "locals", "globals", "parent")
# The lists through which SB3 and sb3-contrib copy BatchNorm's statistics to a target, and the networks they may be of.
_BATCH_NORM_LISTS = {
    "batch_norm_stats": ("q_net", "quantile_net", "critic"),
    "actor_batch_norm_stats": ("actor",),
    "critic_batch_norm_stats": ("critic",),
}


@dataclass(frozen=True)
class LoopState:
    """How far the training loop had come, and each reason why it may differ from an undisturbed one."""

    seconds: float = 0.0
    next_checkpoint: int = 0
    inexact_reasons: Sequence[str] = ()


@dataclass(frozen=True)
class StartingPoint:
    """`learn` disturbs the generators on its way to the first rollout. Call `restore_rng` as that starts."""

    learner: Learner
    loop: LoopState
    restore_rng: Callable[[], None] = lambda: None


def save(file: Path, learner: Learner, loop: LoopState, with_envs: bool = True) -> None:
    """A state that is saved without its envs continues from new episodes."""
    if secrets.are_ambiguous():
        loop = replace(loop, inexact_reasons=(*loop.inexact_reasons, "a secret is too short to tell from other state"))
    objects = {
        "model": learner.model,
        "helpers": [{k: v for k, v in vars(each).items() if k not in _NOT_STATE} for each in _helpers(learner)],
        "envs": learner.envs.dump() if with_envs else None,
        "wrappers": learner.envs.apply(learnable_state),  # for envs that cannot be restored whole
        "ranges": learner.envs.ranges.so_far(),
        "generators": tuple(GlobalState.capture()),
        "gpu": torch.cuda.get_rng_state(learner.model.device) if learner.model.device.type == "cuda" else None,
    }
    with store.staged(file) as draft, ZipFile(draft, "w") as archive:
        archive.writestr("state.json", formats.to_json("resume", {"versions": environment()["versions"], **vars(loop)}))
        with archive.open("objects.pkl", "w", force_zip64=True) as stream:
            _Pickler(stream, learner).dump(objects)


def _read(file: Path, fresh: Learner) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the named fields, and the objects."""
    with file.open("rb") as whole:
        if whole.peek(1).startswith(pickle.PROTO):  # release 9f9f46e wrote one pickle, with no version
            objects = _Unpickler(whole, fresh).load()
            return {"versions": objects["versions"], **vars(objects["position"])}, objects
        with ZipFile(whole) as archive, archive.open("objects.pkl") as stream:
            fields = formats.unstamp("resume", json.loads(archive.read("state.json")), file)
            if archive.testzip():
                raise DamagedFile("it does not match its checksum")
            return fields, _Unpickler(stream, fresh).load()


def restore(file: Path, fresh: Learner, with_envs: bool = True, last_step: float = math.inf) -> StartingPoint:
    """`fresh` is a learner just built from the same spec. Its envs and wrappers take on the saved state.

    A state from `last_step` on needs only its wrappers, since the envs will take no more steps.
    """
    fields, state = _read(file, fresh)
    model, versions = state["model"], fields.pop("versions")
    reasons = list(fields.pop("inexact_reasons"))
    for helper, values in zip(_helpers(fresh), state["helpers"], strict=True):
        vars(helper).update(values)
    fresh.envs.ranges.add_rows(state.get("ranges", {}))
    buffer = getattr(model, "replay_buffer", None)
    if hasattr(buffer, "set_env"):  # HER's leaves its env out of its pickle
        buffer.set_env(model.env)  # type: ignore[union-attr]
    if not _link_batch_norm_lists(model):
        reasons.append("an earlier release resumed it without updating the target network's BatchNorm statistics")
    ours = {"rl-pipeline": None}  # every release of this package continues an earlier one's job as that would have
    if versions | ours != environment()["versions"] | ours:
        reasons.append("library versions have changed")
    is_done = model.num_timesteps >= last_step
    if with_envs and (is_done or not (state["envs"] and fresh.envs.load(state["envs"]))):
        if is_done:
            fresh.envs.reset()  # beneath the normalisation, since nothing may change the agent any more
        else:
            reasons += [NEW_EPISODES] if state["envs"] else []
            start_new_episodes(replace(fresh, model=model))
        for index, own in enumerate(state.get("wrappers", ())):
            fresh.envs.restore_wrappers(own, index)
    noise, exploration = copy.deepcopy(model.action_noise), dict(vars(_distribution(model)))

    def restore_rng() -> None:
        GlobalState(*state["generators"]).restore()
        if state["gpu"] is not None:
            torch.cuda.set_rng_state(state["gpu"], model.device)
        vars(_distribution(model)).update(exploration)  # gSDE's noise
        if noise:
            vars(model.action_noise).update(vars(noise))

    return StartingPoint(replace(fresh, model=model), LoopState(**fields, inexact_reasons=reasons), restore_rng)


def why_not_here(error: Exception) -> str | None:
    """Explains an error of `restore` that this machine has caused. It returns None if the state itself is at fault."""
    if "Attempting to deserialize object on" in str(error):  # torch has no class for this error
        return "it was saved on a GPU, and torch sees none here. Resume on a machine with a GPU."
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EIO, errno.ESTALE):
        return f"{error.strerror}. Resume once the file can be read."
    return str(error) if type(error) is PipelineError else None  # which refuses a newer format


def _link_batch_norm_lists(model: Any) -> bool:
    """In a state from release 091b1f8 or earlier, the lists hold copies of the networks' tensors. This undoes that.

    Returns False if the copies were out of date, which shows that the job has already trained with them.
    """
    were_current = True
    for name, networks in _BATCH_NORM_LISTS.items():
        network = next((each for each in networks if hasattr(model, f"{each}_target")), None)
        for listed, owner in ((name, network), (f"{name}_target", f"{network}_target")):
            if network and (stored := getattr(model, listed, None)):
                own = get_parameters_by_name(getattr(model, str(owner)), ["running_"])
                were_current &= all(map(torch.equal, own, stored))
                setattr(model, listed, own)
    return were_current


def start_new_episodes(learner: Learner) -> None:
    model: Any = learner.model
    model._last_obs = None
    learner.envs.continue_from(model.num_timesteps)
    learner.envs.seed(derive(learner.spec.seed, f"resumed at {model.num_timesteps}"))
    if hasattr(getattr(model, "replay_buffer", None), "truncate_last_trajectory"):
        model.replay_buffer.truncate_last_trajectory()


def _distribution(model: Any) -> Any:
    return getattr(getattr(model.policy, "actor", model.policy), "action_dist", LoopState())


def _layers(learner: Learner) -> Iterator[VecEnv]:
    """Yields each model's vec wrappers from the outside in, and then its vec env itself."""
    for model in dict.fromkeys([learner.model, *(each.model for each in learner.learners.values())]):
        layer = model.env
        while layer is not None:
            yield layer
            layer = vars(layer).get("venv")


def _helpers(learner: Learner) -> list[Any]:
    return [*(layer for layer in _layers(learner) if "venv" in vars(layer)), *learner.callbacks]


class _Pickler(pickling.Pickler):
    """Refers to the live envs by number, and leaves out the part of a replay buffer that is still empty.

    Tensors that share memory, as those of a `state_dict` do with their network, still share it when they are loaded.
    """

    def __init__(self, stream: IO[bytes], learner: Learner) -> None:
        super().__init__(stream)
        self._numbers = {id(layer): number for number, layer in enumerate(_layers(learner))}
        self._buffer: Any = getattr(learner.model, "replay_buffer", None)
        self._storages: dict[tuple[torch.UntypedStorage, torch.dtype], Any] = {}

    def persistent_id(self, value: Any) -> Any:
        return self._numbers[id(value)] if id(value) in self._numbers else super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.TypedStorage:  # each tensor makes one of its own around the shared memory
            first = self._storages.setdefault((value._untyped_storage, value.dtype), value)
            return NotImplemented if first is value else (operator.getitem, ([first], 0))
        buffer = self._buffer
        if buffer is not None and type(value) is np.ndarray and value.shape[:2] == (buffer.buffer_size, buffer.n_envs):
            used = buffer.pos + 1  # with optimize_memory_usage, the next observation is there already
            if not buffer.full and used < len(value) and not value[used : used + 1].any() and value.dtype != object:
                return _padded, (value[:used], len(value))
        return super().reducer_override(value)


def _padded(rows: np.ndarray, length: int) -> np.ndarray:
    whole = np.zeros((length, *rows.shape[1:]), rows.dtype)
    whole[: len(rows)] = rows
    return whole


class _Unpickler(pickling.Unpickler):
    def __init__(self, stream: IO[bytes], learner: Learner) -> None:
        super().__init__(stream)
        self._layers = list(_layers(learner))

    def persistent_load(self, key: Any) -> Any:
        return self._layers[key] if isinstance(key, int) else super().persistent_load(key)
