"""Checks that self-play's defaults learn, each from one command. Run them with `scripts/test -m long`."""

import shutil

import numpy as np
import pytest
import torch

import pipeline
from pipeline import stats
from tests.support.boards import BOARDS, kuhn_nash_conv, worst_at_tictactoe
from tests.support.pages import commands
from tests.support.processes import ROOT

pytestmark = pytest.mark.long


def test_the_winner_at_tictactoe_never_loses_to_a_best_response(workdir):
    agent = pipeline.load_agent(pipeline.run("env.id=classic/tictactoe-v3", quiet=True).folder)
    assert [worst_at_tictactoe(agent, side) for side in (0, 1)] == [0, 0]


def test_the_how_tos_winner_at_kuhn_poker_is_near_an_equilibrium(runner, workdir):
    shutil.copy(ROOT / "docs/examples/kuhn.py", workdir)
    runner(*commands("games.md")[0])
    network = pipeline.load_agent("outputs/kuhn").policies["player"].network
    seen = torch.cartesian_prod(torch.arange(3), torch.arange(4))
    bets = network.get_distribution(seen).distribution.probs[:, 1].detach().numpy().reshape(3, 4)
    print("NashConv", nash_conv := kuhn_nash_conv(bets))
    assert kuhn_nash_conv(np.full((3, 4), 0.5)) == pytest.approx(11 / 12) and nash_conv <= 0.1


def test_the_winner_at_connect_four_beats_random_play_and_a_rule(workdir):
    words = f"env.id=classic/connect_four-v3 eval.deterministic=true eval.opponents.rule={BOARDS}:wins_or_blocks"
    (task,) = pipeline.run(words, quiet=True).selection.tasks
    print(wins := {each.name: each.shares["wins"] for each in task.games})
    assert wins["random"] >= 0.98 and wins["rule"] >= 0.65


def test_foraging_is_learned_with_either_critic(workdir):
    (task,) = pipeline.run(commands("multi-agent.md")[-1][1:], quiet=True).selection.tasks
    print(task.verdict, [(each.label, each.scores) for each in task.configs], task.random_mean)
    assert all(len(each.scores) == 5 and stats.mean(each.scores) > 0.45 for each in task.configs)  # of 0.5
