"""An agent as one torch module, from the env's raw observations to its own actions. ONNX and C are made from it."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from pipeline.agent.estimates import Memory, actor_latent, estimate
from pipeline.agent.manifest import Stack
from pipeline.agent.mixed_actions import add_masks
from pipeline.agent.policy import Policy
from pipeline.agent.preprocessing import Normalizer, stack_axis
from pipeline.envs.actions import ActionPart, CompositeActionAdapter, RescaledActionAdapter, action_parts, choices
from pipeline.envs.spaces import readable_parts
from pipeline.exchange.export.wrappers import STEPS, Absorbed

Tensors = dict[str, torch.Tensor]
UNFAMILIAR = "is_unfamiliar"  # the output that flags an observation far outside those of training
_FAR = 0.5  # this share of a range's width beyond its end is far
_HAS_FRAMES = "has_frames"  # with `reset` padding, the state that is false at an episode's first step
_LSTM = ("lstm_hidden", "lstm_cell")


@contextmanager
def quiet() -> Iterator[None]:
    torch.distributions.Distribution.set_default_validate_args(False)  # the checks branch on the data
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def input_name(kind: str, key: str) -> str:
    return f"{kind}/{key}" if key else kind


class Graph(torch.nn.Module):
    """A torch module that acts as `PolicyRunner` does. What it remembers between steps is an input and an output.

    `extras` has the optional outputs, each with the factor that gives it the env's units.
    """

    def __init__(self, policy: Policy, absorbed: Absorbed, extras: Mapping[str, float]) -> None:
        super().__init__()
        self.policy, self.network, self.absorbed, self.extras = policy, policy.network, absorbed, extras
        self.observation_space = absorbed.observation_space(policy)
        self.parts = readable_parts(self.observation_space)
        acted = action_parts(absorbed.action_space(policy))
        self.actions = {input_name("action", "/".join(map(str, part.path))): part.space for part in acted}
        self.state: Tensors = {name: _zeros(start.shape, start.dtype) for name, start in absorbed.state.items()}
        for step, parts in zip(policy.manifest.preprocessing, policy.inputs[1:], strict=True):
            if isinstance(step, Stack):
                self.state |= {input_name("frames", key): _zeros(s.shape, s.dtype) for key, s in parts.items()}
                self.state |= {_HAS_FRAMES: _zeros((), np.dtype(bool))} if step.padding == "reset" else {}
        own = self.parts.items()
        observations = {input_name("observation", key): _zeros(part.own_shape, part.space.dtype) for key, part in own}
        if policy.is_recurrent:
            lstm: Any = self.network.lstm_actor
            shape = (lstm.num_layers, lstm.hidden_size)
            self.state |= {name: _zeros(shape, np.dtype(np.float32)) for name in _LSTM}
        if policy.is_masked:
            observations["action_masks"] = ~_zeros((sum(choices(policy.actions.space)),), np.dtype(bool))
        self.examples = observations | self.state
        self.outputs = [*self.actions, *(f"next_{name}" for name in self.state), *extras]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(self.examples, inputs, strict=True))
        state = {name: given[name] for name in self.absorbed.state}
        batch = self._adapt(self._wrapped(given, state))
        extras = {UNFAMILIAR: self._is_unfamiliar(batch)} if UNFAMILIAR in self.extras else {}
        for step, parts in zip(self.policy.manifest.preprocessing, self.policy.inputs, strict=False):
            if isinstance(step, Stack):
                for key, space in parts.items():
                    axis = 1 if stack_axis(space) == 0 else -1
                    width, earlier = batch[key].shape[axis], given[input_name("frames", key)].to(batch[key].dtype)
                    kept = earlier.narrow(axis, width, width * (step.frames - 1))
                    if step.padding == "reset":
                        has_frames = given[_HAS_FRAMES].reshape(-1, *[1] * (kept.ndim - 1))
                        kept = torch.where(has_frames, kept, torch.cat([batch[key]] * (step.frames - 1), axis))
                        state[_HAS_FRAMES] = torch.ones_like(given[_HAS_FRAMES])
                    batch[key] = state[input_name("frames", key)] = torch.cat([kept, batch[key]], axis)
            else:
                normalizer = Normalizer(step, self.policy.statistics)
                for key, mean in normalizer.means.items():
                    scaled = (batch[key].double() - torch.tensor(mean)) / torch.tensor(normalizer.scales[key])
                    batch[key] = scaled.float().clamp(-step.clip, step.clip)
        seen, masks = batch.get("", batch), given.get("action_masks")
        seen = add_masks(seen, masks) if self.policy.manifest.adds_masks else seen
        memory = tuple(given[name].transpose(0, 1) for name in _LSTM if name in given)
        actions = self._to_env(self._act(seen, masks, memory, state))
        for wrapper in self.absorbed.action_steps:
            actions = [wrapper(actions[0], state)]
        for name, unit in self.extras.items():
            extras[name] = extras[name] if name in extras else unit * estimate(name, self.network, seen, masks, memory)
        after = (state[name].to(x.dtype) for name, x in self.state.items())
        return [*actions, *after, *(extras[name] for name in self.extras)]

    def _is_unfamiliar(self, batch: Tensors) -> torch.Tensor:
        flags = []
        for key, (low, high) in ((key, own.astype(float)) for key, own in self.policy.ranges.items()):
            margin, values = _FAR * (high - low) + 1e-6 * abs(high), batch[key].float()
            least, most = (torch.tensor(end, dtype=torch.float32) for end in (low - margin, high + margin))
            flags.append(((values < least) | (values > most)).flatten(1))
        return torch.cat(flags, 1).any(1)

    def _wrapped(self, given: Tensors, state: Tensors) -> Any:
        """Applies the env's wrappers to the observations. The result has a dict for each Dict or Tuple space."""
        root: dict[Any, Any] = {}
        for key, part in self.parts.items():
            *parents, last = None, *part.path
            reduce(lambda node, step: node.setdefault(step, {}), parents, root)[last] = given[
                input_name("observation", key)
            ]
        observations = reduce(lambda batch, wrapper: wrapper(batch, state), self.absorbed.observation_steps, root[None])
        if STEPS in state:
            state[STEPS] = state[STEPS] + 1
        return observations

    def _act(self, observation: Any, masks: Any, memory: Memory, state: Tensors) -> torch.Tensor:
        """Computes the actions. It avoids sb3-contrib's `_predict`, which branches on data as a graph cannot."""
        network: Any = self.network
        is_maskable_ppo = self.policy.is_masked and not self.policy.manifest.adds_masks
        if not (memory or is_maskable_ppo):
            return network._predict(observation, deterministic=True)
        latent, after = actor_latent(network, observation, memory)
        if is_maskable_ppo:
            parts = network.action_net(latent).masked_fill(~masks, -torch.inf).split(choices(network.action_space), 1)
            return torch.stack([part.argmax(1) for part in parts], 1)
        # The reshape is for torch 2.6, which traces the new state with one axis too many.
        state |= {name: part.reshape(memory[0].shape).transpose(0, 1) for name, part in zip(_LSTM, after, strict=True)}
        return network._get_action_dist_from_latent(latent).mode()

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
