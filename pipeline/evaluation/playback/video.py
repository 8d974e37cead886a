"""Writes frames to a gif or an mp4."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.errors import InputError
from pipeline.storage import store
from pipeline.usercode.extras import require

_GIF_FPS = 25  # browsers slow down a gif that is much faster
Record = Callable[[np.ndarray], None]


def check(file: Path) -> None:
    if file.suffix.lower() not in (".gif", ".mp4"):
        raise InputError.of("--video", f"{file} must end in .gif or .mp4.")
    if file.suffix.lower() == ".mp4":
        require("imageio_ffmpeg", "an mp4, unlike a gif,")


@contextmanager
def writer(file: Path, fps: float) -> Iterator[Callable[[Any], None]]:
    with store.staged(file) as draft, (_gif if file.suffix.lower() == ".gif" else _mp4)(draft, fps) as record:
        yield lambda frame: record(_picture(frame))


def _picture(frame: Any) -> np.ndarray:
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] not in (3, 4):
        fix = 'With render_mode="rgb_array" it must return a uint8 array of height, width and 3 colours.'
        raise InputError(f"the env's render() gave {getattr(frame, 'shape', type(frame).__name__)}, no picture. {fix}")
    return np.ascontiguousarray(frame[..., :3], np.uint8)


@contextmanager
def _gif(file: Path, fps: float) -> Iterator[Record]:
    images: list[Image.Image] = []
    stride, counter = max(1, round(fps / _GIF_FPS)), itertools.count()

    def record(frame: np.ndarray) -> None:
        if next(counter) % stride == 0:
            images.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))

    yield record
    images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=1000 * stride / fps, loop=0)


@contextmanager
def _mp4(file: Path, fps: float) -> Iterator[Record]:
    from imageio_ffmpeg import write_frames

    encoder: Any = None

    def record(frame: np.ndarray) -> None:
        nonlocal encoder
        if encoder is None:  # the first frame gives the size
            size = frame.shape[1::-1]
            encoder = write_frames(str(file), size, fps=fps, macro_block_size=2, ffmpeg_log_level="error")
            encoder.send(None)
        encoder.send(frame)

    try:
        yield record
    finally:
        if encoder:
            encoder.close()
