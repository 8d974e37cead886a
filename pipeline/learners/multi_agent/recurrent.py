"""sb3-contrib's `RecurrentPPO` for agents that come, go, and wait for their turn. Each slot has a memory of its own."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.utils import obs_as_tensor

from pipeline.engines.samples import Samples
from pipeline.envs.spaces import Batch, unbatch
from pipeline.learners.multi_agent.actor_critic import Context, take_out
from pipeline.learners.multi_agent.observed import Observed

_MEMORY, _SEQUENCE = "memory before the step", "slot and episode"
_STATES = ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")


class RecurrentActorCritic(Context):
    def __init__(self, model: Any, slots: int) -> None:
        self._model, lstm = model, model.policy.lstm_actor
        self._memory = np.zeros((slots, len(_STATES), lstm.num_layers, lstm.hidden_size), np.float32)
        self._sequences = np.stack([np.arange(slots), np.zeros(slots, int)], axis=1)

    def extras(self, observed: Observed, seen: Batch, is_new: bool) -> Batch:
        return {_MEMORY: self._memory.copy(), _SEQUENCE: self._sequences.copy()}

    def have_acted(self, slots: np.ndarray) -> None:
        self._memory[slots] = self._next_memory[slots]

    def have_ended(self, slots: np.ndarray) -> None:
        self._memory[slots] = 0
        self._sequences[slots, 1] += 1

    def reset_noise(self, rows: int) -> None:
        self._model.policy.reset_noise(rows)

    def _inputs(self, observations: Batch) -> tuple[Any, RNNStates, torch.Tensor]:
        """Returns the policy's inputs as one-step sequences. No start is flagged, since its memory is already zero."""
        (seen, memory, _), device = take_out(observations, _MEMORY, _SEQUENCE), self._model.device
        states = torch.as_tensor(memory, device=device).permute(1, 2, 0, 3).contiguous().unbind()
        self._model.policy.set_training_mode(False)
        return obs_as_tensor(unbatch(seen), device), RNNStates(states[:2], states[2:]), states[0].new_zeros(len(memory))

    @torch.no_grad()
    def sample_actions(self, observations: Batch) -> np.ndarray:
        actions, _, _, states = self._model.policy(*self._inputs(observations))
        self._next_memory = torch.stack([*states.pi, *states.vf]).permute(2, 0, 1, 3).cpu().numpy()
        return actions.reshape(len(actions), -1).float().cpu().numpy()

    @torch.no_grad()
    def values_of(self, observations: Batch) -> np.ndarray:
        seen, states, starts = self._inputs(observations)
        return self._model.policy.predict_values(seen, states.vf, starts).flatten().cpu().numpy()

    @torch.no_grad()
    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray:
        (seen, *rest), taken = self._inputs(observations), torch.as_tensor(actions, device=self._model.device)
        taken = taken.long().flatten() if isinstance(self._model.action_space, spaces.Discrete) else taken
        return self._model.policy.evaluate_actions(seen, taken, *rest)[1].cpu().numpy()

    def take(self, samples: Samples) -> None:
        """Fills the buffer as one env's steps, slot after slot, with a new sequence for each slot and episode."""
        seen, memory, sequences = take_out(samples.observations, _MEMORY, _SEQUENCE)
        rows = np.argsort(sequences[:, 0], kind="stable")
        rows = rows[: len(rows) - (len(rows) % self._model.batch_size == 1)]  # one advantage cannot be normalised
        columns = {
            name: column[rows].reshape(len(rows), -1)
            for name, column in zip(Samples._fields[1:], samples[1:], strict=True)
        }
        starts = _starts(sequences[rows])[:, None].astype(np.float32)
        buffer = self._model.rollout_buffer
        vars(buffer).update(columns, observations=unbatch({key: part[rows] for key, part in seen.items()}))
        vars(buffer).update(zip(_STATES, memory[rows].swapaxes(0, 1), strict=True), episode_starts=starts)
        vars(buffer).update(buffer_size=len(rows), n_envs=1, full=True, generator_ready=True)
        buffer.get = partial(_from_stored_memory, buffer)


class FusedRecurrentActorCritic(RecurrentActorCritic):
    """The same for the fused engine's model, whose rows hold the memory."""

    def reset_noise(self, rows: int) -> None:
        self._model.reset_noise(rows)

    def _rows(self, observations: Any, at: Any = 0) -> np.ndarray:
        seen, memory, _ = take_out(observations, _MEMORY, _SEQUENCE)
        return self._model.rows_with(self._model.columns.rows(unbatch(seen)), memory.reshape(len(memory), -1), at)

    def sample_actions(self, observations: Batch) -> np.ndarray:
        self._next_memory = self._model.memory_after(rows := self._rows(observations)).reshape(self._memory.shape)
        return self._model.actions_for_rows(rows)

    def values_of(self, observations: Batch) -> np.ndarray:
        return self._model.values_of_rows(self._rows(observations))

    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray:
        return self._model.log_probs_of_rows(self._rows(observations), actions)

    def take(self, samples: Samples) -> None:
        sequences = take_out(samples.observations, _SEQUENCE)[1]
        order = np.argsort(sequences[:, 0], kind="stable")
        at = self._model.positions(_starts(sequences[order]))[order.argsort()]
        self._model.samples = samples._replace(observations=self._rows(samples.observations, at))


def _starts(sequences: np.ndarray) -> Any:
    return np.diff(sequences, axis=0, prepend=-1).any(axis=1)


def _from_stored_memory(buffer: Any, batch_size: int) -> Iterator[Any]:
    """Yields minibatches with no episode starts, since a sequence may begin in mid-episode and must keep its memory."""
    for batch in type(buffer).get(buffer, batch_size):
        yield batch._replace(episode_starts=torch.zeros_like(batch.episode_starts))
