"""sb3-contrib's `RecurrentPPO`, which is PPO's kernels compiled for networks that begin with an LSTM.

A row holds all that the networks need: the observation and any masks, then its position, then the memory of the actor
and that of the critic. A row continues the sequence of the row above if its position is one higher.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine
from pipeline.engines.fused.networks import lstm, mlp
from pipeline.engines.fused.networks.linear import linear_input_gradient
from pipeline.engines.fused.networks.mlp import MLP
from pipeline.engines.fused.networks.parameters import Layer, flatten, lstm_layers
from pipeline.engines.fused.on_policy import distributions, steps
from pipeline.engines.fused.on_policy.distributions import Network
from pipeline.engines.fused.on_policy.models import FusedProximal
from pipeline.engines.fused.on_policy.rollout import Collector
from pipeline.engines.fused.preprocessing import Preprocessing, features
from pipeline.engines.samples import Samples


class RecurrentMLP(NamedTuple):
    """An LSTM, and an `MLP` on its output. The last two fields are columns of a row."""

    parameters: Array
    layers: Array
    is_relu: bool
    lstm_layers: Array
    position: int
    memory: int


@subroutine
def _continues(network: RecurrentMLP, rows: Array) -> Array:
    continues = np.zeros(len(rows), np.bool_)
    for row in range(1, len(rows)):
        continues[row] = rows[row, network.position] == rows[row - 1, network.position] + 1
    return continues


@subroutine
def _memory_size(network: RecurrentMLP) -> int:
    return len(network.lstm_layers) * network.lstm_layers[1, 1]


@subroutine
def _run_lstm(network: RecurrentMLP, categories: Array, rows: Array) -> list[Array]:
    memory = np.empty((len(rows), _memory_size(network)), f32)
    for row in range(len(rows)):
        for column in range(memory.shape[1]):
            memory[row, column] = rows[row, network.memory + column]
    inputs = features(categories, rows)
    return lstm.forward(network.parameters, network.lstm_layers, inputs, memory, _continues(network, rows))


@distributions.activations_of.register(RecurrentMLP)
def activations_of(network: RecurrentMLP, categories: Array, rows: Array) -> list[Array]:
    """Returns the rows, then what the LSTM has saved, and then the MLP's activations."""
    saved = _run_lstm(network, categories, rows)
    return [rows] + saved + mlp.forward(MLP(network.parameters, network.layers, network.is_relu), saved[-1])  # noqa: RUF005 (Numba cannot unpack)


@mlp.backward.register(RecurrentMLP)
def backward(network: RecurrentMLP, activations: list[Array], grad_output: Array, gradient: Array, _: None) -> None:
    parameters, layers, first = network.parameters, network.layers, 2 + len(network.lstm_layers) // 2 * lstm.SAVED
    grad = mlp.backward(MLP(parameters, layers, network.is_relu), activations[first:], grad_output, gradient, None)
    grad_hidden, continues = linear_input_gradient(parameters, layers, 0, grad), _continues(network, activations[0])
    lstm.backward(parameters, network.lstm_layers, activations[1:first], continues, grad_hidden, gradient)


@kernel
def remember(handle: Handle[Network], before: Array, after: Array) -> None:
    """Gives each row of `after` the memory that follows that row of `before`, and a position that continues nothing."""
    network = handle.value
    for own in (network.actor, network.critic):
        lstm.store_memory(_run_lstm(own, network.categories, before), after[:, own.memory :][:, : _memory_size(own)])
    for row in range(len(after)):
        after[row, network.actor.position] = 0


@steps.completed_rows.register(RecurrentMLP)
def completed_rows(
    actor: RecurrentMLP, handle: Handle[Network], envs: Preprocessing, buffer: steps.RolloutBuffer, step: int
) -> Array:
    rows = buffer.observations[step]
    if step > 0:
        remember(handle, buffer.observations[step - 1], rows)
        for env in range(len(rows)):
            for column in range(actor.position, rows.shape[1] if envs.dones[env] else 0):
                rows[env, column] = 0
    return rows


class RecurrentCollector(Collector):
    def _row_width(self) -> int:
        return super()._row_width() + 1 + self._model.memory.shape[1]

    def _final_rows(self, observations: np.ndarray, at: Sequence[int], envs: Sequence[int]) -> np.ndarray:
        return self._model.rows_with(observations, self._model.memory_after(self._buffer.observations[at, envs]))

    def collect(self, callback: BaseCallback) -> Samples | None:
        model, rows, position = self._model, self._buffer.observations, self._model.network.actor.position
        rows[0, :, position], rows[0, :, position + 1 :] = 0, model.memory
        if (samples := super().collect(callback)) is not None:
            model.memory[...] = rows[-1, :, position + 1 :]
            starts = np.vstack([np.ones(model.n_envs, bool), self._buffer.dones[:-1]]).T  # by env, and then by step
            rows[:-1, :, position] = model.positions(starts).reshape(starts.shape).T
        return samples


class FusedRecurrentPPO(FusedProximal, RecurrentPPO):
    collector_class = RecurrentCollector

    def _setup_model(self: Any) -> None:
        super()._setup_model()
        own = self.policy.lstm_actor
        self.memory = np.zeros((self.n_envs, 4 * own.num_layers * own.hidden_size), f32)  # of each env's next step

    def _setup_learn(self, *arguments: Any, **options: Any) -> Any:
        if self._last_obs is None:  # so the envs are about to be reset
            self.memory[...] = 0
        return super()._setup_learn(*arguments, **options)

    def _networks(self: Any, layers: Sequence[Sequence[Layer]], log_std: list[torch.Tensor]) -> dict[str, Any]:
        policy, position = self.policy, self.columns.width + self.mask_size
        parameters, tables = flatten([*layers, *map(lstm_layers, (policy.lstm_actor, policy.lstm_critic))], *log_std)
        is_relu, size = policy.activation_fn is torch.nn.ReLU, len(tables[2]) * policy.lstm_actor.hidden_size
        actor, critic = (
            RecurrentMLP(parameters, tables[index], is_relu, tables[2 + index], position, position + 1 + index * size)
            for index in range(2)
        )
        return {"actor": actor, "critic": critic, "categories": self.columns.categories(True)}

    def positions(self, starts: np.ndarray) -> np.ndarray:
        """Returns the positions of consecutive steps, given which of them start a sequence."""
        return np.cumsum(1 + starts)

    def rows_with(self, observations: np.ndarray, memory: np.ndarray, at: Any = 0) -> np.ndarray:
        """Returns flat observations as whole rows, `at` those positions."""
        return np.hstack([observations, np.broadcast_to(at, len(memory))[:, None], memory], dtype=f32)

    def memory_after(self, rows: np.ndarray) -> np.ndarray:
        remember(self.network_handle, rows, after := np.empty_like(rows))
        return after[:, self.network.actor.position + 1 :]

    def _permutation(self: Any) -> np.ndarray:
        """Keeps the steps of each env in order, and starts at a random one."""
        order = self.samples.observations[:, self.network.actor.position].argsort()
        return np.roll(order, -np.random.randint(len(order)))
