"""Small envs with several agents. Name them as `tests.support.games:Class`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

GAMES = "tests.support.games"


class Relay(ParallelEnv):
    """Agent i is paid 1 for action i. Agent 1 leaves after two steps, and agent 2 joins after three.

    The others are truncated after six. An observation is the step and some noise, so the best team mean is 11/3.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    possible_agents = [0, 1, 2]

    def __init__(self, render_mode=None, continuous=False):
        self.render_mode, self.continuous = render_mode, continuous

    def observation_space(self, agent):
        return spaces.Box(0, 10, (2,))

    def action_space(self, agent):
        return spaces.Box(0, 2, (1,)) if self.continuous else spaces.Discrete(3)

    def observe(self):
        return np.array([self.steps, self.generator.random()], np.float32)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "generator"):
            self.generator = np.random.default_rng(seed)
        self.steps, self.agents = 0, [0, 1]
        return {agent: self.observe() for agent in self.agents}, {}

    def step(self, actions):
        assert sorted(actions) == self.agents, "only live agents may act"
        assert all(action in self.action_space(agent) for agent, action in actions.items())
        self.steps += 1
        present = self.agents + [2] * (self.steps == 3)
        rewards = {agent: float(agent in actions and np.round(actions[agent]).item() == agent) for agent in present}
        ends = {agent: agent == 1 and self.steps == 2 for agent in present}
        cuts = dict.fromkeys(present, self.steps == 6)
        self.agents = [agent for agent in present if not (ends[agent] or cuts[agent])]
        infos = {agent: {"id": agent} for agent in present}
        return {agent: self.observe() for agent in present}, rewards, ends, cuts, infos

    def render(self):
        return np.full((8, 8, 3), 40 * self.steps, np.uint8)


class Duel(ParallelEnv):
    """Zero-sum, in one step: each side gets its own bid less the other's."""

    possible_agents = ["player_0", "player_1"]

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        (us, them), self.agents = self.agents, []
        lead, both = actions[us] - actions[them], lambda value: {us: value, them: value}
        return both(0), {us: lead, them: -lead}, both(True), both(False), both({})


class Unlike(Duel):
    """One role, with a Dict and an image as observations, and two kinds of action."""

    def observation_space(self, agent):
        if agent == "player_0":
            return spaces.Dict(place=spaces.Box(-1, 1, (2,)), phase=spaces.Discrete(2, start=5))
        return spaces.Box(0, 255, (36, 36, 3), np.uint8)

    def action_space(self, agent):
        return spaces.MultiDiscrete([2, 3]) if agent == "player_0" else spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {"player_0": {"place": [0.5, 0], "phase": 6}, "player_1": np.ones((36, 36, 3), np.uint8)}, {}

    def step(self, actions):
        assert all(action in self.action_space(agent) for agent, action in actions.items())
        (observations, _), self.agents = self.reset(), []
        return observations, *(dict.fromkeys(actions, value) for value in (1.0, True, False, {}))


class OldDictStyle(gym.Env):
    """RLlib's old API: one space for all, a bare reset and four values. Only `__all__` gives it away."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def reset(self):
        self.steps = 0
        return {0: 0, 1: 0}

    def step(self, actions):
        self.steps += 1
        dones = {0: self.steps >= 2, "__all__": self.steps == 4}
        return {0: self.steps, 1: self.steps}, dict.fromkeys(actions, 1), dones, {}


class TakingTurns:
    """RLlib's present API. Two agents alternate for six steps, and a move is paid during the other's turn."""

    def __init__(self):
        self.observation_spaces = dict.fromkeys(["x", "o"], spaces.Discrete(7))
        self.action_spaces = dict.fromkeys(["x", "o"], spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.steps, self.owed = 0, {}
        return {"x": 0}, {}

    def step(self, actions):
        ((mover, action),) = actions.items()
        assert mover == "xo"[self.steps % 2]
        self.steps += 1
        rewards, self.owed = self.owed, {mover: float(action == (mover == "x"))}
        return {"xo"[self.steps % 2]: self.steps}, rewards, {"__all__": self.steps == 6}, {"__all__": False}, {}


class Centralised(gym.Env):
    """One agent in charge of a dict-style game."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.game = OldDictStyle()
        return self.game.reset()[0], {}

    def step(self, action):
        observations, rewards, dones, _ = self.game.step({0: action, 1: action})
        return observations[0], sum(rewards.values()), dones["__all__"], False, {}


class Gatecrasher(OldDictStyle):
    def step(self, actions):
        observations, *rest = super().step(actions)
        return observations | {"late": 0}, *rest


def doubled(env):
    """A wrapper that shapes rewards."""
    from pettingzoo.utils import BaseParallelWrapper

    class Doubled(BaseParallelWrapper):
        def step(self, actions):
            observations, rewards, *rest = self.env.step(actions)
            return observations, {agent: 2 * reward for agent, reward in rewards.items()}, *rest

    return Doubled(env)


def in_turns(parallelizable=True):
    from pettingzoo.utils.conversions import parallel_to_aec_wrapper

    (duel := Duel()).metadata, duel.render_mode = {}, None
    env = parallel_to_aec_wrapper(duel)
    env.metadata["is_parallelizable"] = parallelizable
    return env


class Scripted(TakingTurns):
    """Each step gives the next of `script`: who is observed, who is paid what, and who is flagged as done."""

    def __init__(self, script):
        super().__init__()
        self.script = script

    def step(self, actions):
        (observed, rewards, done), self.steps = self.script[self.steps], self.steps + 1
        flags = dict.fromkeys(done, True) | {"__all__": self.steps == len(self.script)}
        return dict.fromkeys(observed, 0), rewards, flags, {}, {}


class KeyedObservations(OldDictStyle):
    """Its observation space is by agent, and its one action space is for each."""

    observation_space = spaces.Dict({0: spaces.Discrete(5), 1: spaces.Discrete(5)})


class KeyedAndCentralised(KeyedObservations):
    def step(self, action):
        observations, rewards, dones, _ = super().step({0: int(action), 1: int(action)})
        return observations, sum(rewards.values()), dones["__all__"], {}


class Forgetful(Duel):
    """Only its constructor lists the agents."""

    def __init__(self):
        super().reset()

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.possible_agents, 0), {}


class Toll(TakingTurns):
    """Each move costs its mover the same, so every step has the same sum."""

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, dict.fromkeys(actions, -1.0), *rest


class Precisions(Relay):
    def observation_space(self, agent):
        return spaces.Box(0, 10, (2,), [np.int64, np.float32, np.float64][agent])
