"""The interface that a policy group needs of its model. Fused models have it, and SB3's get an adapter here."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

from pipeline.engines.samples import Samples
from pipeline.envs.spaces import Batch, unbatch
from pipeline.learners.multi_agent.observed import Observed

_ROWS_AT_ONCE = 1024  # a whole rollout of images might not fit in memory as floats


@runtime_checkable
class ActorCritic(Protocol):
    """A model that acts and learns for a policy group. Its actions are float32, with one flat row for each."""

    def reset_noise(self, rows: int) -> None:
        """Draws gSDE's exploration matrices anew."""

    def sample_actions(self, observations: Batch) -> np.ndarray: ...

    def values_of(self, observations: Batch) -> np.ndarray: ...

    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray: ...

    def take(self, samples: Samples) -> None:
        """Stores the samples that the next `train()` will learn from."""


class Context:
    """Hooks for an `ActorCritic` that needs more than a slot's observation, and adds that to the batch as parts."""

    def extras(self, observed: Observed, seen: Batch, is_new: bool) -> Batch:
        """Returns the added parts, with a row for each slot. `is_new` is False for a truncated episode's last ones."""
        return {}

    def have_acted(self, slots: np.ndarray) -> None:
        """Notes that these slots took their actions from the last `sample_actions`."""

    def have_ended(self, slots: np.ndarray) -> None:
        """Notes that these slots' episodes are over."""

    def metrics(self) -> dict[str, Any]:
        """Returns metrics that override those that the model has logged."""
        return {}


def take_out(batch: Any, *keys: str) -> Any:
    """Returns the batch without the parts in `keys`, followed by each of those parts."""
    return {key: part for key, part in batch.items() if key not in keys}, *(batch[key] for key in keys)


def actor_critic_of(model: Any) -> ActorCritic:
    return model if isinstance(model, ActorCritic) else TorchActorCritic(model)


class TorchActorCritic:
    def __init__(self, model: Any) -> None:
        self._model = model

    def reset_noise(self, rows: int) -> None:
        self._model.policy.reset_noise(rows)

    def sample_actions(self, observations: Batch) -> np.ndarray:
        self._model.policy.set_training_mode(False)
        with torch.no_grad():
            actions = self._model.policy._predict(obs_as_tensor(unbatch(observations), self._model.device))
        return actions.reshape(len(actions), -1).float().cpu().numpy()

    def values_of(self, observations: Batch) -> np.ndarray:
        return self._in_parts(observations, lambda seen, _: self._model.policy.predict_values(seen))

    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray:
        taken = torch.as_tensor(actions, device=self._model.device)
        taken = taken.long().flatten() if isinstance(self._model.action_space, spaces.Discrete) else taken
        evaluate = self._model.policy.evaluate_actions
        return self._in_parts(observations, lambda seen, rows: evaluate(seen, taken[rows])[1])

    def _in_parts(self, observations: Batch, function: Callable[[Any, slice], torch.Tensor]) -> np.ndarray:
        results = []
        for start in range(0, len(next(iter(observations.values()))), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            part = unbatch({key: values[rows] for key, values in observations.items()})
            with torch.no_grad():
                results.append(function(obs_as_tensor(part, self._model.device), rows).flatten().cpu().numpy())
        return np.concatenate(results)

    def take(self, samples: Samples) -> None:
        """Puts the samples in SB3's rollout buffer, as if it had been filled and flattened."""
        buffer = self._model.rollout_buffer
        vars(buffer).update(samples._asdict(), buffer_size=len(samples.returns), n_envs=1)
        buffer.full = buffer.generator_ready = True
