import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback

from tests.support.jobs import finished_job, tiny_spec

MARKET = "tests.support.own_envs:Market"


class Sabotage(BaseCallback):
    """Leaves the policy as a too-large update would."""

    def __init__(self, kill):
        super().__init__()
        self.kill = kill

    @torch.no_grad()
    def _on_step(self):
        self.model.policy.action_net.bias[0] = 50
        if self.kill:
            self.model.policy.mlp_extractor.policy_net[0].bias[:] = -100
        return True


def warnings(folder, env, kill=None):
    callbacks = [] if kill is None else [{f"{__name__}:Sabotage": {"kill": kill}}]
    algo = {"policy_kwargs": {"net_arch": [8], "activation_fn": "relu"}}
    spec = tiny_spec("a2c", algo=algo, env=env | {"n_envs": 4}, train={"total_timesteps": 400, "callbacks": callbacks})
    return finished_job(folder, spec).result.warnings


@pytest.mark.parametrize(
    ("shared", "kill", "cause"),
    [(False, True, "dead units"), (False, False, "a saturated policy"), (True, None, "the env")],
)
def test_identical_envs_are_traced_to_their_cause(workdir, shared, kill, cause):
    (warning,) = warnings(workdir, {"id": MARKET, "kwargs": {"shared": shared}}, kill)
    assert "all 4 parallel envs" in warning and f"The cause is {cause}" in warning


@pytest.mark.parametrize("env", [{"id": MARKET}, {"id": "MountainCar-v0", "max_episode_steps": 5}])
def test_a_healthy_run_is_left_in_peace_even_when_its_scores_are_all_equal(workdir, env):
    assert warnings(workdir, env) == ()
