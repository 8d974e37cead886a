"""Small turn-based games, rules for them, and exact judges."""

import itertools
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

BOARDS = __name__


class Nim(AECEnv):
    """Take one, two or three of the sticks, and whoever takes the last wins. `fault` makes it misbehave."""

    metadata = {}

    def __init__(self, sticks=6, source="info", fault=None, agents=("player_0", "player_1")):
        self.possible_agents, self.first, self.source, self.fault = list(agents), sticks, source, fault

    def observation_space(self, agent):
        sticks = spaces.Discrete(self.first + 1)
        return (
            spaces.Dict(observation=sticks, action_mask=spaces.MultiBinary(3))
            if self.source == "observation"
            else sticks
        )

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.sticks, self.agent_selection = list(self.possible_agents), self.first, self.possible_agents[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self._inform()

    def _mask(self):
        return (np.arange(3) < {"allows_all": 3, "empty": self.sticks - 1}.get(self.fault, self.sticks)).astype(np.int8)

    def _inform(self):
        self.infos = {agent: {"action_mask": self._mask()} if self.source == "info" else {} for agent in self.agents}

    def observe(self, agent):
        return (
            {"observation": self.sticks, "action_mask": self._mask()} if self.source == "observation" else self.sticks
        )

    def state(self):
        return np.array([self.sticks, self.agents.index(self.agent_selection)])

    def step(self, action):
        assert action < self.sticks, "there are not so many"
        self.sticks -= action + 1
        if not self.sticks:
            self.rewards = {agent: 1 if agent == self.agent_selection else -1 for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        if self.fault != "keeps_the_turn":
            self.agent_selection = self.agents[1 - self.agents.index(self.agent_selection)]
        self._inform()


class RockPaperScissors(Nim):
    """In turns, but neither sees the other's move."""

    def step(self, action):
        if self.agent_selection == "player_1":
            won = (self.shown - action + 1) % 3 - 1
            self.rewards, self.terminations = {"player_0": won, "player_1": -won}, dict.fromkeys(self.agents, True)
        self.shown, self.agent_selection = action, "player_1"


class Lottery(Nim):
    """Four players, of whom two partners win by lot, whatever anyone does. Only the later ones have masks."""

    def __init__(self):
        super().__init__(agents=[f"player_{number}" for number in range(4)])

    def reset(self, seed=None, options=None):
        super().reset()
        self.lot, self.infos["player_0"] = np.random.default_rng(seed).integers(2), {}

    def step(self, action):
        if (seat := self.agents.index(self.agent_selection)) == 3:
            self.rewards = {agent: 1 if number % 2 == self.lot else -1 for number, agent in enumerate(self.agents)}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.agents[(seat + 1) % 4]


def takes_one(observation):
    return 0


def takes_three(observation):
    return 2


def perfect(observation, env, agent, action_masks):
    assert agent == env.agent_selection and action_masks[0]
    return max(env.sticks % 4 - 1, 0)


class Foragers(gym.Env):
    """In lbforaging's form. Each is paid for naming the sign that it saw a step ago."""

    n_agents = 2
    observation_space = spaces.Tuple([spaces.Box(-1, 1, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs, self.steps = self.np_random.choice([-1, 1], (2, 1)).astype(np.float32), 0
        return tuple(self.signs), {}

    def step(self, action):
        self.steps += 1
        rewards = [
            float(self.steps == 2 and own == (sign > 0)) for own, (sign,) in zip(action, self.signs, strict=True)
        ]
        return tuple(0 * self.signs), rewards, self.steps == 2, False, {}


class Tipped(Foragers):
    """Each is paid the other's sign, which it does not see."""

    def step(self, action):
        return tuple(self.signs), self.signs[::-1, 0].tolist(), True, False, {}


LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]


def worst_at_tictactoe(agent, side):
    """The agent's result against an exact best response: 1, 0 or -1."""

    @cache
    def value(board, mover):
        cells = np.array(board)
        if any((cells[line] == 1 - mover).all() for line in LINES):
            return -1 if mover == side else 1
        moves = np.flatnonzero(cells < 0)
        if len(moves) and mover == side:
            planes = np.stack([cells == side, cells == 1 - side], axis=1).reshape(3, 3, 2).astype(np.int8)
            moves = [
                agent.act({"observation": planes, "action_mask": (cells < 0).astype(np.int8)}, f"player_{side + 1}")
            ]
        return min((value((*board[:move], mover, *board[move + 1 :]), 1 - mover) for move in moves), default=0)

    return value((-1,) * 9, 0)


def kuhn_nash_conv(bets):
    """`bets[card][history]` is the chance of action 1. Each player's 64 pure strategies are tried."""

    def first_players_value(first, second):
        total = 0
        for mine, theirs in itertools.permutations(range(3), 2):
            (opens, _, _, calls), (_, raises, answers, _), showdown = (
                first[mine],
                second[theirs],
                np.sign(mine - theirs),
            )
            after_check = (1 - raises) * showdown + raises * (calls * 2 * showdown - (1 - calls))
            total += opens * (answers * 2 * showdown + 1 - answers) + (1 - opens) * after_check
        return total / 6

    pure = [[(a, a, b, b) for a, b in np.reshape(bits, (3, 2))] for bits in itertools.product((0, 1), repeat=6)]
    return max(first_players_value(own, bets) for own in pure) - min(first_players_value(bets, own) for own in pure)


def wins_or_blocks(observation):
    """At Connect Four: it takes a win, or else blocks a loss, or else plays at random."""
    planes, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
    free_rows = 5 - planes.sum(axis=(0, 2))

    def connects(plane, column):
        def run(down, right):
            places = ((free_rows[column] + n * down, column + n * right) for n in (1, 2, 3))
            return len(
                list(itertools.takewhile(lambda p: 0 <= p[0] < 6 and 0 <= p[1] < 7 and planes[(*p, plane)], places))
            )

        return any(run(a, b) + run(-a, -b) >= 3 for a, b in ((0, 1), (1, 0), (1, 1), (1, -1)))

    return next((column for plane in (0, 1) for column in legal if connects(plane, column)), np.random.choice(legal))


class Table(Nim):
    """Each player lays a card from 0 to 2, and the team with the higher sum wins. Teams are told by `team`."""

    def __init__(self, agents=("red_0", "blue_0", "red_1", "blue_1"), team=0, shuffles=False):
        super().__init__(agents=np.random.permutation(agents).tolist() if shuffles else agents, source="none")
        self.teams = {agent: agent[team] for agent in agents}

    def reset(self, seed=None, options=None):
        super().reset()
        self.cards = {}

    def step(self, action):
        self.cards[self.agent_selection] = action
        self.agent_selection = self.agents[len(self.cards) % len(self.agents)]
        if len(self.cards) == len(self.agents):
            for agent, team in self.teams.items():
                lead = sum(card if self.teams[each] == team else -card for each, card in self.cards.items())
                self.rewards[agent], self.terminations[agent] = np.sign(lead), True


class PaysInLast(Nim):
    """It clears `rewards` at the end of each step, so only `last()` shows them."""

    def __init__(self, is_parallelizable=False):
        super().__init__(sticks=2)
        self.metadata = {"is_parallelizable": is_parallelizable}

    def step(self, action):
        super().step(0)
        self._accumulate_rewards()
        self._clear_rewards()


class PaysLate(Nim):
    """Every move is paid 1, which reaches `last()` only in the next step."""

    def step(self, action):
        self._accumulate_rewards()
        self.rewards = {agent: float(agent == self.agent_selection) for agent in self.agents if self.sticks % 2}
        self.rewards = dict.fromkeys(self.agents, 0.0) | self.rewards
        super().step(0)
