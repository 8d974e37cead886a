"""Wrappers and envs in the forms that other libraries give them."""

import pytest
from stable_baselines3.common.vec_env import VecEnvWrapper

from pipeline import load_agent
from pipeline.envs.make import EnvFactory
from pipeline.errors import InputError
from pipeline.spec import EnvSpec
from tests.support.batches import walks
from tests.support.jobs import finished_job, settled, tiny_spec

MASKER = "sb3_contrib.common.wrappers.ActionMasker"


def masked_by(reference):
    return tiny_spec("maskable_ppo", env={"wrappers": [{MASKER: {"action_mask_fn": reference}}]})


def test_a_wrappers_function_is_loaded_stored_and_part_of_the_config(workdir):
    (file := workdir / "masks.py").write_text("def one_way(env):\n    return [False, True]\n")
    job = finished_job(workdir, masked_by("masks.py:one_way"))
    file.write_text("def one_way(env):\n    return [True, False]\n")
    assert settled(masked_by("masks.py:one_way")).config_key != job.spec.config_key
    with pytest.raises(InputError, match="env.wrappers: masks.py has no oneway. Did you mean one_way"):
        EnvFactory(masked_by("masks.py:oneway").env)()
    file.unlink()
    assert load_agent(job.folder).make_env().action_masks() == [False, True]


def test_gymnasiums_wrappers_take_a_function_too():
    env = EnvFactory(EnvSpec(wrappers=[{"TransformReward": {"func": "operator:neg"}}]))()
    env.reset()
    assert env.step(0)[1] == -1


def noting(env, text):
    env.text = text
    return env


def test_text_stays_text_for_a_parameter_that_takes_no_function(monkeypatch):
    monkeypatch.setattr("tests.support.envs.noting", noting, raising=False)
    env = EnvFactory(EnvSpec(wrappers=[{"tests.support.envs:noting": {"text": "operator:neg"}}]))()
    assert env.text == "operator:neg"


class SB3VecEnvWrapper(VecEnvWrapper):
    """Like SuperSuit's, it does not call its base's constructor."""

    __module__ = "supersuit.vector.sb3_vector_wrapper"
    reset = step_wait = None

    def __init__(self):
        self.venv = walks(2, "SameStep")


def test_supersuits_vector_env_is_refused_with_what_to_name_instead(monkeypatch):
    monkeypatch.setattr("tests.support.envs.suit", lambda: SB3VecEnvWrapper(), raising=False)
    with pytest.raises(InputError, match="SuperSuit's vector envs.* Name the PettingZoo parallel env"):
        EnvFactory(EnvSpec(id="tests.support.envs:suit"))()
