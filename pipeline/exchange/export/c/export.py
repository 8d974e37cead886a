"""Writes `policy.c`, its header and a program that checks them, and runs the compiled code for verification."""

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from gymnasium import spaces

from pipeline.envs import signals
from pipeline.errors import InputError, RunError, first_line
from pipeline.exchange.export.c.translation import Array, Translation, c_type, identifiers, literal, size_in_c
from pipeline.exchange.export.card import Usage
from pipeline.exchange.export.graph import UNFAMILIAR, Graph, quiet
from pipeline.exchange.export.subject import Subject
from pipeline.exchange.export.verification import Step
from pipeline.storage import store

FILES = ("policy.c", "policy.h", "test_policy.c")
_TOLERANCE = 1e-4  # of an action's range, in `test_policy.c`, which other compilers and processors must pass too
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"literal": literal, "identifiers": identifiers}
_EXAMPLE = """#include "policy.h"

policy_state state;
float action[POLICY_ACTION_SIZE];

policy_reset(&state);  /* at the start of each episode */
int status = policy_act(&state, observation, {masks}action);
if (status != POLICY_OK) {{ /* use your own controller for this step */ }}"""


def export(subject: Subject) -> Usage:
    if any(
        isinstance(each, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d)
        for each in subject.policy.network.modules()
    ):
        raise InputError.of("--format", "C is for MLP policies, and this agent has a CNN. Use --format onnx.")
    graph = Graph(subject.policy, subject.absorbed, {UNFAMILIAR: 1} if subject.policy.ranges else {}).eval()
    fields = dict(zip(graph.state, map(str.lower, identifiers(list(graph.state))), strict=True))
    code, flag = _translated(graph, fields)
    state = {fields[name]: own[0] for name, own in graph.state.items()}
    values = {
        "subject": subject,
        "code": code,
        "flag": flag,
        "state": [f"{c_type(own.dtype)} {name}[{own.numel()}]" for name, own in state.items()],
        "choices": list(_choices(subject.observation_space)),
    }
    for name in FILES[:2]:
        store.write_text(subject.folder / name, _TEMPLATES.get_template(f"{name}.jinja").render(values))
    memory = f"{code.constant_bytes:,} bytes of constants, about {code.stack_bytes:,} of stack"
    notes = [
        f"It needs {memory}, and {sum(map(size_in_c, state.values())):,} for its state.",
        "To check it with your compiler, run: cc -std=c99 policy.c test_policy.c -lm && ./a.out",
        *(["No ranges are stored with this agent, so it never returns POLICY_UNFAMILIAR."] if not flag else []),
    ]
    inputs = [f"observation, float[{len(subject.observation_names)}]"]
    inputs += [f"masks, bool[{subject.mask_size}]"] if subject.mask_size else []
    example = _EXAMPLE.format(masks="masks, " * bool(subject.mask_size))
    return Usage(inputs, [f"action, float[{len(subject.action_names)}]"], notes, example, "c")


def _translated(graph: Graph, fields: dict[str, str]) -> tuple[Translation, str | None]:
    """Returns the body of `policy_act`, and the name of the array that flags an unfamiliar observation.

    `fields` has the name in `policy_state` of each part of the graph's state.
    """
    examples = {name: own[:1] for name, own in graph.examples.items()}
    try:
        with quiet(), torch.backends.mkldnn.flags(enabled=False):  # whose LSTM is a single operation
            program = torch.export.export(graph, tuple(examples.values()), strict=False).run_decompositions()
    except Exception as error:
        raise RunError(f"torch cannot trace this network: {first_line(error)}. Use --format sb3.") from error
    module = program.module(**_NO_GUARDS)
    module.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))  # torch's assertions too
    code, first, inputs = Translation(module), 0, []
    for name, own in examples.items():
        if name in fields or name == "action_masks":
            inputs.append(Array.whole(f"state->{fields[name]}" if name in fields else "masks", own.shape, own.dtype))
        else:
            part, first = Array.whole("observation", own.shape, own.dtype, first), first + own.numel()
            inputs.append(part if own.dtype is torch.float32 else code.copied(part))
    with torch.no_grad():
        outputs = dict(zip(graph.outputs, code.run(*inputs, enable_io_processing=False), strict=True))
    first = 0
    for own in (outputs[name] for name in graph.actions):
        code.assign(Array.whole("action", own.offsets.shape, torch.float32, first), own)
        first += own.offsets.numel()
    for name, target in zip(examples, inputs, strict=True):
        if name in fields:
            code.assign(target, outputs[f"next_{name}"])
    return code, outputs[UNFAMILIAR].name if UNFAMILIAR in outputs else None


_NO_GUARDS: dict[str, Any] = {"check_guards": False} if torch.__version__ >= "2.9" else {}


def _choices(space: spaces.Space) -> Iterator[tuple[int, int, int]]:
    """Yields the place and the bounds of each observation that is one of several choices."""
    low, high, _ = signals.bounds_of(space)
    is_choice = [not isinstance(part.space, spaces.Box) for part in signals.columns_of(space)]
    return ((int(at), int(low[at]), int(high[at])) for at in np.flatnonzero(is_choice))


def write_test(subject: Subject, episodes: Sequence[Sequence[Step]]) -> None:
    steps = [(number == 0, step) for episode in episodes for number, step in enumerate(episode)]
    low, high, is_whole = signals.bounds_of(subject.action_space)
    spans = np.where(np.isfinite(high - low), high - low, 1 + np.abs([step.action for _, step in steps]).max(axis=0))
    text = _TEMPLATES.get_template(f"{FILES[2]}.jinja").render(
        subject=subject, steps=steps, tolerances=np.where(is_whole, 0, _TOLERANCE * spans)
    )
    store.write_text(subject.folder / FILES[2], text)


def has_compiler() -> bool:
    return bool(shutil.which("cc"))


class Runner:
    """Runs the compiled code for one episode. `status` is what `policy_act` last returned."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._library = subject, _compiled((subject.folder / FILES[0]).resolve())
        self._state, self.status = ctypes.create_string_buffer(self._library.state_size()), 0
        self._library.policy_reset(self._state)

    def __call__(self, observation: Any, masks: Any) -> np.ndarray:
        action = np.full(len(self._subject.action_names), np.nan, np.float32)
        arrays = [
            self._subject.row_of(observation).astype(np.float32),
            *([] if masks is None else [np.array(masks, bool)]),
        ]
        self.status = self._library.policy_act(self._state, *(each.ctypes for each in (*arrays, action)))
        return action


@lru_cache(maxsize=8)
def _compiled(source: Path) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="pipeline-") as folder:
        command = [
            "cc",
            "-std=c99",
            "-O1",
            "-shared",
            "-fPIC",
            "-include",
            source,
            "-xc",
            "-",
            "-lm",
            "-o",
            "policy.so",
        ]
        extra = "int state_size(void) { return sizeof(policy_state); }"
        done = subprocess.run(list(map(str, command)), cwd=folder, input=extra, text=True, capture_output=True)
        if done.returncode:
            raise RunError(f"nothing was exported, since cc could not compile it: {done.stderr:.500}")
        return ctypes.CDLL(str(Path(folder, "policy.so")))
