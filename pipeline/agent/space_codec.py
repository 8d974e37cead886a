"""Gymnasium spaces as plain data, and back."""

from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.errors import AgentError


def encode_space(space: spaces.Space) -> dict[str, Any]:
    match space:
        case spaces.Box():
            bounds = {"low": _compact(space.low), "high": _compact(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            dtype = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}  # not in Gymnasium 1.0
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **dtype}
        case spaces.MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **counts}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [encode_space(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "spaces": [[key, encode_space(part)] for key, part in space.items()]}
    raise AgentError(f"a {type(space).__name__} space cannot be stored in an agent.")


def decode_space(data: dict[str, Any]) -> spaces.Space:
    match data:
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(nvec, dtype=dtype, start=start)
        case {"type": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Tuple", "spaces": parts}:
            return spaces.Tuple([decode_space(part) for part in parts])
        case {"type": "Dict", "spaces": parts}:
            return spaces.Dict([(key, decode_space(part)) for key, part in parts])
    raise AgentError(f"the manifest holds an unknown kind of space, {data.get('type')}.")


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
