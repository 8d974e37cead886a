"""Batched envs: the same transitions, advantages and scores as from single envs, and clear refusals."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

import pipeline
from pipeline.checks.model import check_config
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import InputError
from pipeline.learners.build import build_learner
from pipeline.seeds import MAX_BATCH, training_seeds
from pipeline.spec import EnvSpec
from pipeline.training import resume_state
from pipeline.usercode import UserCode
from tests.support.batches import BATCHES, MODES
from tests.support.jobs import finished_job, new_learner, settled, tiny_spec
from tests.support.sweeps import jobs_of, only_task, weights_of

if not hasattr(gym.vector, "AutoresetMode"):
    pytest.skip("Gymnasium 1.0 has one autoreset mode", allow_module_level=True)


def batch(mode, n_envs=4, **kwargs):
    return {"id": f"{BATCHES}:walks", "kwargs": {"mode": mode, **kwargs}, "n_envs": n_envs}


def listed(spec):
    """A learner on a list of the same envs, with the same seeds."""
    kwargs = {key: value for key, value in spec.env.kwargs.items() if key != "mode"}
    spec = settled(spec.replace(env=spec.env.replace(id=f"{BATCHES}:Walk", kwargs=kwargs)))
    learner = build_learner(spec, SeededVecEnv(EnvFactory(spec.env), spec.seed), UserCode())
    learner.envs._seeds = training_seeds(spec.seed, spec.env.n_envs, is_batched=True)
    return learner


def rollout(learner):
    """By observation: the advantage and the return. With the model's count of steps, and the episodes' scores."""
    model = learner.model
    model.train = lambda: None
    model.learn(1)
    samples = getattr(model, "samples", None) or model.rollout_buffer
    rows = np.reshape(samples.observations, (samples.returns.size, -1))
    found = {tuple(row): (a, r) for row, a, r in zip(rows, samples.advantages.flat, samples.returns.flat, strict=True)}
    return found, model.num_timesteps, {(round(each["r"], 5), each["l"]) for each in model.ep_info_buffer}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("engine", "stack"), [("fused", 1), ("sb3", 1), ("fused", 3), ("sb3", 3)])
def test_a_rollout_has_the_transitions_and_advantages_of_a_list_of_the_same_envs(mode, engine, stack):
    spec = tiny_spec(env=batch(mode) | {"frame_stack": stack}, algo={"n_steps": 32}, train={"engine": engine})
    (ours, steps, episodes), (theirs, _, all_episodes) = rollout(new_learner(spec)), rollout(listed(spec))
    ended = {key[-3] for key in ours if sum(key[-3] == other[-3] for other in ours) == _length(episodes, key[-3])}

    assert steps == len(ours) and ours.keys() <= theirs.keys() and episodes <= all_episodes and len(ended) > 15
    assert steps == 128 if mode != "NextStep" else 128 - len(episodes) <= steps <= 132 - len(episodes)
    for key in (key for key in ours if key[-3] in ended or mode != "NextStep"):  # the others are cut off elsewhere
        assert ours[key] == pytest.approx(theirs[key], rel=1e-5)


def _length(episodes, name):
    return next((length for score, length in episodes if abs(score / length - name) < 1e-5), None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "engine"), [("dqn", "fused"), ("dqn", "sb3"), ("sac", "fused"), ("sac", "sb3")])
def test_a_replay_buffer_gives_only_real_transitions(mode, name, engine):
    env = batch(mode, is_continuous=name == "sac") | {"max_episode_steps": None}
    spec = tiny_spec(name, env=env, algo={"learning_starts": 999, "batch_size": 400}, train={"engine": engine})
    model = new_learner(spec).model
    model.learn(100)
    if engine == "fused":
        model.replay.sample()
        before, _, after, rewards, discounts = model.minibatch[:5]
    else:
        before, _, after, dones, rewards = (np.asarray(each).squeeze() for each in model.replay_buffer.sample(400)[:5])
        discounts = 1 - dones

    assert (before[:, 0] == after[:, 0]).all() and (before[:, 1] + 1 == after[:, 1]).all()
    assert (rewards == before[:, 0]).all() and (rewards >= 1).all()
    assert (discounts[after[:, 1] == 6] > 0).any() and not discounts.all()
    assert model.num_timesteps == model.env.unwrapped.steps


@pytest.mark.parametrize("engine", ["fused", "sb3"])
def test_the_normaliser_sees_no_reset_step(engine):
    spec = tiny_spec(env=batch("NextStep") | {"normalize": True}, algo={"n_steps": 32}, train={"engine": engine})
    learner = new_learner(spec)
    learner.model.learn(1)
    normalizer, steps = learner.model.get_vec_normalize_env(), learner.model.num_timesteps

    assert normalizer.ret_rms.count == pytest.approx(steps, abs=1e-3) and steps < 120
    assert normalizer.obs_rms.count == pytest.approx(steps + 4 - learner.envs.awaiting_reset.sum(), abs=1e-3)
    assert normalizer.obs_rms.var[0] < 0.12  # that of a number from 1 to 2


@pytest.mark.parametrize("env", [*map(batch, MODES), {"id": f"{BATCHES}:three_walks"}], ids=[*MODES, "fixed size"])
def test_an_evaluation_episode_is_the_single_envs_whatever_its_length(env):
    ours, theirs = (EnvFactory(EnvSpec(**each))(0) for each in (env, {"id": f"{BATCHES}:Walk"}))
    for seed in [0, 1, None, None, 2, 3, None, 4]:
        assert ours.reset(seed=seed)[0].tolist() == theirs.reset(seed=seed)[0].tolist()
        done = False
        while not done:
            own, other = ours.step(1), theirs.step(1)
            assert own[0].tolist() == other[0].tolist() and own[4]["steps"] == other[4]["steps"]
            done = any(own[2:4])
            assert own[1] == pytest.approx(other[1]) and own[2] == other[2] and done == any(other[2:4])


@pytest.mark.parametrize(
    ("name", "engine", "env"),
    [
        ("ppo", "fused", batch("NextStep", has_masks=True)),
        ("a2c", "torch", batch("Disabled", has_masks=True)),
        ("maskable_ppo", "sb3", batch("NextStep", has_masks=True)),
        ("ppo", "fused", {"id": f"{BATCHES}:three_walks", "kwargs": {"mode": "VecEnv", "has_masks": True}}),
        ("trpo", "sb3", batch("Async", 2)),
        ("recurrent_ppo", "sb3", batch("SameStep")),
    ],
)
def test_other_algorithms_masks_and_curricula_work_on_a_batch(workdir, name, engine, env):
    algo = {"use_masks": True} if "has_masks" in env["kwargs"] else {}
    env = env | {"curriculum": {"bonus": [[0, 100]]}, "info_keys": ["steps"]}
    job = finished_job(workdir, tiny_spec(name, env=env, algo=algo, train={"engine": engine}))
    last = [line for line in job.metrics()[0] if "rollout/steps" in line][-1]

    assert job.result.status == "finished" and 1 <= job.result.test_mean <= 12
    assert last["rollout/steps"] == last["rollout/ep_len_mean"] and last["rollout/ep_rew_mean"] > 100


@pytest.mark.parametrize(("name", "engine"), [("ppo", "fused"), ("ppo", "sb3"), ("dqn", "fused"), ("dqn", "torch")])
def test_a_native_env_resumes_exactly(tmp_path, name, engine):
    env = {"vec": "native", "n_envs": 8, "max_episode_steps": 7, "normalize": True}
    spec = tiny_spec(name, env=env, train={"engine": engine})
    learner = new_learner(spec)
    learner.model.learn(1)
    while not learner.envs.awaiting_reset.any():
        learner.model.learn(1, reset_num_timesteps=False)
        learner.envs.awaiting_reset.any() or learner.model.env.step(np.zeros(8, int))
    resume_state.save(tmp_path / "state", learner, resume_state.LoopState())
    learner.model.learn(200, reset_num_timesteps=False)
    start = resume_state.restore(tmp_path / "state", new_learner(spec))
    start.restore_rng()
    start.learner.model.learn(200, reset_num_timesteps=False)

    assert not start.loop.inexact_reasons
    assert start.learner.snapshot().weights_sha256 == learner.snapshot().weights_sha256


def test_an_env_with_no_single_form_is_learned_scored_and_rerun(runner):
    words = (f"env.id={BATCHES}:Targets", "env.n_envs=32", "algo=a2c", "algo.n_steps=5", "algo.learning_rate=0.02")
    words += ("train.total_timesteps=8000", "train.checkpoint_every=4000", "eval.test_episodes=10", "seed=0,1")
    task = only_task(folder := runner.sweep(*words, "env.info_keys=hits"))
    runner("rerun", jobs_of(folder)[0].folder, "name=again")

    assert task.best.test_mean > 4.5 > 3.5 > task.random_mean and not task.best.unreliable
    assert len(set(weights_of(folder).values())) == 2 and jobs_of(folder)[0].spec.env.vec == "native"
    assert weights_of(runner.folder("again")).items() <= weights_of(folder).items()


def test_native_is_another_config_on_the_same_task_and_auto_never_takes_it():
    auto, native = (settled(tiny_spec(env={"vec": vec, "n_envs": 4})) for vec in ("auto", "native"))
    assert auto.env.vec == "auto" and auto.config_key != native.config_key and auto.task.key == native.task.key


def test_the_seeds_that_batches_count_on_are_distinct_between_jobs():
    seeds = [seed for root in (0, 1, 2, 65535, 2**70) for seed in training_seeds(root, MAX_BATCH, is_batched=True)]
    assert len(set(seeds)) == len(seeds) and max(seeds) < 2**31


def targets(**kwargs):
    return {"id": f"{BATCHES}:Targets", "kwargs": kwargs, "n_envs": 4}


@pytest.mark.parametrize(
    ("name", "env", "expected"),
    [
        ("ppo", targets(declares=None), "does not say when it resets an env"),
        ("ppo", targets(follows="SameStep"), "in a step that should only reset"),
        ("ppo", targets(declares="SameStep", follows="SameStep"), "did not give the last observation"),
        ("ppo", targets(num_envs=8), "env.kwargs.num_envs: a batch's size is env.n_envs"),
        ("ppo", targets(size=8), "env.kwargs.size: "),
        ("ppo", targets() | {"wrappers": ["FlattenObservation"]}, "cannot wrap a batch"),
        ("ppo", targets() | {"vec": "subproc"}, "steps its envs itself"),
        ("ppo", {"id": f"{BATCHES}:three_walks", "n_envs": 4}, "is a batch of 3 envs. Set it to 3"),
        ("ppo", batch("SameStep") | {"max_episode_steps": 3}, "must keep its own time limit"),
        ("ppo", {"id": f"{BATCHES}:normalized_walks"}, "set env.normalize=true"),
        ("ppo", {"id": "Acrobot-v1", "vec": "native"}, "this one has none"),
        ("ppo", {"n_envs": 2000}, "only a batched env can have more than 1,024"),
        ("recurrent_ppo", targets(), "which recurrent_ppo cannot leave out"),
        ("dqn", targets() | {"n_envs": 128}, "the buffer might hold nothing else. Set it to 512"),
        ("ppo", {"vec": "native", "n_envs": 2, "curriculum": {"isopen": [[0, 1]]}}, "CartPole-v1 has no isopen"),
    ],
)
def test_what_cannot_work_is_refused(name, env, expected):
    assert expected in " ".join(check_config(tiny_spec(name, env=env)).problems)


def test_maskable_ppo_is_left_no_minibatch_of_one_sample():
    env, train = batch("NextStep", has_masks=True), {"engine": "sb3"}
    model = new_learner(tiny_spec("maskable_ppo", env=env, algo={"batch_size": 2, "n_steps": 6}, train=train)).model
    model.learn(150)
    assert all(weights.isfinite().all() for weights in model.policy.parameters())


def test_a_wrapper_that_shifts_rewards_pays_nothing_in_a_reset_step():
    with closing(SeededVecEnv(EnvFactory(EnvSpec(id=f"{BATCHES}:shifted_walks", n_envs=2, vec="native")), 0)) as envs:
        envs.reset()
        steps = [envs.step(np.zeros(2, int)) for _ in range(20)]
    paid = {("reset_step" in infos[0], rewards[0] > 10) for _, rewards, _, infos in steps}
    assert paid == {(True, False), (False, True)}


def test_stock_sb3_is_not_given_reset_steps():
    with pytest.raises(InputError, match="takes a step to reset"):
        pipeline.make_vec_env("CartPole-v1", 2, vec="native")


def atari(game, **wrapper):
    pytest.importorskip("ale_py")
    wrappers = [{"AtariWrapper": wrapper}]
    spec = EnvSpec(id=f"ALE/{game}-v5", kwargs={"frameskip": 1}, wrappers=wrappers, vec="native", n_envs=2)
    return closing(SeededVecEnv(EnvFactory(spec), seed=0)), EnvFactory(spec)


def test_native_atari_trains_on_lives_and_clipped_rewards_but_reports_whole_games():
    opened, _ = atari("SpaceInvaders")
    with opened as envs:
        envs.reset()
        paid, lives, info = [], 0, {}
        while "episode" not in info:
            _, (reward, _), (done, _), (info, _) = envs.step(np.array([1, 1]))
            paid, lives = [*paid, reward], lives + done

    assert lives == 3 and max(paid) == 1 and info["episode"]["l"] == len(paid)
    assert info["episode"]["r"] >= 5 * sum(paid) > 0


def test_native_atari_shows_what_the_evaluated_env_does():
    opened, factory = atari("Pong", noop_max=0)
    with opened as envs, closing(factory(0)) as single:
        envs.reset()
        single.reset(seed=0)
        ours = torch.tensor(np.array([envs.step(np.zeros(2, int))[0][0, 0] for _ in range(40)])).float()
        theirs = torch.tensor(np.array([single.step(0)[0][..., 0] for _ in range(40)])).float()
    # Only the paddles and the ball differ, since the two press other buttons to start a game.
    assert ours.shape == theirs.shape and ((ours - theirs)[20:].abs() > 1).float().mean() < 0.02
