"""Makes a sample with the code in CHECKOUT: `python tests/samples/make.py CHECKOUT tests/samples/NAME.tar.xz`.

If NAME is `format-N` or `auto-N`, the sample is one small sweep, which `test_samples.py` finds by that name.

Otherwise NAME is a released commit, and CHECKOUT is a clean checkout of it. The archive has `outputs/`, as that release
left it, and `golden.json`: what that release gave, after it had resumed a copy of each sweep. From 091b1f8 on, it also
has each sweep of `STATES` twice, without its report and its MLflow store: in `interrupted/` and in `finished/`.
"""

import json
import lzma
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager, nullcontext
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

# A game's second sweep plays against its first. `cleaned` loses all but its best agent.
_GAME = ("env.id=sample_envs.py:Sticks", _STEPS, "selfplay.enabled=true")
SELECTED = {
    "finished": (*FINISHED["finished"], "seed=0,1"),
    "agents": FINISHED["agents"],
    "game": _GAME,
    "rematch": (*_GAME, "seed=1,2", "eval.opponents.old=outputs/game"),
    "cleaned": (_WALK, _STEPS, "algo.learning_rate=0.01,0.1", "seed=0,1", "env.kwargs.continuous=true"),
}

# Together, these states name every class and function of ours that a job can pickle.
_ON, _OFF = ("algo.n_steps=8",), (*_REPLAY, "algo.gradient_steps=2")
_FUSED, _TORCH, _SB3 = (f"train.engine={engine}" for engine in ("fused", "torch", "sb3"))
_BOTH, _CONTINUOUS = "train.engine=fused,sb3", "env.kwargs.continuous=true"
_PREPROCESSED = ("env.normalize=true", "env.frame_stack=2")
_DQN, _DROQ = (*_OFF, "algo.target_update_interval=16"), (*_OFF, "algo=droq", "algo.policy_delay=2", _CONTINUOUS)
_CNN = ("algo.policy=CnnPolicy", "algo.policy_kwargs.features_extractor_class=sample_envs.py:SmallCNN")
_PICTURE, _BATCH = "env.wrappers=[sample_envs.py:Picture]", "env.id=sample_envs.py:walks"
_IN_DICT = "env.wrappers=[{sample_envs.py\\:Picture:{in_dict:true}}]"
_TWICE = "env.wrappers=[NormalizeObservation,NormalizeObservation]"  # so that the agent must freeze one of them
_LSTM, _MEET_ID = ("algo=recurrent_ppo", "algo.policy_kwargs.lstm_hidden_size=2"), "env.id=sample_envs.py:Meet"
KEPT = ("finished/mixed", "finished/statistics", "finished/vec_env")  # the callback loads their winners
_KEEP = "train.callbacks=[{sample_envs.py\\:Keep:{sweeps:[" + ",".join(KEPT) + "]}}]"
STATES = {
    "fused_on_policy": (_WALK, *_ON, _FUSED, "algo=a2c,ppo,vpg", *_PREPROCESSED),
    "fused_dqn": (_WALK, *_DQN, _FUSED, "algo=dqn,qrdqn"),
    "fused_sac": (_WALK, *_OFF, _FUSED, "algo=sac,tqc,crossq", _CONTINUOUS),
    "fused_td3": (_WALK, *_OFF, _FUSED, "algo=td3,ddpg", _CONTINUOUS, "algo.action_noise=ornstein-uhlenbeck"),
    "droq": (_WALK, *_DROQ, _BOTH),
    "torch_on_policy": (_WALK, *_ON, _TORCH, "algo=a2c,ppo", *_PREPROCESSED),
    "torch_sac": (_WALK, *_OFF, _TORCH, "algo=sac", _CONTINUOUS),
    "torch_dqn_images": (_WALK, *_DQN, _TORCH, "algo=dqn", _PICTURE, *_CNN, "env.frame_stack=2"),
    "sb3_on_policy": (_WALK, *_ON, _SB3, "algo=vpg,acktr"),
    "a3c": (_WALK, *_ON, "algo=a3c", "algo.workers=1"),
    "n_step_images": (_WALK, *_DROQ, _SB3, _PICTURE, *_CNN, "algo.n_steps=2"),
    "dict_images": (_WALK, *_DROQ, _SB3, _IN_DICT, "algo.policy_kwargs.features_extractor_class=sample_envs.py:Pixels"),
    "masks": ("env.id=sample_envs.py:Choose", *_ON, _BOTH),
    "maskable_ppo": ("env.id=sample_envs.py:Choose", *_ON, _FUSED, "algo=maskable_ppo"),
    "mixed": ("env.id=sample_envs.py:Steer", *_ON, _BOTH, "env.frame_stack=2"),
    "old_gym": ("env.id=sample_envs.py:OldWalk", *_ON),
    "statistics": (_WALK, *_ON, _TWICE, "env.normalize=true", "eval.scenarios=[{a:1}]"),
    "next_step": (_BATCH, "env.kwargs.mode=NextStep", *_ON, _BOTH, "env.normalize=true"),
    "next_step_replay": (_BATCH, "env.kwargs.mode=NextStep", *_DQN, _SB3, "algo=dqn"),
    "other_autoresets": (_BATCH, "env.kwargs.mode=SameStep,Disabled", *_ON),
    "vec_env": (_BATCH, "env.kwargs.mode=VecEnv", *_ON),
    "central_critic": (_MEET_ID, *_ON, _BOTH, "algo.critic=central", "policies=separate", *_PREPROCESSED),
    "recurrent_agents": (_MEET_ID, *_ON, *_LSTM, "algo.n_epochs=2"),
    "tuple_agents": ("env.id=sample_envs.py:Pair", *_ON, "algo=a2c"),
    "selfplay": (_GAME[0], *_ON, *_PREPROCESSED, "selfplay.save_every=32", "selfplay.past_share=0.9"),
    "callback": (_WALK, *_ON, "algo=a2c", _KEEP),
}
LONGER = "train.total_timesteps=128"
_SLURM = "hydra/launcher=submitit_slurm"


def run(*words):
    subprocess.run([sys.executable, "-m", "pipeline", *words], check=False)


def actions_of(agent):
    """Over five observations of one episode."""
    agent.reset()
    observations = [np.full(2, step / 5 - 0.4, np.float32) for step in range(5)]
    if "first" in agent.mapping:  # the game of sticks
        turns = [{"observation": 9 * each[:1] + 5, "action_mask": np.ones(2, np.int8)} for each in observations]
        return [int(agent.act(each, "first")) for each in turns]
    if agent.is_multi_agent:
        return [[int(agent.act(each, agent_id)) for agent_id in agent.mapping] for each in observations]
    return [np.asarray(agent.act(each), float).tolist() for each in observations]


def final_weights(job):
    """They are rounded to five decimals, which keeps `golden.json` small."""
    last = max(job.glob("checkpoints/*"), key=lambda folder: int(folder.name))
    files = (safetensors.numpy.load_file(file) for file in sorted(last.glob("*.safetensors")))
    acting = (own[name] for own in files for name in sorted(own) if name.startswith(("network/", "normalize/")))
    weights = np.concatenate([each.ravel() for each in acting])
    return weights.astype(float).round(5).tolist()


def outcome(sweep):
    tasks = json.loads((sweep / "selection.json").read_text())["tasks"]
    return {
        "winners": {task["name"]: task["best"]["source"] for task in tasks},
        "scores": {
            job: score for t in tasks for c in t["configs"] for job, score in zip(c["jobs"], c["scores"], strict=True)
        },
        "weights": {job.name: final_weights(job) for job in sorted(sweep.glob("jobs/*"))},
    }


def ranking(sweep):
    """What a finished sweep says of its agents, less the statistics."""
    (task,) = json.loads((sweep / "selection.json").read_text())["tasks"]
    return {
        "model": task["model"],
        "winner": task["best"]["source"],
        "weights_sha256": json.loads((sweep / task["best"]["agent"] / "manifest.json").read_text())["weights_sha256"],
        "test_mean": task["best"]["test_mean"],
        "scores": {job: score for c in task["configs"] for job, score in zip(c["jobs"], c["scores"], strict=True)},
    }


@contextmanager
def stopping_at(step):
    """`step` counts the steps of one env."""
    Path("stop").write_text(str(step))
    yield
    Path("stop").unlink()


def interrupt(name, commands):
    with stopping_at(60):
        for words in commands:
            run(*TINY, *words, f"name={name}")
    assert list(Path("outputs", name).glob("*/*/.resume"))


def first_release():
    import pipeline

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
    return golden


def release():
    """Its hundred commands run in this process and share a fork server, which saves several seconds for each."""
    from pipeline.launch import session

    families = ("on_policy", "dqn", "sac", "td3", "droq", "crossq")
    preload = [*session.PRELOAD, "torch._dynamo", *(f"pipeline.algos.fused.compiled.{each}" for each in families)]
    with session.ForkServer(preload) as server:
        session.ForkServer = lambda _: nullcontext(server)
        golden = {name: selected(name, words) for name, words in SELECTED.items()}
        golden["states"] = {name: dict(states(name, words)) for name, words in STATES.items()}
        return golden | queued(server)


def format_version():
    """Seed 0 finishes, and seed 1 is stopped."""
    import pipeline

    env = ("env=pendulum", "env.normalize=true", "env.frame_stack=2", "env.max_episode_steps=10")
    scoring = ("eval.scenarios=[{x_init:1},{x_init:2}]", "eval.baselines.random=random")
    words = (*TINY, *env, "env.wrappers=[sample_envs.py:Brittle]", "algo=a2c", _STEPS, *scoring, "name=sample")
    run_here(*words)
    with stopping_at(60):
        run_here(*words, "seed=1", expect=1)
    agent = pipeline.load_agent("outputs/sample")
    actions = [agent.act(np.full(3, step / 5)).tolist() for step in range(5)]
    Path("outputs/actions.json").write_text(json.dumps(actions))


def auto_version():
    """A finished run of `algo=auto`, to which time can be added."""
    small = ("algo.policy_kwargs.net_arch=[4]", "eval.episodes=2", "eval.max_episodes=2", "eval.test_episodes=2")
    run_here("algo=auto", "env.id=sample_envs.py:Steer", *small, "auto.steps=4000", "name=auto")


def run_here(*words, expect=0):
    from pipeline.cli import main

    assert main(list(map(str, words))) == expect, words


def selected(name, words):
    import pipeline

    sweep = Path("outputs", name)
    run_here(*TINY, *words, f"name={name}")
    if name == "cleaned":
        run_here("clean", sweep, "--keep", "best", "--yes")
    golden = (outcome(sweep) if name in FINISHED else {}) | {"ranking": ranking(sweep)}
    return golden | {"actions": actions_of(pipeline.load_agent(sweep))}


def states(name, words):
    """Stops each job of a sweep, resumes a copy, and extends that. Yields each job's name and golden values."""
    stopped, finished = Path("interrupted", name), Path("finished", name)
    rate = () if "algo=vpg,acktr" in words else ("algo.learning_rate=0.003",)
    with stopping_at(28):
        run_here(*TINY, "env.n_envs=2", *rate, *words, "output_dir=interrupted", f"name={name}", expect=1)
    shutil.copytree(stopped, finished)
    run_here("resume", finished)
    for job in sorted(finished.glob("jobs/*")):
        run_here("extend", job, LONGER, "output_dir=extended", f"name={name}-{job.name}")
        (longer,) = Path("extended", f"{name}-{job.name}").glob("jobs/*")
        assert (stopped / "jobs" / job.name / ".resume").exists() and (job / ".final").exists()
        assert all(json.loads((each / "result.json").read_text())["exact"] for each in (job, longer)), job
        yield job.name, {"resumed": final_weights(job), "extended": final_weights(longer), "extended_name": longer.name}


def queued(server):
    """Leaves two jobs that train, and one that plays a selection's episodes, in a Slurm that never starts them."""
    from pipeline.evaluation.pool import evaluation_pool

    Path("bin").mkdir()
    for name, line in {"sbatch": "echo Submitted batch job 7", "squeue": "echo 7 7_0 7_1", "srun": ""}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{line}\n")
        Path("bin", name).chmod(0o755)
    train = (*TINY, _WALK, _STEPS, "seed=0,1", "algo.learning_rate=0.003")
    kill_driver_at(["queued/.submitit/1/7_0/*.pkl", "queued/.submitit/1/7_1/*.pkl"], *train, _SLURM, "name=queued")
    run_here(*train, "output_dir=resumed", "name=queued")

    play = ("evaluate", "outputs/finished", "eval.seed=1", "env.instances=one", _SLURM, "name=selecting")
    kill_driver_at(["selecting/.submitit/*/7/*.pkl", "selecting/.submitit/*/requests/0000000.request"], *play)
    request = pickle.loads(next(Path("outputs/selecting").rglob("0000000.request")).read_bytes())
    with evaluation_pool(server.address, [request.task], 1) as pool:
        ((_, episodes),) = pool.map([request])
    answer = {"task_key": request.task.key, "scores": [episode.score for episode in episodes]}
    return {"queued": outcome(Path("resumed/queued")), "selecting": answer}


def kill_driver_at(patterns, *words):
    path = {"PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen([sys.executable, "-m", "pipeline", *words], env=os.environ | path) as driver:
        while not all(list(Path("outputs").glob(pattern)) for pattern in patterns):
            assert driver.poll() is None
            time.sleep(0.5)
        driver.kill()


def main(checkout, archive):
    """Makes this process and its children import from `checkout`. `sample_envs.py` checks that the children do."""
    os.environ.update(PYTHONPATH=str(checkout), SAMPLE_CHECKOUT=f"{checkout}{os.sep}")
    sys.path.insert(0, str(checkout))
    import pipeline

    assert Path(pipeline.__file__).is_relative_to(checkout)
    shutil.copy(Path(__file__).with_name("sample_envs.py"), ".")
    if (name := archive.name.removesuffix(".tar.xz")).startswith("format-"):
        format_version()
    elif name.startswith("auto-"):
        auto_version()
    else:
        assert subprocess.check_output(["git", "-C", checkout, "rev-parse", "HEAD"], text=True).startswith(name)
        assert not subprocess.check_output(["git", "-C", checkout, "status", "--porcelain", "pipeline", "conf"])
        Path("golden.json").write_text(json.dumps(first_release() if name == "9f9f46e" else release()))
    pack(checkout, archive)


def pack(checkout, archive):
    """Leaves out this machine's paths where it can: tracebacks and Slurm's scripts have them."""

    def is_wanted(path):
        is_bulk = "mlflow.db" in path.name or path.name == "report.html" or "artifacts" in path.parts
        return path.suffix != ".sh" and (path.parts[0] == "outputs" or not is_bulk)

    for log in Path().rglob("*.log"):
        log.write_text(log.read_text().replace(f"{checkout}/", "").replace(f"{sys.prefix}/", ""))
    patterns = ("golden.json", "outputs/**/*", "interrupted/**/*", "finished/**/*")
    paths = [path for pattern in patterns for path in Path().glob(pattern) if is_wanted(path)]
    with tarfile.open(archive, "w:xz", format=tarfile.GNU_FORMAT, preset=9 | lzma.PRESET_EXTREME) as files:
        for path in sorted(paths, key=lambda path: (path.name, path)):  # files of one kind compress better together
            files.add(path, recursive=False)


if __name__ == "__main__":
    paths = [Path(word).resolve() for word in sys.argv[1:]]
    with tempfile.TemporaryDirectory(prefix="sample-") as scratch:
        os.chdir(scratch)
        main(*paths)
