import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import read_manifest, write_manifest
from pipeline.agent.space_codec import decode_space, encode_space
from pipeline.errors import AgentError
from pipeline.storage import store
from tests.support.envs import Shaped
from tests.support.jobs import stored_agent, tiny_spec


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "agent"
    stored_agent(folder, tiny_spec())
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "agent")


def reseal(folder, **policy_changes):
    """Writes the manifest anew, so that the checksums agree with whatever was changed."""
    manifest, _ = read_manifest(folder)
    policies = {name: policy.model_copy(update=policy_changes) for name, policy in manifest.policies.items()}
    (folder / "manifest.json").unlink()
    write_manifest(folder, manifest.model_copy(update={"policies": policies}))


def test_the_manifest_writes_out_sb3s_defaults(folder):
    kwargs = json.loads((folder / "manifest.json").read_text())["policies"]["policy"]["policy_kwargs"]
    assert kwargs["activation_fn"] == "torch.nn.Tanh"
    assert kwargs["share_features_extractor"] is True


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("policy.safetensors", None, "is missing"),
        ("policy.safetensors", lambda data: data[:-9], "does not match its checksum"),
        ("policy.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "does not match its checksum"),
        ("manifest.json", None, "cannot be read"),
        ("manifest.json", lambda data: data[:99], "is damaged"),
        ("manifest.json", lambda data: data.replace(b"Tanh", b"ReLU"), "does not match its checksum"),
        (
            "manifest.json",
            lambda data: data.replace(b'"version": 3', b'"version": 4'),
            "is in agent format version 4, and this release reads up to version 3",
        ),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(folder, name, damage, message):
    path = folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(AgentError, match=f"{name} {message}"):
        Agent.load(folder)


@pytest.mark.parametrize(
    ("replacement", "found"),
    [(None, "missing"), (np.zeros(3, np.float32), r"float32 \(3,\)"), (np.zeros(2), r"float64 \(2,\)")],
)
def test_tensors_are_matched_by_name_shape_and_dtype(folder, replacement, found):
    tensors = safetensors.numpy.load_file(folder / "policy.safetensors")
    del tensors["network/action_net.bias"]
    tensors |= {} if replacement is None else {"network/action_net.bias": replacement}
    (folder / "policy.safetensors").write_bytes(safetensors.numpy.save(tensors))
    reseal(folder)
    with pytest.raises(AgentError, match=f"tensor action_net.bias is {found} in the stored agent"):
        Agent.load(folder)


def test_tensors_that_were_damaged_before_they_were_checksummed_are_refused(folder):
    (folder / "policy.safetensors").write_bytes(b"not tensors")
    reseal(folder)
    with pytest.raises(AgentError, match="its network cannot be rebuilt"):
        Agent.load(folder)


@pytest.mark.parametrize(
    "change", [{"policy_class": "builtins.dict"}, {"policy_kwargs": {"activation_fn": "builtins.dict"}}]
)
def test_a_named_class_must_have_the_expected_base(folder, change):
    reseal(folder, **change)
    with pytest.raises(AgentError, match="builtins.dict is not a subclass of"):
        Agent.load(folder)


def test_an_agent_carries_the_users_env_file_and_runs_it_only_for_make_env(workdir):
    source = "from pathlib import Path\nfrom tests.support.envs import Steady\nPath('imported').touch()\n"
    (workdir / "carried.py").write_text(source)
    stored_agent(workdir / "agent", tiny_spec(env={"id": "carried.py:Steady", "kwargs": {"length": 7}}))
    for name in ("carried.py", "imported"):
        (workdir / name).unlink()
    del sys.modules[next(name for name in sys.modules if name.startswith("carried_"))]
    agent = Agent.load((workdir / "agent").rename(workdir / "moved"))
    assert agent.act([0.0, 0.0]) in (0, 1)
    assert not (workdir / "imported").exists()
    assert agent.make_env().unwrapped.length == 7
    assert (workdir / "imported").exists()


@pytest.mark.parametrize(
    "space",
    [
        *(make() for kind, make in Shaped.OBSERVATIONS.items() if kind != "text"),
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([np.inf, 0.3])),
        spaces.Box(0, 1, (2,), bool),
        spaces.MultiBinary(3),
        spaces.Discrete(3, dtype=np.int32),
    ],
    ids=str,
)
def test_a_space_survives_strict_json(space):
    text = json.dumps(store.to_strict_json(encode_space(space)), allow_nan=False)
    assert decode_space(store.from_strict_json(json.loads(text))) == space
