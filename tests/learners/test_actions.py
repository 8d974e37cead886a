"""Masks and mixed actions, from training to `act`, resume and ONNX."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from scipy import stats as scipy_stats

from pipeline.agent.agent import Agent
from pipeline.agent.mixed_actions import MixedDistribution
from pipeline.agent.pyfunc import Predictor
from pipeline.checks.model import check_config
from pipeline.envs.actions import action_parts
from pipeline.envs.mask_formats import checked, sample_legal
from pipeline.errors import AgentError, InputError
from pipeline.exchange.export.write import export
from pipeline.training.job import run_job
from tests.support.actions import ACTIONS, SPACES
from tests.support.jobs import finished_job, new_job, settled, tiny_spec
from tests.support.sweeps import only_task


def takes(kind):
    return {"id": f"{ACTIONS}:Takes", "kwargs": {"kind": kind}}


def dispatch(source="method", **more):
    return {"id": f"{ACTIONS}:Dispatch", "kwargs": {"source": source}, **more}


DOORS, MASKED = {"id": f"{ACTIONS}:Doors"}, {"use_masks": True}


def test_the_mixed_distribution_is_a_product_of_its_parts():
    distribution = MixedDistribution([3], 2)
    distribution.categorical.masks = torch.tensor([[True, False, True]]).expand(4000, 3)
    outputs = torch.tensor([[0.0, 9.0, np.log(3), 0.5, -1.0]], dtype=torch.float32).expand(4000, 5)
    distribution.proba_distribution(outputs, torch.log(torch.tensor([1.0, 2.0])))
    normal = scipy_stats.norm([0.5, -1.0], [1, 2])
    log_prob = distribution.log_prob(torch.tensor([[2.0, 0.1, 0.2]]).expand(4000, 3))[0]
    assert log_prob == pytest.approx(np.log(0.75) + normal.logpdf([0.1, 0.2]).sum(), abs=1e-5)
    assert distribution.entropy()[0] == pytest.approx(scipy_stats.entropy([1, 3]) + normal.entropy().sum(), abs=1e-5)
    assert distribution.mode()[0].tolist() == [2, 0.5, -1]
    torch.manual_seed(0)
    assert np.bincount(distribution.sample()[:, 0].long()) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.03)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("ppo", kind) for kind in SPACES),
        *((name, "nested") for name in ("a2c", "recurrent_ppo", "vpg")),
        *[("sac", "continuous parts"), ("sac", "many integers"), ("dqn", "one integer")],
    ],
)
def test_it_trains_and_acts_in_the_envs_own_space(tmp_path, name, kind):
    env = takes(kind) | {"max_episode_steps": None}
    agent = Agent.load(finished_job(tmp_path, tiny_spec(name, env=env)).checkpoints[-1])
    assert agent.action_space == SPACES[kind]()
    assert all(agent.act(np.float32([x, -x]), deterministic=x > 0) in agent.action_space for x in (-0.5, 0.5))


@pytest.mark.parametrize(
    "spec",
    [
        tiny_spec(env=dispatch("method", n_envs=2, normalize=True)),
        tiny_spec("a2c", env=dispatch("info")),
        tiny_spec("recurrent_ppo", env=dispatch("observation")),
        tiny_spec("recurrent_ppo", algo=MASKED, env=DOORS | {"frame_stack": 2}),
        tiny_spec(algo=MASKED, env={"wrappers": f"{ACTIONS}:NeverLeft"}),
        tiny_spec("maskable_ppo", env={"wrappers": f"{ACTIONS}:NeverLeft"}),
    ],
    ids=["method", "info", "observation", "memory", "wrapper", "maskable_ppo"],
)
def test_no_forbidden_action_is_played_and_a_paused_job_ends_the_same(tmp_path, spec):
    spec = spec.replace(eval=spec.eval.replace(deterministic=False))
    whole, paused = finished_job(tmp_path / "whole", spec), new_job(tmp_path / "paused", spec)
    paused.pause_at(32)
    run_job(paused)
    paused.pause_at(None)
    run_job(paused)
    assert paused.result.exact and paused.result.weights_sha256 == whole.result.weights_sha256


def test_act_needs_the_masks_unless_the_observation_has_them(tmp_path):
    agent = Agent.load(finished_job(tmp_path, tiny_spec(env=dispatch("observation"))).checkpoints[-1])
    observation = agent.observation_space.sample()
    for truck, mask in enumerate(np.eye(3, dtype=np.int8)):
        assert agent.act(observation | {"action_mask": mask})["truck"] == truck
        assert agent.act(observation, action_masks={"truck": mask})["truck"] == truck
    rows = {key: [value] * 3 for key, value in observation.items()} | {"action_mask": np.eye(3, dtype=np.int8)}
    answer = Predictor(agent).predict(rows)
    assert answer["truck"].tolist() == [0, 1, 2] and answer["load"].shape == (3, 1)
    with pytest.raises(AgentError, match="trained with action masks"):
        agent.act({key: value for key, value in observation.items() if key != "action_mask"})
    with pytest.raises(InputError, match="Use --format onnx"):
        export(agent, "sb3", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec", [tiny_spec(env=takes("nested")), tiny_spec("recurrent_ppo", env=dispatch())], ids=["nested", "masked"]
)
def test_onnx_gives_each_part_as_act_does(tmp_path, spec):
    agent = Agent.load(finished_job(tmp_path, spec).checkpoints[-1])
    export(agent, "onnx", tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    agent.observation_space.seed(0)
    for mask in np.eye(3, dtype=bool):
        seen = agent.observation_space.sample()
        given = {f"observation/{k}": v for k, v in seen.items()} if isinstance(seen, dict) else {"observation": seen}
        given |= {"action_masks": mask}
        inputs = {x.name: given.get(x.name, np.zeros(x.shape[1:], np.float32))[None] for x in session.get_inputs()}
        outputs = dict(zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True))
        agent.reset()
        action = agent.act(seen, action_masks=mask if agent.policy.is_masked else None)
        for part in action_parts(agent.action_space):
            value = action
            for step in part.path:
                value = value[step]
            np.testing.assert_allclose(outputs["/".join(["action", *map(str, part.path)])][0], value, atol=1e-4)


@pytest.mark.parametrize(
    "masks",
    [
        [1, 1, 1, 0, 0, 1, 1, 1, 0],
        (None, {"switches": [[1, 1], [1, 0]], "dials": [0, 1, 1, 1, 0]}, None, None),
        [1, 1, 1, 0, 0, 1, 1, 1, 0, *[1] * 10],
    ],
    ids=["the discrete parts", "by part", "integers too"],
)
def test_masks_may_be_flat_or_by_part(masks):
    space = spaces.Tuple(
        [
            spaces.Box(-1, 1, ()),
            spaces.Dict([("switches", spaces.MultiBinary(2)), ("dials", spaces.MultiDiscrete([2, 3]))]),
            *SPACES["nested"]()[2:],
        ],
        seed=0,
    )
    flags = checked(masks, space, ValueError)
    assert flags.tolist() == [1, 1, 1, 0, 0, 1, 1, 1, 0, *[1] * 10]
    actions = [sample_legal(space, flags) for _ in range(40)]
    assert all(action in space for action in actions)
    assert {(a[1]["switches"][1], *a[1]["dials"]) for a in actions} == {(0, 1, 0), (0, 1, 1)}


def test_a_mask_for_an_unknown_part_is_refused():
    with pytest.raises(ValueError, match="has the part 'lanes'"):
        checked({"lanes": [1, 1, 1]}, SPACES["mixed"](), ValueError)


def test_masks_are_off_for_a_released_config_and_the_check_says_so():
    found, silenced = (check_config(tiny_spec(algo=algo, env=DOORS)) for algo in ({}, {"use_masks": False}))
    assert "Add algo.use_masks=true" in found.warnings[0] and not silenced.warnings
    assert found.spec.train.engine == "fused" and "use_masks" not in found.spec.config()["algo"]
    assert found.spec.name == silenced.spec.name != settled(tiny_spec(algo=MASKED, env=DOORS)).name


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tiny_spec(algo=MASKED), "does not say which actions are legal"),
        (tiny_spec("trpo", algo=MASKED, env=DOORS), "trpo cannot use masks"),
        (tiny_spec("maskable_ppo", algo={"use_masks": False}, env=DOORS), "always uses them"),
        (tiny_spec(algo=MASKED, env={"id": "Pendulum-v1"}), "masks need discrete actions"),
        (tiny_spec("sac", env=takes("mixed")), "partly discrete and partly continuous. Use one of a2c, ppo"),
        (tiny_spec(algo={"use_sde": True}, env=takes("mixed")), "all continuous"),
    ],
)
def test_what_cannot_work_is_refused(spec, message):
    (problem,) = check_config(spec).problems
    assert message in problem


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "optimum"),
    [
        ((f"env.id={ACTIONS}:Dispatch", "algo=ppo", "algo.gamma=0", "train.total_timesteps=6e4"), 8),
        (
            (
                f"env.id={ACTIONS}:Doors",
                "algo=recurrent_ppo",
                "algo.use_masks=true",
                "train.total_timesteps=1e4",
            ),
            1,
        ),
    ],
    ids=["mixed", "memory"],
)
def test_it_learns_nine_tenths_of_the_optimum(runner, words, optimum):
    runner(*words, "env.n_envs=4", "algo.n_steps=128", "name=learns")
    score = only_task(runner.folder("learns")).best.test_mean
    print(f"{score:.3g} of {optimum}")
    assert score > 0.9 * optimum
