"""A secret from the environment reaches the code that needs it, and no byte of it is stored or shown."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import pipeline
from pipeline import secrets
from pipeline.storage import pickling
from pipeline.tracking.stores.location import without_password
from tests.support.config import job, problem, write
from tests.support.sweeps import jobs_of, only_task

SECRET, ROTATED = "s3cr\\3t/Zq9-first", "another-and-longer-s3cr3t"
GUARDED = """
import os, signal
import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import FlattenExtractor
from tests.support.envs import Steady

def admit(token):
    assert token == os.environ["MY_TOKEN"], f"{token!r} is refused"

class Guarded(Steady):
    def __init__(self, url, token):
        super().__init__()
        if os.path.exists("locked"):
            raise PermissionError(f"401 for {url}")
        self.token, self.header = token, f"Bearer {token}".encode()
        admit(url.removeprefix("sim://host/"))
        os.write(2, f"logged in with {token}\\n".encode())

    def step(self, action):
        admit(self.token)
        if self.lifetime == 1010 and os.path.exists("fault"):
            raise ValueError(f"{self.token} has expired")
        return super().step(action)

class Wrapper(gym.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        admit(token)

class Reporter(BaseCallback):
    def __init__(self, token):
        super().__init__()
        self.token = token

    def _on_step(self):
        admit(self.token)
        return True

class Encoder(FlattenExtractor):
    def __init__(self, space, token):
        super().__init__(space)
        admit(token)
"""
EXPERIMENT = """
env:
  id: guarded.py:Guarded
  kwargs: {token: "${oc.env:MY_TOKEN}", url: "sim://host/${env.kwargs.token}"}
  wrappers: [{"guarded.py:Wrapper": {token: "${oc.env:MY_TOKEN}"}}]
train:
  callbacks: [{"guarded.py:Reporter": {token: "${oc.env:MY_TOKEN}"}}]
algo:
  policy_kwargs:
    features_extractor_class: guarded.py:Encoder
    features_extractor_kwargs: {token: "${oc.env:MY_TOKEN}"}
"""


def holders(*texts):
    needles = [part for text in texts for part in (text.encode(), repr(text)[1:-1].encode(), text[-9:].encode())]
    files = (path for path in Path("outputs").rglob("*") if path.is_file())
    return [str(file) for file in files if any(needle in file.read_bytes() for needle in needles)]


def test_a_secret_is_used_everywhere_stored_nowhere_and_may_be_rotated(runner, workdir, monkeypatch):
    write(workdir / "guarded.py", GUARDED)
    write(workdir / "guarded.yaml", EXPERIMENT)
    words = ("experiment=guarded.yaml", "algo=a2c", "train.total_timesteps=1024", "train.checkpoint_every=512")
    monkeypatch.setenv("MY_TOKEN", SECRET)
    locked = write(workdir / "locked", "")
    assert "401 for sim://host/${oc.env:MY_TOKEN}" in runner("check", *words, expect=2).err
    locked.unlink()
    fault = write(workdir / "fault", "")
    folder = runner.sweep(*words, expect=1)
    (stopped,) = jobs_of(folder)
    assert "${oc.env:MY_TOKEN} has expired" in runner.last.out and "Zq9" not in runner.last.out
    assert "logged in with ${oc.env:MY_TOKEN}" in stopped.log_file.read_text()
    assert stopped.state_file.exists() and holders(SECRET) == []

    fault.unlink()
    monkeypatch.delenv("MY_TOKEN")
    assert "env.kwargs.token: the environment variable MY_TOKEN is not set" in runner("resume", folder, expect=2).err
    monkeypatch.setenv("MY_TOKEN", ROTATED)
    runner("resume", folder)
    assert stopped.result.exact and only_task(folder).env_kwargs["token"] == "${oc.env:MY_TOKEN}"
    assert "in 1 of 1" in runner("rerun", folder).out
    assert "holds the value of MY_TOKEN" in runner("export", folder, "--format", "sb3", "--out", "exported").out
    assert holders(SECRET, ROTATED) == []

    agent = pipeline.load_agent(folder)
    assert agent.make_env().unwrapped.token == ROTATED
    monkeypatch.delenv("MY_TOKEN")
    assert "MY_TOKEN is not set" in runner("evaluate", folder, expect=2).err
    for use in (agent.make_env, lambda: pipeline.load_agent(folder)):
        with pytest.raises(pipeline.PipelineError, match="MY_TOKEN is not set"):
            use()


@pytest.mark.parametrize(
    ("setting", "value", "stored"),
    [
        ("x=${oc.env:AWS_SECRET_ACCESS_KEY}", "abc", "${oc.env:AWS_SECRET_ACCESS_KEY}"),
        ("x=${oc.env:PGPASSWORD,none}", "abc", "${oc.env:PGPASSWORD}"),
        ("x=${oc.decode:${oc.env:api_key}}", "123", "${oc.env:api_key}"),
        ("password=${oc.env:MINE}", "abc", "${secret:MINE}"),
        ("x=${secret:MINE}", "abc", "${secret:MINE}"),
        ("x=${oc.env:DATABASE}", "postgresql://me:abc@host/db", "${secret:DATABASE}"),
        ("x=${oc.env:BROKER_KEY}", "sk-4f9a8b7c6d5e", "${secret:BROKER_KEY}"),
        ("pwd=${oc.env:MINE}", "abc", "${secret:MINE}"),
        ("x=${oc.env:SORT_KEY}", "price", "price"),
        ("token=${plain:START_TOKEN}", "go", "go"),
        ("x=${oc.env:DATA}", "http://host:8000/prices@v1?key=train", "http://host:8000/prices@v1?key=train"),
        ("x=${oc.env:DATA_DIR}", "/data", "/data"),
        ("x=${oc.env:PWD}", "/data", "/data"),
        ("x=${oc.env:TOKEN_FILE}", "/data", "/data"),
        ("x=${oc.decode:${oc.env:TOKEN_BUDGET}}", "5", 5),
    ],
)
def test_only_an_ordinary_value_is_stored_and_tells_configs_apart(monkeypatch, setting, value, stored):
    name, keys = setting.rpartition(":")[2].rstrip("}").partition(",")[0], []
    for each in (value + "1", value):
        monkeypatch.setenv(name, each)
        key, _, text = setting.partition("=")
        keys.append((spec := job(f"env.kwargs.{key}='{text}'")).config_key)
    assert list(spec.env.kwargs.values()) == [stored]
    assert (keys[0] == keys[1]) == str(stored).startswith("${")


def test_the_password_of_a_uri_is_kept_out_of_a_pickle_once_code_has_parsed_it(monkeypatch):
    monkeypatch.setattr(secrets, "_in_use", {})
    monkeypatch.setenv("DB", "postgresql://me:first-password@host/db")
    content = pickling.dumps({"password": urlsplit(secrets.revealed("${secret:DB}")).password})
    assert b"first-password" not in content and not secrets.are_ambiguous()
    monkeypatch.setenv("DB", "postgresql://me:next@host/db")
    assert pickling.loads(content) == {"password": "next"} and secrets.are_ambiguous()


def test_slurms_script_takes_a_secret_from_the_shell(runner, workdir, monkeypatch):
    write(workdir / "bin/sbatch", '#!/bin/sh\ncp "$1" outputs/sent.sh; exit 1\n').chmod(0o755)
    write(workdir / "bin/srun", "").chmod(0o755)  # by which submitit knows a cluster
    monkeypatch.setenv("PATH", f"{workdir / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("MY_TOKEN", SECRET)
    setup = 'hydra.launcher.setup=["login ${oc.env:MY_TOKEN}"]'
    runner.sweep("hydra/launcher=submitit_slurm", setup, "hydra.job.env_copy=[MY_TOKEN]", expect=1)
    assert "login $MY_TOKEN" in Path("outputs/sent.sh").read_text()
    assert holders(SECRET) == []


def test_an_unset_variable_is_named_unless_it_has_a_default():
    assert "NO_SUCH_TOKEN" not in os.environ
    assert "env.kwargs.x: the environment variable NO_SUCH_TOKEN" in problem("env.kwargs.x=${oc.env:NO_SUCH_TOKEN}")
    assert job("env.kwargs.x='${oc.env:NO_SUCH_TOKEN,guest}'").env.kwargs == {"x": "guest"}
    assert job(r"env.kwargs.x='\${oc.env:HOME}'").env.kwargs == {"x": "${oc.env:HOME}"}


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("http://me:p@ss@host:5000", "http://me:***@host:5000"),
        ("postgresql://me:a/b#c?d@host/db", "postgresql://me:***@host/db"),
        ("https://me@work.org:12/3@host/x", "https://me@work.org:***@host/x"),
        ("postgresql://host/db?user=me&password=a@b/c&ssl=1", "postgresql://host/db?user=me&password=***&ssl=1"),
        ("https://dapi/12+3@host", "https://***@host"),
        ("https://host/?access_token=abc", "https://host/?access_token=***"),
        ("http://me:${oc.env:DB_PASSWORD}@host", None),
        ("https://${secret:MINE}@host", None),
        ("postgresql://me@host:5432/db", None),
        ("sqlite:////home/me@work/mlflow.db", None),
        ("http://host:5000/mlflow", None),
    ],
)
def test_credentials_in_a_uri_are_masked(uri, shown):
    assert without_password(f"tracking.uri={uri} failed") == f"tracking.uri={shown or uri} failed"
