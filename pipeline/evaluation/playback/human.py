"""Lets a person at the terminal play."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.errors import InputError
from pipeline.evaluation.players import Player
from pipeline.evaluation.score_cache import BLOCK

HUMAN = "human"
_PIECES = "XO#*"


class HumanPlayer(Player):
    def __init__(self, agent: Any) -> None:
        self._agent = agent

    def observe(self, number: int, observation: Any, env: Any) -> None:
        game = env.unwrapped
        print(f"\n{position(game, observation)}")
        self.chosen = {number % BLOCK: self._asked(game.action_space[self._agent], game.masks_of(self._agent))}

    def _asked(self, space: Any, masks: np.ndarray | None) -> Any:
        legal = None
        if isinstance(space, spaces.Discrete):
            legal = (space.start + np.flatnonzero(np.ones(space.n) if masks is None else masks)).tolist()
        choices = " ".join(map(str, legal)) if legal else f"JSON, in {space}"
        while True:
            try:
                text = input(f"Your move as {self._agent} ({choices}): ")
            except EOFError:
                raise InputError("the input ended before the game did.") from None
            with suppress(ValueError, TypeError, LookupError, OverflowError):
                (move,) = space.from_jsonable([typed := json.loads(text)])
                if (typed in legal and type(typed) is int) if legal else move in space:
                    return move
            print("That is not a legal move.")


def position(game: Any, observation: Any) -> str:
    """Returns the env's own text rendering, or else the observation, with a board's planes laid over one another."""
    if game.render_mode == "ansi":
        return str(game.render())
    seen = observation.get("observation", observation) if isinstance(observation, dict) else observation
    has_planes = isinstance(seen, np.ndarray) and seen.ndim == 3 and seen.shape[2] <= len(_PIECES)
    if has_planes and np.isin(seen, (0, 1)).all():
        return "\n".join(" ".join(_PIECES[cell.argmax()] if cell.any() else "." for cell in row) for row in seen)
    return str(seen)
