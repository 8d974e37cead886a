"""The commands, on games."""

import io
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pytest
import torch

from pipeline import load_agent
from pipeline.usercode import UserCode
from tests.support.boards import BOARDS
from tests.support.jobs import new_learner, nim, settled
from tests.support.pages import commands
from tests.support.processes import ROOT
from tests.support.sweeps import TINY, jobs_of, only_task

NIM = f"env.id={BOARDS}:Nim"


def test_the_how_to_goes_from_a_file_to_a_game_against_the_winner(runner, workdir, monkeypatch):
    shutil.copy(ROOT / "docs/examples/kuhn.py", workdir)
    train, play = commands("games.md")[:2]
    out = runner(*train, *TINY[1:], "env.n_envs=2", "seed=0", "algo.learning_rate=0.01").out
    task, (job,) = only_task(folder := runner.folder("kuhn")), jobs_of(folder)
    assert job.spec.selfplay.is_on and job.spec.algo.arguments["ent_coef"] == 0.15 and job.result.engine == "fused"
    assert "Against honest it wins" in out and [each.name for each in task.games] == ["honest", "random"]
    assert all(each.rating is not None for each in task.candidates) and "vs #2" in (folder / "report.html").read_text()

    monkeypatch.setattr("sys.stdin", io.StringIO("2\nbet\n" + "1\n" * 20))
    out = runner(*play).out
    assert out.count("not a legal move") == 2 and "Your move as player_0 (0 1)" in out and " as player_1, with" in out


def store(name, move, spec=None):
    """An agent that makes this move wherever it is legal."""
    learner = new_learner(spec or nim())
    with torch.no_grad():
        learner.learners["player"].model.policy.action_net.bias[:] = -50 * (torch.arange(3) - move).abs()
    learner.snapshot().save(Path("agents", name), learner.spec.env, UserCode(learner.spec.sources), learner.spec)


def test_every_side_is_played_against_rules_and_stored_agents_and_masks_are_shipped(runner):
    for move, name in enumerate(["one", "two", "three"]):
        store(name, move)
    opponents = [f"eval.opponents.{name}={BOARDS}:{name}" for name in ("perfect", "takes_one")]
    runner("evaluate", "agents/three", *opponents, "eval.opponents.two=agents/two", "name=scored")
    folder = runner.folder("scored")
    shares = {each.name: tuple(each.shares.values()) for each in only_task(folder).games if each.name != "random"}
    # Of six sticks, whoever leaves four wins against perfect play. Taking three never does.
    assert shares == {"perfect": (0, 0, 1), "takes_one": (1, 0, 0), "two": (0.5, 0, 0.5)}

    runner("evaluate", "agents/one", "eval.opponents.random=null", opponents[0], "name=fewer")
    assert [each.name for each in only_task(runner.folder("fewer")).games] == ["perfect"]

    store("wrapped", 0, nim(env={"wrappers": ["tests.support.games:doubled"]}))
    assert "other env.wrappers" in runner("play", "agents/two", "--against", "agents/wrapped", expect=1).err
    out = runner("play", "agents/two", "--against", "agents/three", "--episodes", 2).out
    assert "won as player_0, with a return of 1 in 3 steps" in out and "lost as player_1" in out

    masks = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]], bool)
    acted = load_agent(folder).act(
        {"player_0": 6, "player_1": 1}, action_masks={"player_0": masks[0], "player_1": masks[2]}
    )
    assert acted == {"player_0": 2, "player_1": 0}
    runner("export", folder, "--format", "onnx", "--out", "out")
    inputs = {"observation": np.array([6, 2, 1]), "action_masks": masks}
    assert onnxruntime.InferenceSession("out/player/model.onnx").run(None, inputs)[0].tolist() == [2, 1, 0]
    model = min(folder.parent.glob("artifacts/**/MLmodel"), key=lambda file: file.stat().st_mtime)
    assert mlflow.pyfunc.load_model(str(model.parent)).predict({"player_1": inputs})["player_1"].tolist() == [2, 1, 0]


def test_equal_players_are_rated_alike_however_many_sides_there_are_and_partners_both_win(runner):
    for move in range(2):
        store(str(move), move, spec := nim(env={"id": f"{BOARDS}:Lottery"}))
    runner("evaluate", "agents", "eval.max_episodes=20", "eval.test_episodes=20", "name=lot")
    task = only_task(runner.folder("lot"))
    assert all(each.interval[0] < 0 < each.interval[1] for each in task.tournament.finalists)
    assert task.games[0].shares["draws"] == 0 and settled(spec).algo.adds_masks


def test_results_that_go_in_a_circle_are_said_to(runner):
    for move, name in enumerate(["rock", "paper", "scissors"]):
        store(name, move, nim(env={"id": f"{BOARDS}:RockPaperScissors"}))
    out = runner("evaluate", "agents", "name=circle").out
    tournament = only_task(runner.folder("circle")).tournament
    runner("evaluate", "agents/rock", "eval.test_episodes=30", "name=rock")
    assert only_task(runner.folder("rock")).games[0].intervals["wins"][1] < 0.7  # its games end alike, but differ
    assert "go in a circle" in out and "could be chance" in out and len(tournament.cycles) == 1
    for each in tournament.finalists:
        assert each.rating == pytest.approx(0, abs=1e-6) and sorted(each.points) == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("word", "status", "expected"),
    [
        ("env.kwargs.fault=allows_all", 2, "Is that an illegal move? Its action_mask allows it."),
        (f"eval.baselines.one={BOARDS}:takes_one", 0, "Nothing blocks a launch"),
        ("env.kwargs.source=none", 2, "Say which moves are legal"),
        ("env.kwargs.fault=empty", 2, "'s turn, the action mask allows no action"),
        ("env.kwargs.fault=keeps_the_turn", 0, "'player_1' never got a turn"),
        (f"eval.opponents.greedy={BOARDS}:takes_three", 2, "takes_three played the illegal move 2 as 'player_"),
    ],
)
def test_the_check_names_a_games_faults(runner, word, status, expected):
    outcome = runner("check", NIM, word, expect=status)
    assert expected in " ".join((outcome.out + outcome.err).split())
