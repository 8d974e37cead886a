"""Writes an agent as one ONNX graph, from the env's raw observations to its own actions."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import lru_cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Stack
from pipeline.agent.mixed_actions import add_masks
from pipeline.agent.policy import Policy
from pipeline.agent.preprocessing import Normalizer, stack_axis
from pipeline.envs.actions import ActionPart, CompositeActionAdapter, RescaledActionAdapter, action_parts, choices
from pipeline.envs.spaces import readable_parts
from pipeline.errors import RunError, describe
from pipeline.exchange.export.card import Usage
from pipeline.exchange.export.wrappers import STEPS, Absorbed
from pipeline.storage import store
from pipeline.usercode.extras import require

Tensors = dict[str, torch.Tensor]
FILES = ("model.onnx",)
_HAS_FRAMES = "has_frames"  # with `reset` padding, the state that is false at an episode's first step


def export(agent: Agent, policy: Policy, folder: Path, absorbed: Absorbed) -> Usage:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "--format onnx")
    graph = Graph(policy, absorbed).eval()
    actions = {_name("action", "/".join(map(str, part.path))): part.space for part in action_parts(graph.action_space)}
    outputs = [*actions, *(f"next_{name}" for name in graph.state)]
    batch = torch.export.Dim("batch", max=2**31)  # with no bound, torch 2.6 fixes its size wherever it is sliced
    try:
        with store.staged(folder / "model.onnx") as draft, _quiet():
            torch.onnx.export(
                graph,
                (list(graph.examples.values()),),
                draft,
                input_names=list(graph.examples),
                output_names=outputs,
                dynamic_shapes=([{0: batch} for _ in graph.examples],),
                dynamo=True,
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = describe(error.__cause__ or error).partition("\n")[0]
        raise RunError(f"torch cannot export this network to ONNX: {cause}. Use --format sb3.") from error
    inputs = [
        f"{name} {str(x.dtype)[6:]}{['batch', *x.shape[1:]]}".replace("'", "") for name, x in graph.examples.items()
    ]
    for place, part in enumerate(graph.parts.values()):
        inputs[place] += f", from {reduce(getitem, part.path, graph.observation_space)}"
    notes = ["Start each episode with zeros as the state, then feed each next_ output back in."] * bool(graph.state)
    described = [f"{name}, a batch from {space}" for name, space in actions.items()]
    return Usage(inputs, [*described, *outputs[len(actions) :]], notes, _example(graph, len(actions)))


def _example(graph: "Graph", actions: int) -> str:
    def dtype(name: str) -> str:
        return f'"{str(graph.examples[name].dtype)[6:]}"'

    values = {
        _name("observation", key): "observation" + "".join(f"[{step!r}]" for step in part.path)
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

    def __init__(self, agent: Agent, policy: Policy, folder: Path, absorbed: Absorbed) -> None:
        self._session, self._graph = _session(folder / "model.onnx"), Graph(policy, absorbed)
        self._state = {name: zeros[:1].numpy() for name, zeros in self._graph.state.items()}

    def __call__(self, observation: Any, masks: Any) -> list[np.ndarray]:
        inputs = {} if masks is None else {"action_masks": np.array([masks], bool)}
        for key, part in self._graph.parts.items():
            value = np.array(reduce(getitem, part.path, observation), part.space.dtype)
            inputs[_name("observation", key)] = value.reshape(1, *part.own_shape)
        outputs = self._session.run(None, inputs | self._state)
        actions = len(outputs) - len(self._state)
        self._state = dict(zip(self._state, outputs[actions:], strict=True))
        return outputs[:actions]


@lru_cache(maxsize=8)
def _session(file: Path) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(file)


@contextmanager
def _quiet() -> Iterator[None]:
    torch.distributions.Distribution.set_default_validate_args(False)  # the checks branch on the data
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _name(kind: str, key: str) -> str:
    return f"{kind}/{key}" if key else kind


class Graph(torch.nn.Module):
    """A torch module that acts as `PolicyRunner` does. What it remembers between steps is an input and an output."""

    def __init__(self, policy: Policy, absorbed: Absorbed) -> None:
        super().__init__()
        self.policy, self.network, self.absorbed = policy, policy.network, absorbed
        has_steps = bool(absorbed.observation_steps)
        self.observation_space: Any = (
            absorbed.observed.observation_space if has_steps else policy.observations.own_space
        )
        self.parts = readable_parts(self.observation_space)
        self.action_space = absorbed.acted.action_space if absorbed.action_steps else policy.actions.own_space
        self.state: Tensors = {name: _zeros(start.shape, start.dtype) for name, start in absorbed.state.items()}
        for step, parts in zip(policy.manifest.preprocessing, policy.inputs[1:], strict=True):
            if isinstance(step, Stack):
                self.state |= {_name("frames", key): _zeros(s.shape, s.dtype) for key, s in parts.items()}
                self.state |= {_HAS_FRAMES: _zeros((), np.dtype(bool))} if step.padding == "reset" else {}
        own = self.parts.items()
        observations = {_name("observation", key): _zeros(part.own_shape, part.space.dtype) for key, part in own}
        if policy.is_recurrent:
            lstm: Any = self.network.lstm_actor
            shape = (lstm.num_layers, lstm.hidden_size)
            self.state |= {name: _zeros(shape, np.dtype(np.float32)) for name in ("lstm_hidden", "lstm_cell")}
        if policy.is_masked:
            observations["action_masks"] = ~_zeros((sum(choices(policy.actions.space)),), np.dtype(bool))
        self.examples = observations | self.state

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        given = dict(zip(self.examples, inputs, strict=True))
        state = {name: given[name] for name in self.absorbed.state}
        batch = self._adapt(self._wrapped(given, state))
        for step, parts in zip(self.policy.manifest.preprocessing, self.policy.inputs, strict=False):
            if isinstance(step, Stack):
                for key, space in parts.items():
                    axis = 1 if stack_axis(space) == 0 else -1
                    width, earlier = batch[key].shape[axis], given[_name("frames", key)].to(batch[key].dtype)
                    kept = earlier.narrow(axis, width, width * (step.frames - 1))
                    if step.padding == "reset":
                        has_frames = given[_HAS_FRAMES].reshape(-1, *[1] * (kept.ndim - 1))
                        kept = torch.where(has_frames, kept, torch.cat([batch[key]] * (step.frames - 1), axis))
                        state[_HAS_FRAMES] = torch.ones_like(given[_HAS_FRAMES])
                    batch[key] = state[_name("frames", key)] = torch.cat([kept, batch[key]], axis)
            else:
                normalizer = Normalizer(step, self.policy.statistics)
                for key, mean in normalizer.means.items():
                    scaled = (batch[key].double() - torch.tensor(mean)) / torch.tensor(normalizer.scales[key])
                    batch[key] = scaled.float().clamp(-step.clip, step.clip)
        actions = self._to_env(self._act(batch.get("", batch), given, state))
        for wrapper in self.absorbed.action_steps:
            actions = [wrapper(actions[0], state)]
        return [*actions, *(state[name].to(x.dtype) for name, x in self.state.items())]

    def _wrapped(self, given: Tensors, state: Tensors) -> Any:
        """Applies the env's wrappers to the observations. The result has a dict for each Dict or Tuple space."""
        root: dict[Any, Any] = {}
        for key, part in self.parts.items():
            *parents, last = None, *part.path
            reduce(lambda node, step: node.setdefault(step, {}), parents, root)[last] = given[_name("observation", key)]
        observations = reduce(lambda batch, wrapper: wrapper(batch, state), self.absorbed.observation_steps, root[None])
        if STEPS in state:
            state[STEPS] = state[STEPS] + 1
        return observations

    def _act(self, observation: Any, given: Tensors, state: Tensors) -> torch.Tensor:
        """Computes the actions. It avoids sb3-contrib's `_predict`, which branches on data as a graph cannot."""
        network: Any = self.network
        is_maskable_ppo = self.policy.is_masked and not self.policy.manifest.adds_masks
        if self.policy.manifest.adds_masks:
            observation = add_masks(observation, given["action_masks"])
        if not (self.policy.is_recurrent or is_maskable_ppo):
            return network._predict(observation, deterministic=True)
        features = BaseModel.extract_features(network, observation, network.pi_features_extractor)
        if is_maskable_ppo:
            logits = network.action_net(network.mlp_extractor.forward_actor(features))
            parts = logits.masked_fill(~given["action_masks"], -torch.inf).split(choices(network.action_space), 1)
            return torch.stack([part.argmax(1) for part in parts], 1)
        memory = tuple(given[name].transpose(0, 1) for name in ("lstm_hidden", "lstm_cell"))
        output, after = network.lstm_actor(features.unsqueeze(0), memory)
        # The reshape is for torch 2.6, which traces the new state with one axis too many.
        state["lstm_hidden"], state["lstm_cell"] = (part.reshape(memory[0].shape).transpose(0, 1) for part in after)
        return network._get_action_dist_from_latent(network.mlp_extractor.forward_actor(output[0])).mode()

    def _adapt(self, observations: Any) -> Tensors:
        batch = {}
        for key, part in self.policy.observations.parts.items():
            values = reduce(getitem, part.path, observations)
            values = values if part.start is None else values - torch.tensor(part.start)
            values = values.permute(0, 3, 1, 2) if part.channels_last else values
            batch[key] = values.reshape(-1, *(part.space.shape or ()))
        return batch

    def _to_env(self, action: torch.Tensor) -> list[torch.Tensor]:
        """Converts the network's actions into the env's own, and returns a tensor for each part of the action."""
        adapter = self.policy.actions
        own, space = adapter.own_space, adapter.space
        if isinstance(space, spaces.Box):
            low, high = torch.tensor(space.low).ravel(), torch.tensor(space.high).ravel()
            action = low + 0.5 * (action + 1.0) * (high - low) if self.network.squash_output else action
            action = action.maximum(low).minimum(high)
        if isinstance(adapter, RescaledActionAdapter):
            return [_part_to_env(ActionPart((), own), action)]
        if isinstance(adapter, CompositeActionAdapter):
            columns = action.reshape(-1, *(space.shape or (1,)))
            return [_part_to_env(part, columns[:, adapter.columns[part.path]]) for part in adapter.parts]
        action = action.reshape(-1, *(own.shape or ()))
        return [action if isinstance(space, spaces.Box) else action.long() + torch.tensor(getattr(own, "start", 0))]


def _part_to_env(part: ActionPart, columns: torch.Tensor) -> torch.Tensor:
    values = columns.reshape(-1, *part.space.shape)
    if part.sizes:
        return values.long() + torch.tensor(part.start.astype(np.int64))
    low, high = (torch.tensor(bound.astype(float)) for bound in (part.space.low, part.space.high))
    values = low + (values.double() + 1.0) / 2 * (high - low)
    return values.round().long() if part.is_integer else values.float()


def _zeros(shape: tuple[int, ...] | None, dtype: np.dtype | None) -> torch.Tensor:
    """Returns an example input of zeros. It has two rows, since torch would take a size of one for a constant."""
    return torch.from_numpy(np.zeros((2, *(shape or ())), dtype))
