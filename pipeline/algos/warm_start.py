"""Starts a learner from a stored agent's weights and observation statistics."""

from pathlib import Path

from stable_baselines3.common.vec_env import VecNormalize

from pipeline.agent.agent import Agent
from pipeline.agent.policy import load_tensors, network_tensors
from pipeline.agent.preprocessing import load_statistics, moments_of
from pipeline.algos.build import Learner
from pipeline.errors import AgentError


def warm_start(learner: Learner, folder: Path) -> None:
    stored = Agent.load(folder).policy
    load_tensors(learner.model.policy, network_tensors(stored.network))
    ours = learner.snapshot().manifest
    # The same weights would fit all of these, and compute something else.
    for what, theirs, own in (
        ("algo.policy_kwargs.activation_fn", *(m.policy_kwargs.get("activation_fn") for m in (stored.manifest, ours))),
        ("preprocessing", *([step.kind for step in m.preprocessing] for m in (stored.manifest, ours))),
    ):
        if theirs != own:
            fix = " Set env.normalize and env.frame_stack as it had them." if what == "preprocessing" else ""
            raise AgentError(f"{what} is {theirs} in the stored agent, but {own} here.{fix}")
    for step in learner.preprocessing:
        if isinstance(step, VecNormalize) and step.norm_obs:
            for key in moments_of(step):
                if f"mean/{key}" not in stored.statistics:
                    raise AgentError(f"the stored agent did not normalise {key}. Set env.normalize.norm_obs_keys.")
            load_statistics(step, stored.statistics)
