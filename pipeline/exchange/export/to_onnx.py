"""Writes an agent as one ONNX graph, from the env's raw observations to its own actions."""

from functools import lru_cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.errors import InputError, RunError, describe
from pipeline.exchange.export.card import Usage
from pipeline.exchange.export.graph import Graph, input_name, quiet
from pipeline.exchange.export.subject import Subject
from pipeline.storage import store
from pipeline.usercode.extras import require

FILES = ("model.onnx",)
# The first release of onnxruntime with each opset, and the IR version that it reads, by its table of compatibility.
RUNTIMES = {13: ("1.7", 7), 14: ("1.8", 7), 15: ("1.10", 8), 16: ("1.11", 8), 17: ("1.13", 8), 18: ("1.14", 8)}
RUNTIMES |= {19: ("1.16", 9), 20: ("1.17", 9)}
_DEFAULT_OPSET, _FIRST_OF_DYNAMO = 18, 18


def export(subject: Subject) -> Usage:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "--format onnx")
    if (opset := _DEFAULT_OPSET if subject.opset is None else subject.opset) not in RUNTIMES:
        raise InputError.of("--opset", f"it must be from {min(RUNTIMES)} to {max(RUNTIMES)}.")
    graph = Graph(subject.policy, subject.absorbed, subject.outputs).eval()
    with store.staged(subject.folder / FILES[0]) as draft:
        _save(graph, draft, opset)
        size = draft.stat().st_size
    inputs = [
        f"{name} {str(x.dtype)[6:]}{['batch', *x.shape[1:]]}".replace("'", "") for name, x in graph.examples.items()
    ]
    for place, part in enumerate(graph.parts.values()):
        inputs[place] += f", from {reduce(getitem, part.path, graph.observation_space)}"
    notes = ["Start each episode with zeros as the state, then feed each next_ output back in."] * bool(graph.state)
    notes += [f"It has {size:,} bytes and opset {opset}, which needs onnxruntime {RUNTIMES[opset][0]} or later."]
    described = [f"{name}, a batch from {space}" for name, space in graph.actions.items()]
    return Usage(inputs, [*described, *graph.outputs[len(described) :]], notes, _example(graph, len(described)))


def _save(graph: Graph, file: Path, opset: int) -> None:
    import onnx

    batch = torch.export.Dim("batch", max=2**31)  # with no bound, torch 2.6 fixes its size wherever it is sliced
    options: dict[str, Any] = {"dynamo": True, "dynamic_shapes": (tuple({0: batch} for _ in graph.examples),)}
    if opset < _FIRST_OF_DYNAMO:
        options = {"dynamo": False, "dynamic_axes": {name: {0: "batch"} for name in (*graph.examples, *graph.outputs)}}
    options |= {"input_names": list(graph.examples), "output_names": graph.outputs, "opset_version": opset}
    try:
        with quiet():
            torch.onnx.export(
                graph, tuple(graph.examples.values()), file, external_data=False, verbose=False, **options
            )
    except RuntimeError as error:
        cause = describe(error.__cause__ or error).partition("\n")[0]
        fix = f"Use --opset {_FIRST_OF_DYNAMO}" if opset < _FIRST_OF_DYNAMO else "Use --format sb3"
        raise RunError(f"torch cannot export this network to ONNX: {cause}. {fix}.") from error
    model = onnx.load_model_from_string(file.read_bytes())
    model.ir_version = RUNTIMES[opset][1]
    file.write_bytes(model.SerializeToString())


def _example(graph: "Graph", actions: int) -> str:
    def dtype(name: str) -> str:
        return f'"{str(graph.examples[name].dtype)[6:]}"'

    values = {
        input_name("observation", key): "observation" + "".join(f"[{step!r}]" for step in part.path)
        for key, part in graph.parts.items()
    }
    values |= {"action_masks": "action_masks"} if graph.policy.is_masked else {}
    feeds = ", ".join(f"{name!r}: np.array([{value}], {dtype(name)})" for name, value in values.items())
    zeros = ", ".join(f"{name!r}: np.zeros({(1, *x.shape[1:])}, {dtype(name)})" for name, x in graph.state.items())
    return "\n".join(
        [
            "import numpy as np",
            "import onnxruntime\n",
            'session = onnxruntime.InferenceSession("model.onnx")',
            *([f"state = {{{zeros}}}  # anew for each episode"] if zeros else []),
            f"\ndef act(observation{', action_masks' * graph.policy.is_masked}):",
            f"    outputs = session.run(None, {{{feeds}}}{' | state' * bool(zeros)})",
            *([f"    state.update(zip(state, outputs[{actions}:]))"] if zeros else []),
            "    return outputs[0][0]" if actions == 1 else f"    return [part[0] for part in outputs[:{actions}]]",
        ]
    )


class Runner:
    """Runs the exported file under onnxruntime, for one episode."""

    def __init__(self, subject: Subject) -> None:
        self._session, self._graph = _session(subject.folder / FILES[0]), Graph(subject.policy, subject.absorbed, {})
        self._state = {name: zeros[:1].numpy() for name, zeros in self._graph.state.items()}

    def __call__(self, observation: Any, masks: Any) -> list[np.ndarray]:
        inputs = {} if masks is None else {"action_masks": np.array([masks], bool)}
        for key, part in self._graph.parts.items():
            value = np.array(reduce(getitem, part.path, observation), part.space.dtype)
            inputs[input_name("observation", key)] = value.reshape(1, *part.own_shape)
        outputs = self._session.run(self._graph.outputs, inputs | self._state)
        actions = len(outputs) - len(self._state)
        self._state = dict(zip(self._state, outputs[actions:], strict=True))
        return outputs[:actions]


@lru_cache(maxsize=8)
def _session(file: Path) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(file)
