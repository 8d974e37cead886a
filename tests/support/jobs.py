"""Jobs small enough to train in a fraction of a second, made without Hydra."""

from contextlib import closing

from pipeline.checks.model import check_config
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import make_vec
from pipeline.learners.build import build_learner
from pipeline.records import Job
from pipeline.spec import JobSpec, SelfPlaySpec
from pipeline.training.job import run_job
from pipeline.usercode import UserCode

ENVS = "tests.support.envs"

_OFF_POLICY = {"buffer_size": 200, "learning_starts": 16, "batch_size": 8, "train_freq": 8}
_ARGUMENTS = {
    "a2c": {"n_steps": 8},
    "ppo": {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "normalize_advantage": True},
    **dict.fromkeys(["dqn", "sac", "td3", "ddpg"], _OFF_POLICY),
}
ALGOS = list(_ARGUMENTS)
_ARGUMENTS |= {
    **dict.fromkeys(["vpg", "a3c", "acktr"], _ARGUMENTS["a2c"]),
    "droq": _OFF_POLICY | {"gradient_steps": 2, "policy_delay": 2},
    **{name: {"batch_size": 8} for name in ("bc", "td3_bc")},
    "trpo": {"n_steps": 16, "batch_size": 16},
    **dict.fromkeys(["tqc", "qrdqn", "crossq"], _OFF_POLICY),
    **dict.fromkeys(["recurrent_ppo", "maskable_ppo"], _ARGUMENTS["ppo"]),
}


def tiny_spec(name="ppo", *, algo=None, env=None, train=None, eval=None, seed=0, policies="auto"):
    """An unchecked spec. Each dict is laid over small defaults for that section."""
    continuous = {"id": "Pendulum-v1", "max_episode_steps": 20}
    default_env = continuous if name in ("sac", "td3", "ddpg", "tqc", "crossq", "droq") else {"id": "CartPole-v1"}
    return JobSpec(
        seed=seed,
        policies=policies,
        algo={"name": name, "policy_kwargs": {"net_arch": [8]}, **_ARGUMENTS[name], **(algo or {})},
        env=default_env | (env or {}),
        train={"total_timesteps": 64, "checkpoint_every": 32} | (train or {}),
        eval={"episodes": 2, "max_episodes": 2, "test_episodes": 2} | (eval or {}),
    )


def nim(name="ppo", *, algo=None, env=None, train=None, eval=None, **selfplay):
    """A turn-based game under self-play."""
    env, eval = {"id": "tests.support.boards:Nim"} | (env or {}), {"opponents": {"random": "random"}} | (eval or {})
    spec = tiny_spec(name, algo=algo, env=env, train=train, eval=eval)
    return spec.replace(selfplay=SelfPlaySpec(enabled=True, **selfplay))


def settled(spec):
    results = check_config(spec)
    assert not results.problems, results.problems
    return results.spec


def finished_job(sweep_folder, spec):
    """Checks and runs a job in this process."""
    run_job(job := new_job(sweep_folder, spec))
    return job


def new_job(sweep_folder, spec):
    spec = settled(spec)
    job = Job(sweep_folder / "jobs" / spec.name)
    job.write_config(spec)
    return job


def new_learner(spec):
    """An untrained learner, on envs in this process."""
    return learner_of(settled(spec))


def learner_of(spec):
    code = UserCode(spec.sources)
    return build_learner(spec, make_vec(EnvFactory.for_training(spec, code), spec.seed), code)


def stored_agent(folder, spec, steps=0):
    """Writes an agent folder after `steps` of training, and returns the learner behind it."""
    learner = new_learner(spec)
    with closing(learner.envs):
        if steps:
            learner.model.learn(steps)
        learner.snapshot().save(folder, learner.spec.env, UserCode(learner.spec.sources), learner.spec)
    return learner
