import pytest
import yaml

import pipeline


def test_cfg_shows_the_values_that_will_run(runner):
    out = runner("-m", "algo=a2c,ppo", "algo.gamma=0.5", "--cfg", "job").out
    a2c, ppo = yaml.safe_load_all(out)
    assert (a2c["algo"]["name"], ppo["algo"]["gamma"], ppo["preset"]) == ("a2c", 0.5, "tuned/ppo.yml")
    assert ppo["env"]["n_envs"] == 8


def test_cfg_shows_one_package_or_hydras_own_settings(runner):
    assert yaml.safe_load(runner("--cfg", "job", "-p", "eval").out)["test_episodes"] == 100
    assert "JoblibLauncher" in runner("--cfg", "hydra").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chek"], "Did you mean check?"),
        (["--multi-run"], "--help"),
        (["seed=0,1"], "Add -m"),
        (["hydra.run.dir=here"], "output_dir"),
        (["hydra/launcher=nowhere"], "joblib"),
        (["--cfg", "job", "-p", "evl"], "Did you mean eval?"),
    ],
)
def test_a_mistyped_command_gets_its_fix(runner, words, message):
    assert message in runner(*words, expect=2).err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pipeline.run([{"algo": "ppo"}]), "a dict, or KEY=VALUE"),
        (lambda: pipeline.load_sweep("."), "not a sweep"),
        (lambda: pipeline.load_agent("nowhere"), "there is no"),
        (lambda: pipeline.load_agent("."), "not a sweep"),
        (lambda: pipeline.make_vec_env("CartPole-v1", n_envs=0), "n_envs: must be at least 1"),
        (lambda: pipeline.make_vec_env("CartPole-v1", seed=-1), "seed: must be"),
        (lambda: pipeline.make_vec_env("CartPol-v1"), "Did you mean CartPole-v1?"),
    ],
)
def test_a_mistaken_python_call_gets_its_fix(workdir, call, message):
    with pytest.raises(pipeline.InputError, match=message):
        call()
