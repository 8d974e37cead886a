import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    """Walk left or right to a door. Each step costs a point."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, length: int = 12, render_mode: str | None = None) -> None:
        self.length, self.render_mode = length, render_mode
        self.observation_space = spaces.Box(0, 1, (2,), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)  # seeds self.np_random
        self.walker, self.door = self.np_random.choice(self.length, 2, replace=False)
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        self.walker = min(max(self.walker + 2 * action - 1, 0), self.length - 1)
        arrived = self.walker == self.door
        return self.observe(), -1.0, arrived, False, {"is_success": arrived}

    def observe(self) -> np.ndarray:
        return np.array([self.walker, self.door], np.float32) / self.length

    def render(self) -> np.ndarray:
        cells = np.full((1, self.length, 3), 230, np.uint8)
        cells[0, self.door], cells[0, self.walker] = (0, 158, 115), (0, 114, 178)
        return cells.repeat(32, axis=0).repeat(32, axis=1)
