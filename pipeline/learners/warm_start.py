"""Starts a learner from a stored agent's weights and observation statistics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Normalize, PolicyManifest, Stack
from pipeline.agent.policy import Policy, load_tensors, network_tensors
from pipeline.agent.preprocessing import load_statistics, moments_of
from pipeline.agent.space_codec import decode_space
from pipeline.envs.wrappers.wrapper_state import State
from pipeline.errors import AgentError
from pipeline.learners.build import Learner
from pipeline.learners.policy_learner import PolicyLearner
from pipeline.spec import AlgoSpec, JobSpec, wrappers_key

# These policy kwargs leave a network's outputs as they are, or else show in the shapes of its weights.
_HARMLESS_KWARGS = ("optimizer_class", "optimizer_kwargs", "ortho_init", "log_std_init", "net_arch")


def warm_start(learner: Learner, folder: Path) -> list[str]:
    """Loads the agent into the learner. Returns a warning for each difference that may change how the weights act."""
    stored, learners = Agent.load(folder), learner.learners
    differences = list(_other_wrappers(stored, learner.spec))
    for name, policy_learner in learners.items():
        # By agent, so that separate policies can all start from a shared one.
        if len(origins := {stored.mapping.get(agent) for agent in policy_learner.agents}) > 1 or None in origins:
            whose = (
                "an env with one agent" if policy_learner.agents == [None] else f"the agents {policy_learner.agents}"
            )
            raise AgentError(f"no one policy of the stored agent plays {whose}. Set policies and env as it had them.")
        try:
            differences += _load(policy_learner, stored.policy_of(policy_learner.agents[0]), learner.spec.algo)
        except AgentError as error:
            raise AgentError(f"policy {name}: {error}" if len(learners) > 1 else str(error)) from None
    learner.envs.restore_wrappers(stored.wrapper_state | _taken_over(stored))
    advice = "Its weights may act worse here than they did. Unless you mean to change that, restore it."
    return [f"train.init_from: {each}. {advice}" for each in dict.fromkeys(differences)]


def _other_wrappers(stored: Agent, spec: JobSpec) -> Iterator[str]:
    trained = stored.manifest.job or stored.manifest  # the manifest's own env lacks a wrapper that a policy took over
    if wrappers_key(trained.env, trained.sources) != wrappers_key(spec.env, spec.sources):
        theirs, ours = trained.env.plain()["wrappers"], spec.env.plain()["wrappers"]
        edited = "the code of env.wrappers has changed since the stored agent was trained"
        yield edited if theirs == ours else _difference("env.wrappers", theirs, ours)


def _difference(what: str, theirs: Any, ours: Any) -> str:
    return f"{what} is {theirs} in the stored agent, but {ours} here"


def _settings(policy: PolicyManifest) -> dict[str, Any]:
    """Returns the settings, besides the weights, that decide a policy's actions, by the names that a user knows."""
    kwargs = policy.policy_kwargs
    settings = {f"algo.policy_kwargs.{key}": kwargs[key] for key in kwargs if key not in _HARMLESS_KWARGS}
    for step in policy.preprocessing:
        if isinstance(step, Stack):
            settings |= {"env.frame_stack": step.frames, "env.frame_stack_padding": step.padding}
        elif not step.prefix:
            settings |= {"env.normalize.clip_obs": step.clip, "env.normalize.norm_obs_keys": sorted(step.keys)}
            settings["env.normalize.unit_free"] = not step.epsilon
    return settings | {"the action space": decode_space(policy.action_space)}


def _taken_over(agent: Agent) -> State:
    """Returns the statistics of the wrappers whose work the agent's policies have taken over."""
    return {
        name.rstrip("/"): values
        for policy in agent.policies.values()
        for prefix in filter(None, map(_wrapper_prefix, policy.manifest.preprocessing))
        for name, values in policy.statistics.items()
        if name.startswith(prefix)
    }


def _wrapper_prefix(step: Stack | Normalize) -> str:
    return step.prefix if isinstance(step, Normalize) else ""


def _load(policy_learner: PolicyLearner, stored: Policy, algo: AlgoSpec) -> list[str]:
    """Loads a stored policy's weights and statistics, and returns the differences in settings that are tolerated."""
    load_tensors(policy_learner.model.policy, network_tensors(stored.network))
    ours = policy_learner.snapshot(algo).manifest
    # The same weights would fit all of these, and compute something else.
    activations: list[Any] = [each.policy_kwargs.get("activation_fn") for each in (stored.manifest, ours)]
    steps = [[s.kind for s in each.preprocessing if not _wrapper_prefix(s)] for each in (stored.manifest, ours)]
    for what, (theirs, own) in {"algo.policy_kwargs.activation_fn": activations, "preprocessing": steps}.items():
        if theirs != own:
            fix = " Set env.normalize and env.frame_stack as it had them." if what == "preprocessing" else ""
            raise AgentError(f"{_difference(what, theirs, own)}.{fix}")
    # A network that squashes its output acts from -1 to 1 either way.
    rescaled = stored.manifest.rescales_actions, ours.rescales_actions
    is_alike = stored.network.squash_output or stored.actions.space == policy_learner.model.action_space
    if rescaled[0] != rescaled[1] and not is_alike:
        fault = _difference("env.rescale_actions", *(str(each).lower() for each in rescaled))
        raise AgentError(f"{fault}, so its actions would be in other units. Set it as the stored agent had it.")
    if (normalizer := policy_learner.normalizer) and normalizer.norm_obs:
        for key in moments_of(normalizer):
            if f"mean/{key}" not in stored.statistics:
                raise AgentError(f"the stored agent did not normalise {key}. Set env.normalize.norm_obs_keys.")
        load_statistics(normalizer, stored.statistics)
    before, now = _settings(stored.manifest), _settings(ours)
    return [_difference(key, before[key], now[key]) for key in now if key in before and before[key] != now[key]]
