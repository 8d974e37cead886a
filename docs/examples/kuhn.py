"""Kuhn poker: three cards, one each, and one round of betting. Action 0 checks or folds, and 1 bets or calls."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

HISTORIES = ["", "p", "b", "pb"]  # what has been played when someone must act
STAKES = {"pp": 1, "bb": 2, "pbb": 2}  # of the showdowns


class Kuhn(AECEnv):
    metadata = {"render_modes": ["ansi"]}
    possible_agents = ["player_0", "player_1"]

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def observation_space(self, agent):
        return spaces.MultiDiscrete([3, len(HISTORIES)])

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "generator"):
            self.generator = np.random.default_rng(seed)
        self.agents, self.agent_selection, self.history = list(self.possible_agents), "player_0", ""
        self.cards = dict(zip(self.agents, self.generator.permutation(3), strict=False))
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.array([self.cards[agent], HISTORIES.index(self.history) if self.history in HISTORIES else 0])

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.history += "pb"[action]
        self.agent_selection = self.agents[len(self.history) % 2]
        if self.history not in HISTORIES:
            winner = max(self.agents, key=self.cards.get) if self.history in STAKES else self.agent_selection
            self.rewards = {
                agent: STAKES.get(self.history, 1) * (1 if agent == winner else -1) for agent in self.agents
            }
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self):
        played = ", ".join({"p": "pass", "b": "bet"}[each] for each in self.history) or "nothing"
        shown = self.agents if self.history in STAKES else [self.agent_selection] * (self.history in HISTORIES)
        return " ".join([f"Played: {played}.", *(f"{each} holds {'JQK'[self.cards[each]]}." for each in shown)])


def honest(observation):
    """A rule that bets with the king, and only then."""
    return int(observation[0] == 2)
