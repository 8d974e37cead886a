"""Starts a learner from a stored agent's weights and observation statistics."""

from pathlib import Path
from typing import Any

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Normalize, Stack
from pipeline.agent.policy import Policy, load_tensors, network_tensors
from pipeline.agent.preprocessing import load_statistics, moments_of
from pipeline.algos.build import Learner
from pipeline.algos.policy_learner import PolicyLearner
from pipeline.envs.wrapper_state import State
from pipeline.errors import AgentError
from pipeline.spec import AlgoSpec


def warm_start(learner: Learner, folder: Path) -> None:
    stored, learners = Agent.load(folder), learner.learners
    for name, policy_learner in learners.items():
        # By agent, so that separate policies can all start from a shared one.
        if len(origins := {stored.mapping.get(agent) for agent in policy_learner.agents}) > 1 or None in origins:
            whose = (
                "an env with one agent" if policy_learner.agents == [None] else f"the agents {policy_learner.agents}"
            )
            raise AgentError(f"no one policy of the stored agent plays {whose}. Set policies and env as it had them.")
        try:
            _load(policy_learner, stored.policy_of(policy_learner.agents[0]), learner.spec.algo)
        except AgentError as error:
            raise AgentError(f"policy {name}: {error}" if len(learners) > 1 else str(error)) from None
    learner.envs.restore_wrappers(stored.wrapper_state | _taken_over(stored))


def _taken_over(agent: Agent) -> State:
    """The statistics of the wrappers that its policies stand in for."""
    return {
        name.rstrip("/"): values
        for policy in agent.policies.values()
        for prefix in filter(None, map(_wrapper_prefix, policy.manifest.preprocessing))
        for name, values in policy.statistics.items()
        if name.startswith(prefix)
    }


def _wrapper_prefix(step: Stack | Normalize) -> str:
    return step.prefix if isinstance(step, Normalize) else ""


def _load(policy_learner: PolicyLearner, stored: Policy, algo: AlgoSpec) -> None:
    load_tensors(policy_learner.model.policy, network_tensors(stored.network))
    ours = policy_learner.snapshot(algo).manifest
    # The same weights would fit all of these, and compute something else.
    activations: list[Any] = [each.policy_kwargs.get("activation_fn") for each in (stored.manifest, ours)]
    steps = [[s.kind for s in each.preprocessing if not _wrapper_prefix(s)] for each in (stored.manifest, ours)]
    for what, (theirs, own) in {"algo.policy_kwargs.activation_fn": activations, "preprocessing": steps}.items():
        if theirs != own:
            fix = " Set env.normalize and env.frame_stack as it had them." if what == "preprocessing" else ""
            raise AgentError(f"{what} is {theirs} in the stored agent, but {own} here.{fix}")
    if (normalizer := policy_learner.normalizer) and normalizer.norm_obs:
        for key in moments_of(normalizer):
            if f"mean/{key}" not in stored.statistics:
                raise AgentError(f"the stored agent did not normalise {key}. Set env.normalize.norm_obs_keys.")
        load_statistics(normalizer, stored.statistics)
