import pytest
from stable_baselines3.common.callbacks import BaseCallback

from pipeline import stats
from pipeline.agent.agent import Agent
from pipeline.errors import RunError
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.score_cache import Candidate, Request, Scores
from pipeline.processes import Child, ForkServer
from tests.support.jobs import ALGOS, ENVS, finished_job, tiny_spec


def weights(folder, name="ppo", env=None, **sections):
    env = {"n_envs": 2, "normalize": True} | (env or {})
    return finished_job(folder, tiny_spec(name, env=env, **sections)).result.weights_sha256


@pytest.mark.parametrize("name", ALGOS)
def test_a_job_leaves_a_whole_record(tmp_path, name):
    job = finished_job(tmp_path, tiny_spec(name))
    result, (metrics, _), outcomes = job.result, job.metrics(), Scores.read(job.folder).outcomes
    first, last = (Agent.load(folder).manifest for folder in job.checkpoints)
    assert (result.status, result.timesteps, first.step, last.step) == ("finished", 64, 32, 64)
    assert first.weights_sha256 != last.weights_sha256 == result.weights_sha256
    curve = {line["step"]: line["validation/mean"] for line in metrics if "validation/mean" in line}
    assert (result.validation_mean, result.best_step) == max((mean, step) for step, mean in curve.items())
    assert list(outcomes["test"]) == [str(result.best_step)]
    assert result.test_mean == stats.mean([o.score for o in outcomes["test"][str(result.best_step)]])
    assert {"rollout/ep_rew_mean", "train/learning_rate", "time/fps"} <= set().union(*metrics)
    assert job.progress is None


@pytest.mark.parametrize("name", ALGOS)
def test_weights_follow_the_seed_and_not_evaluation_or_checkpoints(tmp_path, name):
    expected = weights(tmp_path / "plain", name)
    busy = {"episodes": 3, "max_episodes": 5, "deterministic": False, "seed": 9}
    assert weights(tmp_path / "busy", name, eval=busy, train={"checkpoint_every": 16}) == expected
    assert weights(tmp_path / "other", name, seed=1) != expected


@pytest.mark.parametrize("env_id", ["CartPole-v1", f"{ENVS}:GlobalDraws"])
def test_weights_do_not_depend_on_the_kind_of_vec_env(tmp_path, env_id):
    dummy, subproc = (weights(tmp_path / vec, env={"id": env_id, "vec": vec}) for vec in ("dummy", "subproc"))
    assert dummy == subproc


def test_a_normalised_early_checkpoint_scores_the_same_in_a_new_process(tmp_path):
    job = finished_job(tmp_path, tiny_spec("sac", env={"normalize": True}))
    request = Request(Candidate(job.checkpoint(32), "32", 32, ""), job.spec.task, "validation", range(2))
    with ForkServer() as server, Child(server.address, Evaluator()) as child:
        child.ask(request)
        assert child.answer() == Scores.read(job.folder).outcomes["validation"]["32"]


def test_there_are_ten_checkpoints_unless_told_otherwise(tmp_path):
    job = finished_job(tmp_path, tiny_spec("a2c", train={"total_timesteps": 160, "checkpoint_every": None}))
    assert [int(folder.name) for folder in job.checkpoints] == list(range(16, 161, 16))


def test_curves_show_the_envs_own_reward_and_the_chosen_info(tmp_path):
    env = {"id": f"{ENVS}:Steady", "kwargs": {"reward": 10}, "normalize": True, "info_keys": ["steps"]}
    metrics, _ = finished_job(tmp_path, tiny_spec(env=env)).metrics()
    latest = {key: value for line in metrics for key, value in line.items()}
    assert (latest["rollout/ep_rew_mean"], latest["validation/mean"]) == (50, 50)
    assert (latest["rollout/steps"], latest["validation/steps"], latest["rollout/success_rate"]) == (5, 5, 1)


@pytest.mark.parametrize(
    ("name", "env_id"), [(name, None) for name in ALGOS] + [("a2c", "Pendulum-v1"), ("ppo", "Pendulum-v1")]
)
def test_a_diverged_network_is_named_and_never_stored(tmp_path, name, env_id):
    env = {"id": env_id, "max_episode_steps": 20} if env_id else {}
    spec = tiny_spec(name, algo={"learning_rate": 1e30}, env=env, train={"checkpoint_every": 8})
    with pytest.raises(RunError, match="the network diverged to NaN or inf by step"):
        finished_job(tmp_path, spec)
    for manifest in tmp_path.rglob("manifest.json"):
        network = Agent.load(manifest.parent).policy.network
        assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("part", ["observation", "reward"])
def test_nan_out_of_the_env_is_told_from_divergence(tmp_path, part):
    env = {"id": f"{ENVS}:Faulty", "kwargs": {"fault": f"nan_{part}", "after": 20}, "normalize": True}
    with pytest.raises(RunError, match=f"the env returned NaN in its {part} at step 21"):
        finished_job(tmp_path, tiny_spec(env=env))


def test_an_envs_own_exception_is_passed_on_untouched(tmp_path):
    with pytest.raises(ValueError, match="the gearbox jammed"):
        finished_job(tmp_path, tiny_spec(env={"id": f"{ENVS}:Faulty", "kwargs": {"fault": "raise"}}))


class Dumps(BaseCallback):
    def _on_step(self):
        self.logger.record("mine/step", self.num_timesteps)
        self.logger.dump()
        return True


@pytest.mark.parametrize(("engine", "steps", "points"), [("sb3", 64, 64), ("fused", 4000, 1000)])
def test_what_a_callback_dumps_is_a_curve_and_hides_nothing(tmp_path, engine, steps, points):
    train = {"engine": engine, "total_timesteps": steps, "checkpoint_every": steps, "callbacks": [f"{__name__}:Dumps"]}
    lines, _ = finished_job(tmp_path, tiny_spec("a2c", train=train)).metrics()
    curve = [(line["step"], line["mine/step"]) for line in lines if "mine/step" in line]
    assert points <= len(curve) <= 1.1 * points and all(0 <= step - value < steps / points for step, value in curve)
    assert any("train/value_loss" in line for line in lines)
