"""SB3's replay buffers for images, with each frame stored once, on the model's device. They give the same samples.

The buffer itself holds an id for each channel of an image. Channels are matched by their content, so it is no matter
who stacked the frames, or how many.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from pipeline.agent.preprocessing import parts_of, space_of
from pipeline.envs.spaces import is_image
from pipeline.spec import JobSpec

_SPARE = 1.1  # an episode has one frame more than it has steps
_GROWTH = 1.25
_FIRST_FRAMES = 4096
_CHUNK_BYTES = 2**26


class FrameStore:
    """Single-channel frames by id, each kept while a transition refers to it. It will hold so many `transitions`.

    It starts small, and takes its full size once the first transitions have shown how many new frames each brings.
    """

    def __init__(self, shape: tuple[int, ...], transitions: int, device: torch.device) -> None:
        self._shape, self._device, self._transitions, self._added = shape, device, transitions, 0
        self._references = np.zeros(min(transitions, _FIRST_FRAMES), np.int32)
        self._used, self._free, self._recent = 0, list[int](), dict[bytes, int]()
        self._saved: list[np.ndarray] = []

    @cached_property
    def frames(self) -> torch.Tensor:
        """Memory is taken as it is written to, and a saved chunk's is given back as it is copied."""
        frames, start = torch.empty((len(self._references), *self._shape), dtype=torch.uint8, device=self._device), 0
        while self._saved:
            chunk = self._saved.pop(0)
            frames.view(-1)[start : (start := start + len(chunk))] = torch.from_numpy(chunk)
        return frames

    def __getstate__(self) -> dict[str, Any]:
        """On a CPU the chunks are views, which a pickler writes straight to its file."""
        used = self.frames[: self._used].cpu().numpy().reshape(-1)
        state = {name: value for name, value in vars(self).items() if name != "frames"}
        return state | {"_saved": [used[start : start + _CHUNK_BYTES] for start in range(0, len(used), _CHUNK_BYTES)]}

    def add(self, images: np.ndarray) -> np.ndarray:
        """Returns each channel's id before and after each env's step. A frame seen lately keeps its id."""
        self._added += images.shape[1]
        channels, known, new = images.reshape(-1, *self._shape), dict[bytes, int](), dict[int, int]()
        ids = np.empty(len(channels), np.int32)
        for index, channel in enumerate(channels):
            if (slot := known.get(key := channel.tobytes(), self._recent.get(key))) is None:
                new[slot := self._new_id()] = index
            ids[index] = known[key] = slot
        if new:
            self.frames[list(new)] = torch.from_numpy(channels[list(new.values())]).to(self._device)
        np.add.at(self._references, ids, 1)
        self._recent = known
        return ids.reshape(images.shape[:-2])

    def release(self, ids: np.ndarray) -> None:
        np.subtract.at(self._references, ids, 1)
        self._free += np.unique(ids[self._references[ids] == 0]).tolist()

    def _new_id(self) -> int:
        if self._free:
            return self._free.pop()
        if self._used == len(self._references):
            old = vars(self).pop("frames", None)
            each = math.ceil(self._used / self._added / _SPARE) if self._added >= _FIRST_FRAMES // 64 else 0
            capacity = max(_SPARE * each * self._transitions, _GROWTH * self._used + 1)
            self._references = np.pad(self._references, (0, int(capacity) - self._used))
            if old is not None:
                self.frames[: len(old)] = old
        self._used += 1
        return self._used - 1


class _FramesOnce(ReplayBuffer):
    def __init__(self, size: int, space: spaces.Space, *arguments: Any, budget: int, **options: Any) -> None:
        """`budget` is how many steps will be added in all."""
        shapes: dict[str, Any] = {key: part.shape for key, part in parts_of(space).items() if is_image(part)}
        ids = {key: spaces.Box(0, 2**31 - 1, shape[:1], np.int32) for key, shape in shapes.items()}
        super().__init__(size, space_of(parts_of(space) | ids), *arguments, **options)
        transitions = min(size, budget) + 2 * self.n_envs
        self.stores = {key: FrameStore(shape[1:], transitions, self.device) for key, shape in shapes.items()}

    def add(self, obs: Any, next_obs: Any, *arguments: Any, **options: Any) -> None:
        before, after = _by_part(obs), _by_part(next_obs)
        for key, store in self.stores.items():
            before[key], after[key] = store.add(np.stack([before[key], after[key]]))
            for held in (self.observations, self.next_observations) if self.full else ():
                store.release(_by_part(held)[key][self.pos])
        super().add(before.get("", before), after.get("", after), *arguments, **options)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        drawn = super().sample(batch_size, env)
        both = {name: _by_part(getattr(drawn, name)) for name in ("observations", "next_observations")}
        for parts in both.values():
            parts |= {key: store.frames[parts[key].long()] for key, store in self.stores.items()}
        return drawn._replace(**{name: parts.get("", parts) for name, parts in both.items()})


def _by_part(observations: Any) -> dict[str, Any]:
    return dict(observations) if isinstance(observations, dict) else {"": observations}


class FrameReplayBuffer(_FramesOnce):
    pass


class DictFrameReplayBuffer(_FramesOnce, DictReplayBuffer):
    pass


class NStepFrameReplayBuffer(_FramesOnce, NStepReplayBuffer):
    pass


def stores_frames_once(spec: JobSpec, space: spaces.Space) -> bool:
    """Frames are stored once, unless the user's code may look into the buffer or the config asks for another."""
    arguments, own = spec.algo.arguments, ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")
    is_plain = spec.algo.traits.has_replay_buffer and not any(map(arguments.get, own))
    is_ours = not (spec.train.callbacks or spec.train.demonstrations or spec.algo.is_plain_subclass)
    sb3_has_it = arguments.get("n_steps", 1) == 1 or not isinstance(space, spaces.Dict)
    return is_plain and is_ours and sb3_has_it and any(map(is_image, parts_of(space).values()))


def frame_buffer_arguments(spec: JobSpec, space: spaces.Space) -> dict[str, Any]:
    """Returns the arguments that choose this buffer, which replace the algorithm's own."""
    if not stores_frames_once(spec, space):
        return {}
    arguments = spec.algo.arguments
    kind: type = DictFrameReplayBuffer if isinstance(space, spaces.Dict) else FrameReplayBuffer
    kwargs = {"budget": spec.train.total_timesteps}
    if (n_steps := arguments.get("n_steps", 1)) == 1:
        return {"replay_buffer_class": kind, "replay_buffer_kwargs": kwargs}
    kwargs |= {"n_steps": n_steps, "gamma": arguments.get("gamma", 0.99)}
    return {"replay_buffer_class": NStepFrameReplayBuffer, "replay_buffer_kwargs": kwargs, "n_steps": 1}
