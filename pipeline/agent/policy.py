"""One policy, rebuilt from its manifest and tensors, and the state that it needs to play episodes."""

import copy
import hashlib
import inspect
from collections.abc import Mapping
from functools import partial
from types import EllipsisType
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor

from pipeline.agent import policy_kwargs
from pipeline.agent.estimates import estimate
from pipeline.agent.manifest import PolicyManifest, Stack
from pipeline.agent.mixed_actions import add_masks, masked_space
from pipeline.agent.mlp import quick_forward
from pipeline.agent.preprocessing import FrameStacker, Normalizer, Rows, parts_after, space_of
from pipeline.agent.q_policies import extended_policy
from pipeline.agent.space_codec import decode_space
from pipeline.envs.actions import action_adapter, choices
from pipeline.envs.spaces import Batch, ObservationAdapter, unbatch
from pipeline.errors import AgentError
from pipeline.usercode import UserCode

Tensors = dict[str, np.ndarray]
NETWORK, STATISTICS, RANGES, REWARD_SCALE = "network/", "normalize/", "ranges/", "reward_scale"


def network_tensors(network: torch.nn.Module) -> Tensors:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def acting_parameters(policy: Any) -> list[torch.Tensor]:
    """Returns the parameters that decide the policy's actions."""
    others = ("critic", "value_net", "_target", "vf_features_extractor")
    return [own for name, own in policy.named_parameters() if not any(each in name for each in others)]


def weights_sha256(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def load_tensors(network: torch.nn.Module, stored: Tensors) -> None:
    """Copies tensors into a network, matching them by name, shape and dtype."""
    wanted = {name: _kind(tensor) for name, tensor in network.state_dict().items()}
    tensors = {name: torch.from_numpy(array) for name, array in stored.items()}
    found = {name: _kind(tensor) for name, tensor in tensors.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            stored_kind, own_kind = found.get(name, "missing"), wanted.get(name, "missing")
            raise AgentError(f"tensor {name} is {stored_kind} in the stored agent, but {own_kind} in the network.")
    network.load_state_dict(tensors)


def _kind(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"


def under(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class Policy:
    def __init__(self, manifest: PolicyManifest, tensors: Tensors, code: UserCode) -> None:
        self.manifest = manifest
        self.observations = ObservationAdapter(decode_space(manifest.observation_space))
        self.actions = action_adapter(decode_space(manifest.action_space), manifest.rescales_actions)
        self.statistics, self.ranges = under(STATISTICS, tensors), under(RANGES, tensors)
        self.reward_scale = tensors[REWARD_SCALE].item() if REWARD_SCALE in tensors else None
        # The spaces that go into each step of preprocessing and, last, into the network.
        self.inputs = [{key: part.space for key, part in self.observations.parts.items()}]
        for step in manifest.preprocessing:
            self.inputs.append(parts_after(step, self.inputs[-1]))
        self.network = self._build_network(code)
        load_tensors(self.network, under(NETWORK, tensors))
        self.network.set_training_mode(False)
        takes = inspect.signature(self.network._predict).parameters
        self.is_recurrent, self.is_masked = "lstm_states" in takes, "action_masks" in takes or manifest.adds_masks
        self.fast_forward, self.fast_sample = quick_forward(self.network), quick_forward(self.network, samples=True)

    def _build_network(self, code: UserCode) -> BasePolicy:
        network_class = code.load_class(self.manifest.policy_class, BasePolicy)  # type: ignore[type-abstract]
        named = {key: value for key, value in self.manifest.policy_kwargs.items() if key != "optimizer_class"}
        kwargs = policy_kwargs.with_classes(named, code)
        # Acting needs no optimiser, and the first real one that a process makes costs seconds of imports.
        kwargs["optimizer_class"] = lambda *_, **__: None
        if "ortho_init" in kwargs:
            kwargs["ortho_init"] = False
        seen, actions = space_of(self.inputs[-1]), self.actions.space
        seen = masked_space(seen, actions) if self.manifest.adds_masks else seen
        network_class = extended_policy(network_class, seen, actions, self.manifest.is_dueling)
        network_class = policy_kwargs.with_layer_norm(network_class, kwargs)
        with torch.random.fork_rng(devices=[]):
            return network_class(seen, actions, lambda _: 0.0, **kwargs)


class PolicyRunner:
    """Plays `rows` episodes side by side: `observe` each row that is still running, then `act`.

    If the policy is masked, set that row of `masks` too. `samples_in_numpy` is quicker, and draws other numbers.
    """

    def __init__(self, policy: Policy, rows: int, samples_in_numpy: bool = False) -> None:
        self._policy, self._rows, self._samples_in_numpy = policy, rows, samples_in_numpy
        self._batch = policy.observations.new_batch(rows)
        self._steps = [
            FrameStacker(step, parts, rows) if isinstance(step, Stack) else Normalizer(step, policy.statistics)
            for step, parts in zip(policy.manifest.preprocessing, policy.inputs, strict=False)
        ]
        self._noise_is_stale = True
        self._memory: Any = None
        self._starts = np.ones(rows, bool)
        self.masks = np.ones((rows, sum(choices(policy.actions.space))), bool) if policy.is_masked else None

    def reset(self, row: int | EllipsisType = ...) -> None:
        for step in self._steps:
            step.reset(row)
        self._noise_is_stale |= row is ...
        self._starts[row] = True

    def observe(self, row: int, observation: Any) -> None:
        self._policy.observations.write(self._batch, row, observation)

    def observe_all(self, batch: Batch) -> None:
        """Sets every row's observation from a batch that `ObservationAdapter` has written."""
        self._batch = batch

    def act(self, deterministic: bool, observed: Rows = ...) -> Any:
        """Returns each row's action in the env's space. Rows not in `observed` keep their frames and memory."""
        batch, policy = self._batch, self._policy
        for step in self._steps:
            batch = step(batch, observed)
        if fast := policy.fast_forward if deterministic else self._samples_in_numpy and policy.fast_sample:
            lstm = [partial(self._lstm_step, observed)] if policy.is_recurrent else []
            return policy.actions.to_env(fast(batch, self.masks, *lstm))
        return policy.actions.to_env(self._predict(batch, deterministic, observed))

    def estimate(self, name: str) -> np.ndarray:
        """Returns that estimate for each row's observation, and leaves the frames and the memory as they are."""
        batch, network = self._batch, self._policy.network
        for step in copy.deepcopy(self._steps):
            batch = step(batch)
        seen = add_masks(unbatch(batch), self.masks) if self._policy.manifest.adds_masks else unbatch(batch)
        memory: Any = ()
        if self._policy.is_recurrent:
            memory = self._current_memory()
        masks = None if self.masks is None else torch.from_numpy(self.masks)
        with torch.no_grad():
            return estimate(name, network, obs_as_tensor(seen, network.device), masks, memory).numpy()

    def _current_memory(self) -> tuple[torch.Tensor, ...]:
        lstm: Any = self._policy.network.lstm_actor
        memory = np.array(self._memory or np.zeros((2, lstm.num_layers, self._rows, lstm.hidden_size)), np.float32)
        return torch.from_numpy(memory * ~self._starts[:, None]).unbind()

    def _keep_memory(self, memory: tuple[np.ndarray, ...] | None, observed: Rows) -> None:
        self._memory = self._memory or memory
        for kept, new in zip(self._memory or (), memory or (), strict=True):
            kept[:, observed] = new[:, observed]
        self._starts[observed] = False

    def _lstm_step(self, observed: Rows, features: np.ndarray) -> np.ndarray:
        lstm: Any = self._policy.network.lstm_actor
        with torch.no_grad():
            outputs, (hidden, cell) = lstm(torch.from_numpy(features[None]), self._current_memory())
        self._keep_memory((hidden.numpy(), cell.numpy()), observed)
        return outputs.numpy()[0]

    def _predict(self, batch: Batch, deterministic: bool, observed: Rows) -> np.ndarray:
        network = self._policy.network
        if not deterministic and self._noise_is_stale and self._policy.manifest.policy_kwargs.get("use_sde"):
            network.reset_noise(self._rows)  # type: ignore[operator]
            self._noise_is_stale = False
        seen, masks = unbatch(batch), dict[str, Any]()
        if self._policy.manifest.adds_masks:
            seen = add_masks(seen, self.masks)
        elif self.masks is not None:
            masks = {"action_masks": self.masks}
        actions, memory = network.predict(seen, self._memory, self._starts, deterministic, **masks)
        self._keep_memory(memory, observed)
        space = network.action_space
        return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions
