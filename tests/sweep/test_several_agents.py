"""The commands, on envs with several agents."""

import json
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import torch
from stable_baselines3 import PPO

from pipeline import load_agent
from pipeline.usercode import UserCode
from tests.support.games import GAMES
from tests.support.jobs import new_learner, tiny_spec
from tests.support.processes import ROOT
from tests.support.sweeps import mlflow_runs, only_task, weights_of

_PLAY = """
import json, sys, pipeline
agent = pipeline.load_agent(sys.argv[1])
env, moves = agent.make_env(), []
observations, _ = env.reset(seed=5)
assert agent.act(observations[1], agent_id=1) == 1
while env.agents:
    actions = agent.act({each: observations[each] for each in env.agents})
    moves.append([[each, int(action)] for each, action in actions.items()])
    observations, *_ = env.step(actions)
print(json.dumps(moves))
"""


def test_the_whole_pipeline(runner):
    words = [f"env.id={GAMES}:Relay", "policies={first:0,second:1,late:2}", "env.normalize=true", "env.n_envs=4"]
    folder = runner.sweep(
        *words, "train.total_timesteps=3000", "train.checkpoint_every=1500", "algo.learning_rate=0.01"
    )
    assert "first for [0]" in runner.last.out and "mean return per agent" in runner.last.out
    assert only_task(folder).best.test_mean == 11 / 3

    done = subprocess.run([sys.executable, "-c", _PLAY, folder], cwd=ROOT, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [[[0, 0], [1, 1]]] * 2 + [[[0, 0]]] + [[[0, 0], [2, 2]]] * 3

    assert any(run.data.metrics.get("validation/mean_per_agent/late") == 3 for run in mlflow_runs(folder.parent))
    (model,) = folder.parent.glob("artifacts/**/MLmodel")
    actions = mlflow.pyfunc.load_model(str(model.parent)).predict({"0": [[0, 0.5]], "2": [[3, 0.5], [4, 0.5]]})
    assert {key: own.tolist() for key, own in actions.items()} == {"0": [0], "2": [2, 2]}

    assert "score 3.66667 (mean per agent) in 6 steps" in runner("play", folder, "--video", "relay.gif").out
    assert "for the agents [2]" in runner("export", folder, "--format", "sb3", "--out", "out").out
    assert PPO.load("out/late/model.zip").predict(np.zeros(2), deterministic=True)[0] == 2
    assert "match the original's in 1 of 1" in runner("rerun", folder, "name=again").out
    assert weights_of(runner.folder("again")) == weights_of(folder)

    runner.sweep(*words, "policies=separate", f"train.init_from={folder}", name="tuned")
    assert only_task(runner.folder("tuned")).best.test_mean == 11 / 3


def store_duellists(name, seed, bids):
    """An agent whose two policies always make these bids."""
    learner = new_learner(
        tiny_spec(env={"id": f"{GAMES}:Duel"}, policies={"us": "player_0", "them": "player_1"}, seed=seed)
    )
    for policy, bid in bids.items():
        with torch.no_grad():
            learner.learners[policy].model.policy.action_net.bias[bid] = 100
    learner.snapshot().save(Path("agents", name), learner.spec.env, UserCode(learner.spec.sources), learner.spec)


def test_a_weak_opponent_does_not_flatter(runner):
    store_duellists("strong", 0, {"us": 8, "them": 9})  # loses to its own opponent
    store_duellists("weak", 1, {"us": 4, "them": 0})  # wins by four
    store_duellists("damaged", 2, {"us": 0, "them": 0})
    Path("agents/damaged/them.safetensors").write_bytes(b"")
    out = runner("evaluate", "agents", "eval.score=us", "name=pool", expect=1).out
    task = only_task(runner.folder("pool"))
    assert {Path(c.source).name: c.validation_mean for c in task.candidates} == {"strong": 3.5, "weak": -0.5}
    assert Path(task.best.source).name == "strong" and len(task.opponents) == 2
    assert "the same opponents" in out and "cancel" not in out
    assert "rewards cancel" in runner("evaluate", "agents/weak", "name=team").out

    runner("evaluate", "agents/weak", "eval.score=us", "name=alone")
    assert only_task(runner.folder("alone")).model != task.model  # or its 4 would make it the champion

    runner("export", "agents/strong", "--format", "onnx", "--out", "out")
    session = onnxruntime.InferenceSession("out/them/model.onnx")
    assert session.run(None, {"observation": np.zeros(1, np.int64)})[0] == load_agent("agents/strong").act(
        0, agent_id="player_1"
    )


def test_a_sweep_ranks_its_jobs_against_one_pool(runner):
    folder = runner.sweep(f"env.id={GAMES}:Duel", "policies=separate", "eval.score=player_0", "seed=0,1")
    task = only_task(folder)
    assert [source.rpartition("/")[2] for source in task.opponents] == ["128", "128"]
    bids = [load_agent(folder / source).act(0, agent_id="player_1") for source in task.opponents]
    for candidate in task.candidates:
        assert candidate.validation_mean == load_agent(folder / candidate.source).act(0, agent_id="player_0") - np.mean(
            bids
        )
