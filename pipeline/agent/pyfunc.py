"""The loader that MLflow's pyfunc models name. Stored models refer to it, so it must keep this path."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.agent.agent import Agent
from pipeline.errors import AgentError


class Predictor:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> np.ndarray:
        """An action for each row. For an agent with memory, the rows are one episode's steps, in order."""
        space = self.agent.observation_space
        if isinstance(model_input, Mapping):
            rows = [dict(zip(model_input, row, strict=True)) for row in zip(*model_input.values(), strict=True)]
        elif hasattr(model_input, "to_dict") and isinstance(space, spaces.Dict):  # a DataFrame
            rows = model_input.to_dict("records")
        else:
            rows = (
                model_input if space.shape is None else list(np.reshape(_whole(model_input, space), (-1, *space.shape)))
            )
        self.agent.reset()
        return np.array([self.agent.act(row) for row in rows])


def _whole(values: Any, space: spaces.Space) -> np.ndarray:
    """Refuses rows of the wrong width, which a reshape would silently cut up anew."""
    array, shape = np.asarray(values), space.shape or ()
    if array.shape != shape and np.prod(array.shape[1:]) != np.prod(shape):
        raise AgentError(f"predict takes rows of shape {shape}, and got an array of shape {array.shape}.")
    return array


def _load_pyfunc(data_path: str) -> Predictor:
    return Predictor(Agent.load(Path(data_path)))
