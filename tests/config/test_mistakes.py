import pytest

from tests.support.config import problem, problems, write


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("sed=1", "sed: there is no such key. Did you mean seed?"),
        ("+train.total_timestep=1", "Did you mean total_timesteps?"),
        ("++algo.gama=0.9", "algo.gama: ppo takes no such argument. Did you mean gamma?"),
        ("algo.buffer_size=5", "ppo takes no such argument"),
        ("gamma=0.9", "Did you mean algo.gamma?"),
        ("algo.seed=1", "Did you mean seed?"),
        ("algo.lr=0.1", "Did you mean algo.learning_rate?"),
        ("tracking.server=x", "Choose from: experiment, model, promote, register, tensorboard, uri."),
        ("env.normalize.norm_ob=true", "Did you mean norm_obs?"),
        ("sources.x=1", "sources: there is no such key"),
        ("algo=ppo2", "Did you mean ppo?"),
        ("env=FrozenLake-v1", "env.id=FrozenLake-v1"),
        ("experiment=mine", "--config-dir"),
        ("preset=non", "Did you mean none?"),
        ("algo.gamma=1.5", "algo.gamma: must be at most 1, not 1.5."),
        ("algo.gamma=nan", "algo.gamma: must be a finite number"),
        ("algo.n_steps=2.5", "algo.n_steps: must be a whole number"),
        ("algo.n_steps=true", "algo.n_steps: must be a number"),
        ("algo.learning_rate=lin_x", "lin_3e-4"),
        ("algo.learning_rate=0", "above 0"),
        ("algo.ent_coef=auto", "algo.ent_coef: must be a number"),
        ("seed=-1", "seed: must be at least 0"),
        ("env.vec=threads", "'dummy', 'subproc' or 'native'"),
        ("env.wrappers=[1]", "env.wrappers"),
        ("train=5", "train: must be a map"),
        ("name=a/b", "folder name"),
        ("seed=???", "seed: "),
        ("env.kwargs.g=???", "env.kwargs.g: "),
        ("env.id=???", "env.id: "),
        ("seed=${nowhere}", "nowhere"),
        ("seed=${seed}", "seed: "),
        ("seed=${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("name='${open'", "name"),
        ("seed=0,1", "Add -m"),
        ("seed", "KEY=VALUE"),
        ("env.kwargs.g=[1,2", "cannot be read"),
        ("~env.kwargs.g", "nothing to remove"),
        ("hydra/launcher=nowhere", "nowhere"),
        ("hydra.nothing=1", "hydra.nothing"),
    ],
)
def test_a_mistake_is_named(word, expected):
    assert expected in problem(word)


def keys(found):
    return {text.partition(":")[0] for text in found}


def test_every_mistake_of_every_job_is_reported_once():
    found = problems("-m", "algo=dqn", "env.n_envs=1,2", "seed=0,1,-1", "algo.clip_range=0.1", "evl.seed=1", "n_jobs=0")
    assert len(found) == 4
    assert keys(found) == {"seed", "algo.clip_range", "evl", "n_jobs"}


@pytest.mark.parametrize(
    ("word", "key"),
    [
        ("algo=ppo2", "algo"),
        ("env=nowhere", "env"),
        ("experiment=nothing", "experiment"),
        ("preset=nothing.yml", "preset"),
        ("eval.seed=???", "eval.seed"),
        ("eval.seed=${nowhere}", "eval.seed"),
        ("~eval.seed", "~eval.seed"),
    ],
)
def test_one_mistake_does_not_hide_the_others(word, key):
    assert keys(problems(word, "seed=-1", "train.timeout=0")) == {key, "seed", "train.timeout"}


def test_every_missing_value_is_reported(tmp_path):
    write(tmp_path / "experiment/open.yaml", "seed: ???\nalgo:\n  gamma: ???\nname: ${nowhere}")
    assert keys(problems("experiment=open", config_dir=tmp_path)) == {"seed", "algo.gamma", "name"}
    assert not problems("experiment=open", "seed=1", "algo.gamma=0.9", "name=x", config_dir=tmp_path)


def test_a_misspelt_algorithm_is_not_blamed_for_its_arguments():
    assert "Did you mean dqn?" in problem("algo=dqnn", "algo.buffer_size=5")


def test_an_unknown_key_in_a_file_is_refused(tmp_path):
    write(tmp_path / "experiment/mine.yaml", "eval: {episode: 3}")
    assert "Did you mean episodes?" in problem("experiment=mine", config_dir=tmp_path)


def test_a_missing_config_dir_is_named(tmp_path):
    assert "there is no config folder" in problem(config_dir=tmp_path / "nowhere")


@pytest.mark.parametrize(
    "words",
    [
        ("seed=range(1000000000000)",),
        ("seed=range(200)", "eval.seed=range(200)"),
        ("env.kwargs.a=" + "[" * 500 + "]" * 500,),
        ("env.kwargs" + ".a" * 500 + "=1",),
        ("name=" + "x" * 100_000,),
    ],
    ids=["one axis", "grid", "nested value", "nested key", "long word"],
)
def test_a_command_past_a_limit_is_refused(words):
    assert "limit" in problem("-m", *words)


def test_a_blank_in_the_users_file_is_not_blamed_on_the_preset(tmp_path):
    write(tmp_path / "experiment/blank.yaml", "train:\n  total_timesteps:\n")
    assert "preset" not in problem("experiment=blank", config_dir=tmp_path)
