"""Makes the sample of a release: `python tests/samples/make.py CHECKOUT ARCHIVE.tar.xz`.

It uses only commands and public functions, so any release can be in CHECKOUT. The archive has `outputs/`, as
that release left it, and `golden.json`: what that release gave, after it had resumed a copy of each sweep.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

TINY = (
    *("-m", "preset=none", "n_jobs=2", "algo.policy_kwargs.net_arch=[4]"),
    *("train.total_timesteps=96", "train.checkpoint_every=48"),
    *("eval.episodes=2", "eval.max_episodes=4", "eval.test_episodes=3"),
)
_WALK, _STEPS = "env.id=sample_envs.py:Walk", "algo.n_steps=16"
_REPLAY = ("algo.buffer_size=200", "algo.learning_starts=16", "algo.batch_size=8", "algo.train_freq=8")
_MEET = ("env.id=sample_envs.py:Meet", "env.normalize=true", "policies=separate", _STEPS)
_SEARCH = ("search.trials=3", "search.finalists=1", "search.fresh_seeds=2", "algo.gamma=interval(0.5,0.9)")
FINISHED = {
    "finished": (_WALK, "algo=a2c,ppo", _STEPS, "env.normalize=true", "env.kwargs.continuous=true"),
    "agents": (*_MEET, "eval.score=left"),
}
INTERRUPTED = {
    "interrupted": [
        (_WALK, "algo=a2c,ppo", "train.engine=fused,sb3", _STEPS, "env.normalize=true"),
        (_WALK, "algo=vpg", "algo.use_baseline=false", _STEPS),
        (_WALK, "algo=a3c", "algo.workers=1", _STEPS),
        (_WALK, "algo=acktr", _STEPS),
        (_WALK, "algo=dqn", *_REPLAY),
        (_WALK, "algo=sac", *_REPLAY, "env.kwargs.continuous=true"),
        ("env.id=sample_envs.py:OldWalk", _STEPS),
        (*_MEET, "env.frame_stack=1,2"),
    ],
    "search": [(_WALK, _STEPS, *_SEARCH)],
    "queued": [(_WALK, _STEPS, "hydra/launcher=submitit_local")],
}


def run(*words):
    subprocess.run([sys.executable, "-m", "pipeline", *words], check=False)


def actions_of(agent):
    """Over five observations of one episode."""
    agent.reset()
    observations = [np.full(2, step / 5 - 0.4, np.float32) for step in range(5)]
    if agent.is_multi_agent:
        return [[int(agent.act(each, agent_id)) for agent_id in agent.mapping] for each in observations]
    return [np.asarray(agent.act(each), float).tolist() for each in observations]


def final_weights(job):
    last = max(job.glob("checkpoints/*"), key=lambda folder: int(folder.name))
    files = (safetensors.numpy.load_file(file) for file in sorted(last.glob("*.safetensors")))
    return np.concatenate([tensors[name].ravel() for tensors in files for name in sorted(tensors)]).tolist()


def outcome(sweep):
    tasks = json.loads((sweep / "selection.json").read_text())["tasks"]
    return {
        "winners": {task["name"]: task["best"]["source"] for task in tasks},
        "scores": {
            job: score for t in tasks for c in t["configs"] for job, score in zip(c["jobs"], c["scores"], strict=True)
        },
        "weights": {job.name: final_weights(job) for job in sorted(sweep.glob("jobs/*"))},
    }


def interrupt(name, commands):
    Path("stop").touch()
    sweep = Path("outputs", name)
    for words in commands:
        run(*TINY, *words, f"name={name}")
    Path("stop").unlink()
    assert list(sweep.glob("*/*/.resume"))


def main(checkout, archive):
    os.environ["PYTHONPATH"] = str(checkout)
    sys.path.insert(0, str(checkout))
    import pipeline

    shutil.copy(Path(__file__).with_name("sample_envs.py"), ".")
    for name, words in FINISHED.items():
        run(*TINY, *words, f"name={name}")
    for name, commands in INTERRUPTED.items():
        interrupt(name, commands)
    shutil.copytree("outputs", "resumed")
    for name in INTERRUPTED:
        run("resume", f"resumed/{name}")
    golden = {name: outcome(Path("resumed", name)) for name in (*FINISHED, *INTERRUPTED)}
    for name in FINISHED:
        golden[name]["actions"] = actions_of(pipeline.load_agent(f"outputs/{name}"))
    Path("golden.json").write_text(json.dumps(golden))
    pack(checkout, archive)


def pack(checkout, archive):
    """Without this machine's paths, which tracebacks have."""
    for log in Path("outputs").rglob("*.log"):
        log.write_text(log.read_text().replace(f"{checkout}/", "").replace(f"{sys.prefix}/", ""))
    with tarfile.open(archive, "w:xz", preset=9) as files:
        files.add("outputs")
        files.add("golden.json")


if __name__ == "__main__":
    paths = [Path(word).resolve() for word in sys.argv[1:]]
    with tempfile.TemporaryDirectory(prefix="sample-") as scratch:
        os.chdir(scratch)
        main(*paths)
