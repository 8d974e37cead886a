"""The loader that MLflow's pyfunc models name. Stored models refer to it, so it must keep this path."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.agent.agent import Agent
from pipeline.errors import AgentError


class Predictor:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Returns an action for each row. For an agent with memory, the rows are one episode's steps, in order.

        With several agents, rows and actions are in dicts by agent id. A Dict or Tuple action has rows for each part.
        """
        with self.agent.lock:  # MLflow's server calls from several threads, and each call is an episode
            self.agent.reset()
            return self._by_agent(model_input) if self.agent.is_multi_agent else self._actions(model_input, None)

    def _actions(self, batch: Any, agent: Any) -> Any:
        masks, policy = itertools.repeat(None), self.agent.policy_of(agent)
        if policy.is_masked and isinstance(batch, Mapping) and "action_masks" in batch:
            batch, masks = batch["observation"], batch["action_masks"]
        rows = zip(_rows(batch, policy.observations.own_space), masks, strict=False)
        return _stacked([self.agent.act(row, agent, action_masks=mask) for row, mask in rows])

    def _by_agent(self, batches: Any) -> dict[Any, Any]:
        ids = {str(agent): agent for agent in self.agent.mapping}  # JSON has only text as keys
        if not isinstance(batches, Mapping) or not ids.keys() >= set(map(str, batches)):
            raise AgentError(f"predict takes a dict of rows by agent id. The ids are {list(ids.values())}.")
        return {key: self._actions(batch, ids[str(key)]) for key, batch in batches.items()}


def _stacked(actions: list[Any]) -> Any:
    if actions and isinstance(actions[0], dict | tuple):
        keys = actions[0] if isinstance(actions[0], dict) else range(len(actions[0]))
        return {str(key): _stacked([action[key] for action in actions]) for key in keys}
    return np.array(actions)


def _rows(batch: Any, space: spaces.Space) -> Any:
    if isinstance(batch, Mapping):
        if not all(isinstance(column, Iterable) for column in batch.values()):
            raise AgentError("predict takes a batch, so each part of a Dict observation needs a list of rows.")
        return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    if hasattr(batch, "to_dict") and isinstance(space, spaces.Dict):  # a DataFrame
        return batch.to_dict("records")
    return batch if space.shape is None else np.reshape(_whole(batch, space), (-1, *space.shape))


def _whole(values: Any, space: spaces.Space) -> np.ndarray:
    """Returns the values as an array. Rows of the wrong width are refused, since a reshape would hide the mistake."""
    array, shape = np.asarray(values), space.shape or ()
    if array.shape != shape and np.prod(array.shape[1:]) != np.prod(shape):
        raise AgentError(f"predict takes rows of shape {shape}, and got an array of shape {array.shape}.")
    return array


def _load_pyfunc(data_path: str) -> Predictor:
    return Predictor(Agent.load(Path(data_path)))
