"""The schedule of a trial of `algo=auto`, which trains for one turn and then pauses."""

import time
from typing import Any

from pipeline.records import Turn
from pipeline.training.loop import Schedule
from pipeline.training.resume_state import AT_ONCE

_POINTS_PER_TURN = 15


class TurnSchedule(Schedule):
    """Spaces the checkpoints and the curves' points evenly over the turn. Neither affects the weights."""

    def __init__(self, turn: Turn, started: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._turn, self._turn_started, self._first_step = turn, started, self._model.num_timesteps
        self._points = self._checkpoints = 0  # how many of the turn's own have been made
        self._is_over = False

    def _share_done(self) -> float:
        turn, steps = self._turn, self._model.num_timesteps - self._first_step
        by_time = 0 if turn.seconds is None else (time.monotonic() - self._turn_started) / max(turn.seconds, 1e-9)
        return max(by_time, 0 if turn.until_step is None else steps / max(1, turn.until_step - self._first_step))

    def is_point_due(self) -> bool:
        before, self._points = self._points, int(self._share_done() * _POINTS_PER_TURN)
        return self._points > before

    def _is_checkpoint_due(self) -> bool:
        if self._model.num_timesteps == self._first_step:
            return self._next_checkpoint == AT_ONCE
        before, self._checkpoints = self._checkpoints, int((share := self._share_done()) * self._turn.checkpoints)
        self._is_over = share >= 1
        return self._is_over or self._checkpoints > before

    def _is_pause_due(self) -> bool:
        return self._is_over
