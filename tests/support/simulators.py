"""Envs that behave as real simulators do: they share state, hold a licence, move through data, or hang."""

import os
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIMULATORS = __name__
_ENGINE = {"clock": 0, "row": -1}


class Rig(gym.Env):
    """Six steps that pay `pay` each. With `tally`, every instance adds a line to that file as it is built."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

    def __init__(self, tally=None):
        if tally:
            with Path(tally).open("a") as file:
                file.write(f"{os.getpid()}\n")

    def begin(self):
        self.clock = 0

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def pay(self, action):
        return 2.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin()
        return self.observe(), {}

    def step(self, action):
        reward = self.pay(action)
        self.clock += 1
        return self.observe(), reward, self.clock >= 6, False, {}


class OneEngine(Rig):
    """All instances in a process drive one engine."""

    clock = property(lambda self: _ENGINE["clock"], lambda self, value: _ENGINE.update(clock=value))


class StartsOnce(Rig):
    """Its engine cannot be started again in a process, even after it was closed."""

    def __init__(self, tally=None):
        super().__init__(tally)
        if _ENGINE.setdefault("owner", self) is not self:
            raise RuntimeError("the kernel was initialised before")


class Licensed(Rig):
    """A file stands for the licence. Only `close` gives it back."""

    def __init__(self, tally=None):
        super().__init__(tally)
        Path("licence").touch(exist_ok=False)

    def close(self):
        Path("licence").unlink(missing_ok=True)


class OneServer(Rig):
    """Every instance, in any process, drives the world that is in a file."""

    clock = property(lambda self: int(Path("world").read_text()), lambda self, n: Path("world").write_text(str(n)))


class Weeks(Rig):
    """Each reset moves to the next of five weeks, and week w pays w a step."""

    def __init__(self, tally=None, rewinds=False):
        super().__init__(tally)
        self.week, self.rewinds = -1, rewinds

    def reset(self, *, seed=None, options=None):
        self.week = 0 if self.rewinds and seed is not None else (self.week + 1) % 5
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.week / 5, 0])

    def pay(self, action):
        return float(self.week)


class SharedWeeks(Weeks):
    week = property(lambda self: _ENGINE["row"], lambda self, value: _ENGINE.update(row=value))


class StreamedWeeks(Weeks):
    """It reads them from a file that it keeps open."""

    def __init__(self):
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.file.write(bytes(range(5)) * 1000)
        self.file.seek(0)

    def reset(self, *, seed=None, options=None):
        self.week = self.file.read(1)[0]
        return Rig.reset(self, seed=seed)


class DrawnAtBuild(Rig):
    def __init__(self):
        self.gain = np.random.rand()

    def pay(self, action):
        return self.gain


class Noisy(Rig):
    def pay(self, action):
        return np.random.default_rng().random()


class Scratch(Rig):
    """It goes down into a folder of data, and reads there at every step."""

    def __init__(self):
        os.chdir("data")

    def pay(self, action):
        return float(Path("rate").read_text())


class Tariff(Rig):
    def pay(self, action):
        return float(os.environ.get("TARIFF", 1))


class Breaks(Rig):
    """Its `close` raises or hangs, or its twentieth step waits for a file called `released`."""

    def __init__(self, fault):
        self.fault, self.lifetime = fault, 0

    def pay(self, action):
        self.lifetime += 1
        while self.fault == "stall" and self.lifetime == 20 and not Path("released").exists():
            time.sleep(0.05)
        return 2.0

    def close(self):
        if self.fault == "raises":
            raise ConnectionResetError("the rig has gone")
        while self.fault == "hangs":
            time.sleep(1)


class Gauge(Rig):
    """It shows 500 or 503 for a whole episode, and pays for naming which."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)

    def begin(self):
        self.clock, self.level = 0, int(self.np_random.integers(2))

    def observe(self):
        return np.float32([500 + 3 * self.level])

    def pay(self, action):
        return float(action == self.level)


def normalised_gauge():
    return gym.wrappers.NormalizeObservation(Gauge())


class Centre(gym.ObservationWrapper):
    """Subtracts the mean of all that it has seen."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.total, self.seen = spaces.Box(-np.inf, np.inf, (1,)), None, 0

    def observation(self, observation):
        self.total, self.seen = observation.astype(float) + (0 if self.total is None else self.total), self.seen + 1
        return (observation - self.total / self.seen).astype(np.float32)


class Alternates(Rig):
    """It shows nothing, and pays for an action other than the last."""

    def observe(self):
        return np.zeros(2, np.float32)

    def pay(self, action):
        is_new, self.last = self.clock > 0 and action != self.last, int(action)
        return float(is_new)


class DepthCamera(Rig):
    observation_space = spaces.Box(0, 1, (1, 36, 36))

    def observe(self):
        return self.np_random.random((1, 36, 36), np.float32)


class SingleGoals(Rig):
    """Without an `axis`, its `compute_reward` gives one number for a whole batch."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(observation=action_space, achieved_goal=action_space, desired_goal=action_space)

    def __init__(self, axis=None):
        self.axis = axis

    def observe(self):
        return {key: Rig.observe(self) for key in self.observation_space}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(axis=self.axis)


class Tape(Rig):
    """Each episode continues from the row at which the last ended, and a row pays its number."""

    row = 0

    def observe(self):
        return np.zeros(2, np.float32)

    def pay(self, action):
        self.row += 1
        return float(self.row)


class Change(gym.ObservationWrapper):
    """Shows how the observation has changed since the last step."""

    last = 0

    def observation(self, observation):
        change, self.last = observation - self.last, observation
        return change
