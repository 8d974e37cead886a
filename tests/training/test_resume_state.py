"""A job that is stopped and run again ends as one that was left alone."""

import os
import signal
import threading

import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from pipeline.errors import RunError, Stopped
from pipeline.learners import lagrangian
from pipeline.storage import formats, pickling
from pipeline.training.checkpoints import JobRecorder
from pipeline.training.job import run_job
from tests.support.boards import BOARDS
from tests.support.envs import Steady
from tests.support.games import GAMES
from tests.support.jobs import ENVS, finished_job, new_job, nim, tiny_spec
from tests.support.plants import PLANTS

SB3, LONG = {"engine": "sb3"}, {"total_timesteps": 192, "checkpoint_every": 64}
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 20}
NORMED = {"policy_kwargs": {"net_arch": [8], "features_extractor_class": f"{__name__}:Normed"}}
EXTENDED = {"double_q": True, "dueling": True, "buffer_size": 90}
FUSED_ONLY = {"prioritized_replay": True, "ez_greedy": True, "use_masks": True, "n_steps": 3}
PUMP = {"id": f"{PLANTS}:Pump", "kwargs": {"steps": 5}}
TAUGHT = {"demonstrations": f"{PLANTS}:best_pump", "demonstration_steps": 50, "cloning_steps": 4}
CASES = {
    "fused ppo": ("ppo", {"learning_rate": "lin_0.01"}, {"n_envs": 2, "normalize": True}, {}),
    "sb3 ppo": ("ppo", {"learning_rate": "lin_0.01"}, {"n_envs": 2, "frame_stack": 2}, SB3),
    "normalised a2c": ("a2c", {}, PENDULUM | {"normalize": True}, SB3),
    "gsde": ("ppo", {"use_sde": True}, PENDULUM | {"frame_stack": 2, "normalize": True}, {}),
    "sb3 gsde": ("ppo", {"use_sde": True}, PENDULUM, SB3),
    "masks": ("ppo", {"use_masks": True}, {"id": f"{ENVS}:Masked", "kwargs": {"observations": "dict"}}, {}),
    "dqn": ("dqn", {"target_update_interval": 10}, {}, {}),
    "dqn, full buffer": ("dqn", {"buffer_size": 40}, {"normalize": True}, {}),
    "extended dqn": ("dqn", EXTENDED | FUSED_ONLY, {"id": f"{ENVS}:Masked", "n_envs": 3, "normalize": True}, {}),
    "sb3 double dueling qrdqn": ("qrdqn", EXTENDED, {}, SB3),
    "sb3 dqn": ("dqn", {"buffer_size": 40}, {"normalize": True}, SB3),
    "sac": ("sac", {"use_sde": True, "n_steps": 3}, {"frame_stack": 2, "normalize": True}, {}),
    "sb3 sac": ("sac", {"use_sde": True}, {}, SB3),
    "droq": ("droq", {}, {}, {}),
    "crossq": ("crossq", {"policy_kwargs": {"net_arch": [8], "renorm_warmup_steps": 3}}, {}, {}),
    "sb3 td3": ("td3", {"action_noise": "ornstein-uhlenbeck"}, {"n_envs": 2}, SB3),
    "td3": ("td3", {"action_noise": "ornstein-uhlenbeck"}, {"n_envs": 2}, {}),
    "recurrent": ("recurrent_ppo", {"policy_kwargs": {"lstm_hidden_size": 4}}, {}, {}),
    "her": ("dqn", {"replay_buffer_class": "HerReplayBuffer"}, {"id": "tests.support.own_envs:Flip"}, {}),
    "global draws in workers": ("a2c", {}, {"id": f"{ENVS}:GlobalDraws", "n_envs": 2, "vec": "subproc"}, {}),
    "several agents": ("ppo", {}, {"id": f"{GAMES}:Relay", "n_envs": 2, "normalize": True}, {}),
    "several agents, stacked": ("a2c", {}, {"id": f"{GAMES}:Relay", "normalize": True, "frame_stack": 2}, {}),
    "central critic": ("ppo", {"critic": "central"}, {"id": f"{BOARDS}:Nim", "normalize": True}, {}),
    "several with memory": ("recurrent_ppo", {"policy_kwargs": {"lstm_hidden_size": 4}}, {"id": f"{GAMES}:Relay"}, {}),
    "vpg": ("vpg", {"use_baseline": False}, {}, {}),
    "a3c, one worker": ("a3c", {"workers": 1}, {}, {}),
    "acktr": ("acktr", {}, PENDULUM, {}),
    "callback": ("a2c", {}, {}, {"callbacks": [f"{__name__}:Annealer"]}),
    "callback that holds views of the weights": ("a2c", {}, {}, {"callbacks": [f"{__name__}:Shrinker"]}),
    "taught and constrained ppo": (
        "ppo",
        {},
        PUMP | {"randomize": {"wear": [0.4, 0.6]}},
        TAUGHT | {"constrained": True},
    ),
    "taught and constrained sac": ("sac", {}, PUMP | {"normalize": True}, TAUGHT | {"constrained": True}),
    "taught sb3 td3": ("td3", {}, PUMP | {"wrappers": [{"SensorNoise": {"std": 0.1}}]}, TAUGHT | SB3),
    "bc": ("bc", {}, PUMP, TAUGHT),
    "td3_bc": ("td3_bc", {}, PUMP, {key: TAUGHT[key] for key in ("demonstrations", "demonstration_steps")}),
    "batch norm": ("sac", NORMED, {}, {"engine": "torch"}),
}


class Annealer(BaseCallback):
    def _on_step(self):
        self.model.ent_coef = 1 / self.n_calls
        return True


class Shrinker(BaseCallback):
    weights = ()

    def _on_step(self):
        self.weights = self.weights or list(self.model.policy.state_dict().values())
        self.weights[0].mul_(0.99)
        return True


class Normed(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layers = torch.nn.Sequential(torch.nn.Linear(space.shape[0], 4), torch.nn.BatchNorm1d(4))

    def forward(self, observations):
        return self.layers(observations)


class Locked(Steady):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Counted(Steady):
    total = 0

    def step(self, action):
        Counted.total += 1
        return super().step(action)


def disturb(job, monkeypatch, at_step, how):
    """Runs the job until `at_step`, where it gets SIGTERM or dies."""
    on_metrics = JobRecorder.on_metrics

    def spy(self, step, values):
        on_metrics(self, step, values)
        if step >= at_step:
            if how == "die":
                raise RunError("dead")
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(RunError if how == "die" else Stopped):
        patch.setattr(JobRecorder, "on_metrics", spy)
        run_job(job)
    job.reopen()


def record(job):
    steps = [(line["step"], line.get("validation/mean"), line.get("rollout/ep_rew_mean")) for line in job.metrics()[0]]
    facts = job.result.plain(exclude={"train_seconds", "versions"})
    return facts, steps, [folder.name for folder in job.checkpoints]


@pytest.mark.parametrize("case", CASES)
def test_it_ends_with_the_same_weights_points_and_checkpoints(workdir, monkeypatch, case):
    name, algo, env, train = CASES[case]
    monkeypatch.setattr(lagrangian, "_FEWEST_STEPS", 20)
    limits = {"constraints": {"water": {"max": 0.3}}} if train.get("constrained") else {}
    spec = tiny_spec(name, algo=algo, env=env, train=LONG | train, eval=limits)
    undisturbed, job = finished_job(workdir / "a", spec), new_job(workdir / "b", spec)
    for at_step, how in ((20, "stop"), (100, "die"), (192, "die")):
        disturb(job, monkeypatch, at_step, how)
    run_job(job)

    assert record(job) == record(undisturbed)
    assert job.result.exact and not job.state_file.exists()


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "Hopper-v5", f"{__name__}:Locked", f"{__name__}:Counted"])
def test_an_env_that_loses_its_state_goes_on_from_new_episodes_and_says_so(workdir, monkeypatch, env_id):
    job = new_job(workdir, tiny_spec(env={"id": env_id, "max_episode_steps": 20}, train=LONG))
    disturb(job, monkeypatch, 100, "stop")
    run_job(job)
    assert (job.result.exact, job.result.timesteps) == (False, 192)
    assert "new episodes" in job.result.warnings[0]


def test_an_unreadable_state_costs_only_what_the_last_checkpoint_lacks(workdir, monkeypatch):
    job = new_job(workdir, tiny_spec(env={"normalize": True}, train=LONG))
    disturb(job, monkeypatch, 150, "die")
    job.state_file.write_bytes(b"from another release")
    run_job(job)
    assert not job.result.exact and "only the weights of step 128" in job.result.warnings[0]
    assert [folder.name for folder in job.checkpoints] == ["64", "128", "192"]
    assert [file.read_bytes() for file in job.folder.glob(".damaged-*")] == [b"from another release"]


def test_an_unreadable_state_is_named_and_kept_even_before_the_first_checkpoint(workdir):
    (job := new_job(workdir, tiny_spec())).state_file.write_bytes(b"cut short")
    run_job(job)
    assert job.result.exact and "so it starts again" in job.result.warnings[0]
    assert [file.read_bytes() for file in job.folder.glob(".damaged-*")] == [b"cut short"]


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("saved on a GPU", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")),
        "format version 2",
    ],
)
def test_a_sound_state_that_cannot_be_loaded_here_is_refused_and_kept(workdir, monkeypatch, fault):
    job = new_job(workdir, tiny_spec(train=LONG))
    with monkeypatch.context() as patch:
        if "GPU" in fault:
            patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        else:
            patch.setitem(formats.MIGRATIONS, "resume", (dict,))
        disturb(job, monkeypatch, 100, "stop")
    state = job.state_file.read_bytes()
    with pytest.raises(RunError, match=rf"{fault}.*Or delete .*\.resume"):
        run_job(job)
    job.end_early("failed")
    assert job.state_file.read_bytes() == state

    job.state_file.unlink()
    job.reopen()
    run_job(job)
    assert "only the weights of step 64" in job.result.warnings[0]


def without_shared_memory(patch):
    """Pickles tensors as release 091b1f8 did."""
    patch.setattr("pipeline.training.resume_state._Pickler.reducer_override", pickling.Pickler.reducer_override)


@pytest.mark.parametrize(
    ("name", "engine"),
    [("dqn", "torch"), ("sac", "torch"), *((name, "sb3") for name in ("dqn", "td3", "qrdqn", "tqc", "droq"))],
)
def test_batch_norm_statistics_still_reach_the_target_from_a_released_state(workdir, monkeypatch, name, engine):
    often = {"target_update_interval": 8} if "dqn" in name else {}
    spec = tiny_spec(name, algo=NORMED | often, train={"engine": engine})
    undisturbed, job = finished_job(workdir / "a", spec), new_job(workdir / "b", spec)
    without_shared_memory(monkeypatch)
    disturb(job, monkeypatch, 30, "stop")
    run_job(job)
    assert record(job) == record(undisturbed) and job.result.exact


def test_a_job_whose_batch_norm_statistics_froze_under_the_release_is_not_exact(workdir, monkeypatch):
    job = new_job(workdir, tiny_spec("sac", algo=NORMED))
    with monkeypatch.context() as patch:
        without_shared_memory(patch)
        patch.setattr("pipeline.training.resume_state._link_batch_norm_lists", lambda _: True)
        for at_step in (20, 40):
            disturb(job, monkeypatch, at_step, "stop")
    run_job(job)
    assert not job.result.exact and "BatchNorm" in job.result.warnings[0]


def test_a_self_play_pool_resumes_exactly(workdir, monkeypatch):
    spec = nim(train=LONG, env={"n_envs": 2}, algo={"learning_rate": 0.1}, pool_size=2)
    undisturbed, job = finished_job(workdir / "a", spec), new_job(workdir / "b", spec)
    for at_step, how in ((70, "stop"), (150, "die")):
        disturb(job, monkeypatch, at_step, how)
    run_job(job)
    assert record(job) == record(undisturbed) and job.result.exact


def test_a_lack_of_memory_does_not_cost_the_state(workdir, monkeypatch):
    disturb(job := new_job(workdir, tiny_spec(train=LONG)), monkeypatch, 100, "stop")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("pipeline.training.resume_state.restore", lambda *_: bytearray(2**60))
        run_job(job)
    run_job(job)
    assert job.result.exact


def test_an_empty_replay_buffer_takes_no_room(workdir, monkeypatch):
    job = new_job(workdir, tiny_spec("dqn", algo={"buffer_size": 1_000_000}, train=LONG))
    disturb(job, monkeypatch, 100, "stop")
    assert job.state_file.stat().st_size < 200_000
