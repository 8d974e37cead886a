"""A battery that trades on hourly prices. Run this file to generate the prices."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CAPACITY, EFFICIENCY = 4, 0.9  # MWh, at 1 MW; the share of the energy that comes back


class Battery(gym.Env):
    """An episode is one day of the file, from the months given. The option `date` picks it."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(3)  # sell, wait, buy

    def __init__(self, prices="prices.csv", months=(1, 8)):
        with Path(prices).open() as file:
            rows = [row for row in csv.reader(file) if months[0] <= int(row[0][5:7]) <= months[1]]
        self.days = {date: np.array(hours, float) for date, *hours in rows}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.days[options["date"] if options else self.np_random.choice(list(self.days))]
        self.hour = self.charge = 0
        return self.observe(), {}

    def observe(self):
        angle, price = 2 * np.pi * self.hour / 24, self.prices[self.hour % 24]
        return np.float32([np.sin(angle), np.cos(angle), (price - 80) / 30, self.charge / CAPACITY])

    def step(self, action):
        bought = int(np.clip(action - 1, -self.charge, CAPACITY - self.charge))
        euros = -bought * self.prices[self.hour] * (EFFICIENCY if bought < 0 else 1)
        self.hour, self.charge = self.hour + 1, self.charge + bought
        is_over = self.hour == 24
        reward = (euros + 70 * (bought - is_over * self.charge)) / 50  # charge counts as money until the day ends
        return self.observe(), reward, is_over, False, {"euros": euros}


if __name__ == "__main__":
    dates, hours = np.arange("2025-01-01", "2026-01-01", dtype="datetime64[D]"), np.arange(24)
    table = 80 + 25 * np.cos(2 * np.pi * (hours - 7) / 12) + np.random.default_rng(0).normal(0, 12, (len(dates), 24))
    lines = (",".join([str(date), *(f"{price:.2f}" for price in day)]) for date, day in zip(dates, table, strict=True))
    Path("prices.csv").write_text("\n".join(lines) + "\n")
    for name, first, end in (("validation", "2025-09", "2025-10"), ("test", "2025-10", "2026-01")):
        Path(f"{name}.csv").write_text(
            "date\n" + "".join(f"{day}\n" for day in np.arange(first, end, dtype=dates.dtype))
        )
