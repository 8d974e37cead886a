"""One small task in every env API, with any of several spaces. Each agent steers a position of its own to a goal."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3.common.vec_env import DummyVecEnv

WORLDS = __name__
STEPS = 6
ACTIONS = {
    "discrete": lambda: spaces.Discrete(3, start=-1),
    "masked": lambda: spaces.Discrete(3),
    "multi_discrete": lambda: spaces.MultiDiscrete([2, 3]),
    "box": lambda: spaces.Box(-1, 2, (2,)),
    "mixed": lambda: spaces.Dict(gear=spaces.Discrete(2), push=spaces.Box(-1, 1, (1,))),
}
# Each space, and how it shows a position between -1 and 1 and the number of steps so far.
OBSERVATIONS = {
    "box": (lambda: spaces.Box(-9, 9, (2,)), lambda x, steps: np.float32([x, steps])),
    "discrete": (lambda: spaces.Discrete(7, start=-3), lambda x, steps: np.int64(round(3 * x))),
    "dict": (
        lambda: spaces.Dict(place=spaces.Box(-9, 9, (1,)), steps=spaces.Discrete(STEPS + 1)),
        lambda x, steps: {"place": np.float32([x]), "steps": np.int64(steps)},
    ),
    "image": (
        lambda: spaces.Box(0, 255, (4, 4, 3), np.uint8),
        lambda x, steps: np.full((4, 4, 3), [127 * (x + 1), 40 * steps, 0]).astype(np.uint8),
    ),
}


class Walker:
    """One agent's episode. Its rewards depend on the seed, the scenario, every action and which agent it is."""

    def __init__(self, generator, options, actions, observations, weight=1.0):
        self.space, self.show, self.is_masked = ACTIONS[actions](), OBSERVATIONS[observations][1], actions == "masked"
        self.x, self.length = generator.uniform(-1, 1), int(generator.integers(3, STEPS + 1))
        self.goal, self.weight, self.steps, self.cost = (options or {}).get("goal", 0.0), weight, 0, 0.0

    def observe(self):
        return self.show(self.x, self.steps)

    def info(self):
        return {"cost": self.cost} | ({"action_mask": np.arange(3) != self.steps % 3} if self.is_masked else {})

    def move(self, action):
        assert not self.is_masked or self.info()["action_mask"][action], "a forbidden action"
        numbers = spaces.flatten(self.space, action)
        push = float(numbers @ np.linspace(-0.3, 0.4, len(numbers)))
        self.x, self.steps = float(np.clip(self.x + push, -1, 1)), self.steps + 1
        self.cost = self.weight * (abs(push) + (self.x - self.goal) ** 2)
        return self.weight * (1 - abs(self.x - self.goal))


class Single(gym.Env):
    def __init__(self, actions, observations):
        self.kinds = actions, observations
        self.action_space, self.observation_space = ACTIONS[actions](), OBSERVATIONS[observations][0]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.walker = Walker(self.np_random, options, *self.kinds)
        return self.walker.observe(), self.walker.info()

    def step(self, action):
        reward, is_over = self.walker.move(action), self.walker.steps == self.walker.length
        is_late = self.walker.steps == STEPS
        return self.walker.observe(), reward, is_over and not is_late, is_late, self.walker.info()


def vector_env(num_envs, actions, observations):
    return SyncVectorEnv([partial(Single, actions, observations)] * num_envs)


def vec_env(num_envs, actions, observations):
    return DummyVecEnv([partial(Single, actions, observations)] * num_envs)


class _Several:
    """`possible_agents` has them in the order given. Their turns and their rewards do not depend on that order."""

    metadata, render_mode = {}, None

    def __init__(self, actions, observations, agents):
        self.kinds, self.possible_agents, self.generator = (actions, observations), agents, np.random.default_rng(0)

    def observation_space(self, agent):
        return OBSERVATIONS[self.kinds[1]][0]()

    def action_space(self, agent):
        return ACTIONS[self.kinds[0]]()

    def _start(self, seed, options):
        self.generator = self.generator if seed is None else np.random.default_rng(seed)
        self.agents, self.seats = list(self.possible_agents), sorted(self.possible_agents)
        self.walkers = {
            agent: Walker(self.generator, options, *self.kinds, weight=1 + seat)
            for seat, agent in enumerate(self.seats)
        }

    def _infos(self):
        return {agent: self.walkers[agent].info() for agent in self.agents}


class Parallel(_Several, ParallelEnv):
    """Each agent leaves when its own episode ends."""

    def reset(self, seed=None, options=None):
        self._start(seed, options)
        return {agent: self.walkers[agent].observe() for agent in self.agents}, self._infos()

    def step(self, actions):
        walkers = {agent: self.walkers[agent] for agent in self.agents}
        rewards = {agent: walker.move(actions[agent]) for agent, walker in walkers.items()}
        ends, infos = {agent: walker.steps == walker.length for agent, walker in walkers.items()}, self._infos()
        self.agents = [agent for agent in self.agents if not ends[agent]]
        observations = {agent: walker.observe() for agent, walker in walkers.items()}
        return observations, rewards, ends, dict.fromkeys(ends, False), infos


class Turns(_Several, AECEnv):
    """Each agent has two turns."""

    def reset(self, seed=None, options=None):
        self._start(seed, options)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.turn, self.agent_selection, self.infos = 0, self.seats[0], self._infos()

    def observe(self, agent):
        return self.walkers[agent].observe()

    def shares(self, mover, reward):
        return {agent: reward * (agent == mover) for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover], self.rewards = 0, self.shares(mover, self.walkers[mover].move(action))
        self._accumulate_rewards()
        self.turn, self.infos = self.turn + 1, self._infos()
        self.terminations = dict.fromkeys(self.agents, self.turn == 2 * len(self.seats))
        self.agent_selection = self.seats[self.turn % len(self.seats)]


class Game(Turns):
    """Zero-sum: what a mover earns goes to all of its team, and the other team loses it."""

    def shares(self, mover, reward):
        return {agent: reward if team_of(agent) == team_of(mover) else -reward for agent in self.agents}


def team_of(agent):
    return agent.partition("_")[0]


def stubborn(observation, env, agent, action_masks):
    """A rule that plays the first legal action, or always the same one."""
    (space := env.action_space(agent)).seed(0)
    return space.sample() if action_masks is None else int(np.argmax(action_masks))


def teacher(observation, env, action_masks):
    (space := env.action_space).seed(0)
    return space.sample() if action_masks is None else int(np.argmax(action_masks))


def mirrored(observation):
    if isinstance(observation, dict):
        return observation | {"place": -observation["place"]}
    return ~observation if observation.dtype == np.uint8 else -observation


def shaped(env):
    """A wrapper that mirrors what the agents see and shapes their rewards, which must not reach the score."""
    if not isinstance(env, gym.Env):
        return _ShapedParallel(env)
    return gym.wrappers.TransformReward(gym.wrappers.TransformObservation(env, mirrored, None), lambda r: 3 * r - 1)


class _ShapedParallel(BaseParallelWrapper):
    def reset(self, seed=None, options=None):
        observations, infos = self.env.reset(seed=seed, options=options)
        return {agent: mirrored(own) for agent, own in observations.items()}, infos

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        observations = {agent: mirrored(own) for agent, own in observations.items()}
        return observations, {agent: 3 * reward - 1 for agent, reward in rewards.items()}, *rest
