import pytest

from tests.support.config import job, problem, resolved, write


def test_a_sweep_is_the_grid_of_its_values():
    jobs = resolved("-m", "algo=a2c,ppo", "seed=0,1,2").jobs
    assert [(j.algo.name, j.seed) for j in jobs] == [(a, s) for a in ("a2c", "ppo") for s in range(3)]
    assert {(j.env.id, j.train.total_timesteps) for j in jobs} == {("CartPole-v1", 100_000)}
    assert len({j.name for j in jobs}) == 6


def test_each_layer_beats_the_one_before(tmp_path):
    write(tmp_path / "experiment/mine.yaml", "algo: {gamma: 0.5, n_epochs: 3}")
    assert job("preset=none").algo.arguments["gamma"] == 0.99
    assert job().algo.arguments["gamma"] == 0.98
    arguments = job("algo.n_epochs=7", "experiment=mine", config_dir=tmp_path).algo.arguments
    assert [arguments[key] for key in ("vf_coef", "n_steps", "gamma", "n_epochs")] == [0.5, 32, 0.5, 7]


def test_a_library_default_can_be_asked_for_over_a_preset():
    assert job("algo.gamma=0.99").algo.arguments["gamma"] == 0.99
    assert job("~algo.gamma").algo.arguments["gamma"] == 0.99
    assert job("algo=dqn", "algo.policy_kwargs={}").algo.policy_kwargs == {}
    assert job("env=acrobot", "env.normalize=false").env.normalize is None


def test_a_preset_follows_the_env_id():
    assert job("env.id=Acrobot-v1") == job("env=acrobot")
    assert job("env=acrobot", "env.id=CartPole-v1") == job()


def test_a_preset_never_reaches_another_env():
    tuned, other = resolved("-m", "env.id=CartPole-v1,Blackjack-v1").jobs
    assert (tuned.preset, tuned.env.n_envs) == ("tuned/ppo.yml", 8)
    assert other.replace(given=None) == job("env.id=Blackjack-v1", "preset=none")


def test_the_recorded_preset_gives_the_same_job_again():
    assert job(f"preset={job().preset}") == job()


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_plus_signs_are_optional(prefix):
    words = ["env.kwargs.g=2.5", "algo.policy_kwargs.net_arch=[8]", "algo.gamma=0.5", "experiment=smoke"]
    spec = job(*(prefix + word for word in words))
    assert spec.env.kwargs == {"g": 2.5}
    assert spec.algo.policy_kwargs == {"net_arch": [8]}
    assert (spec.algo.arguments["gamma"], spec.eval.episodes) == (0.5, 3)


def test_a_key_under_a_map_keeps_its_siblings_from_the_preset():
    spec = job("algo=dqn", "algo.policy_kwargs.activation_fn=tanh", "algo.policy_kwargs.net_arch.1=8")
    assert spec.algo.policy_kwargs == {"net_arch": [256, 8], "activation_fn": "tanh"}


def test_an_argument_need_not_exist_on_the_default_algorithm():
    jobs = resolved("-m", "algo=dqn,sac", "algo.buffer_size=5").jobs
    assert [(j.algo.name, j.algo.arguments["buffer_size"]) for j in jobs] == [("dqn", 5), ("sac", 5)]


def test_interpolations_see_every_layer():
    spec = job("seed=4", "algo.batch_size=${algo.n_steps}", "eval.seed=${seed}")
    assert (spec.algo.arguments["batch_size"], spec.eval.seed) == (32, 4)


@pytest.mark.parametrize(
    "text",
    [
        "algo: dqn\nenv: acrobot\nseed: 3",
        "algo: {name: DQN}\nenv: {id: Acrobot-v1}\nseed: 3",
        "# @package _global_\ndefaults:\n  - override /algo: dqn\n  - override /env: acrobot\nseed: 3",
    ],
)
def test_an_experiment_chooses_the_algorithm_and_env_until_the_command_line_does(tmp_path, text):
    write(tmp_path / "experiment/mine.yaml", text)
    assert job("experiment=mine", config_dir=tmp_path) == job("algo=dqn", "env=acrobot", "seed=3")
    words = ("algo=a2c", "env=pendulum")
    assert job("experiment=mine", *words, config_dir=tmp_path) == job(*words, "seed=3")


def test_an_experiment_may_hold_a_sweep(tmp_path):
    text = "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: 0,1\n      algo: a2c,ppo\n"
    write(tmp_path / "experiment/grid.yaml", text)
    assert len(resolved("experiment=grid", config_dir=tmp_path).jobs) == 4
    assert [j.seed for j in resolved("experiment=grid", "seed=5", config_dir=tmp_path).jobs] == [5, 5]


def test_a_config_dir_adds_named_envs_and_presets(tmp_path):
    write(tmp_path / "env/lake.yaml", "id: FrozenLake-v1\nkwargs: {is_slippery: false}")
    write(tmp_path / "tuned/ppo.yml", "FrozenLake-v1: {gamma: 0.5}")
    lake, cartpole = resolved("-m", "env=lake,cartpole", config_dir=tmp_path).jobs
    assert (lake.env.kwargs, lake.algo.arguments["gamma"]) == ({"is_slippery": False}, 0.5)
    assert cartpole.replace(given=None) == job()


def test_keys_of_the_whole_sweep_are_kept_apart_from_the_jobs():
    result = resolved("n_jobs=3", "name=trial", "tracking.experiment=mine")
    assert (result.sweep.n_jobs, result.sweep.name, result.sweep.tracking.experiment) == (3, "trial", "mine")
    assert [each.replace(given=None) for each in result.jobs] == [job()]
    assert "takes one value" in problem("-m", "n_jobs=1,2")
