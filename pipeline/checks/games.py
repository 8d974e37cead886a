"""What self-play, opponents and a central critic need of a config."""

from collections.abc import Iterator
from typing import Any

from pipeline.agent.preprocessing import parts_of
from pipeline.algos.registry import names_with
from pipeline.envs.spaces import JointSpace, is_image
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import Problem
from pipeline.evaluation.baseline import is_rule
from pipeline.spec import TEAM, EnvSpec, EvalSpec, JobSpec, SelfPlaySpec

_ONE_AGENT = "it needs an env with several agents, and this one has one. Remove it."


def _has_several(actions: Any) -> bool:
    return isinstance(actions, JointSpace) and len(actions) > 1


def selfplay_problems(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    if spec.selfplay.enabled is False and spec.selfplay != SelfPlaySpec(enabled=False):
        yield Problem("selfplay.enabled", "it is false, so the other selfplay.* keys would do nothing. Remove them.")
    if not spec.selfplay.is_on:
        return
    if not _has_several(envs.action_space):
        yield Problem("selfplay", _ONE_AGENT)
    if spec.workers > 1:
        yield Problem("selfplay", "asynchronous workers share no pool. Set algo.workers=1, or selfplay.enabled=false.")
    if not spec.eval.opponents:
        yield Problem("eval.opponents", "a game is scored against one or more. Add eval.opponents.random=random.")


def critic_problems(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    algo, key = spec.algo, "algo.critic"
    if algo.critic == "own" or algo.is_plain_subclass:
        return
    if algo.critic != "central":
        yield Problem(key, f"must be own or central, not {algo.critic!r:.80}.")
    elif not _has_several(envs.action_space):
        yield Problem(key, _ONE_AGENT)
    elif not algo.traits.takes_central_critic:
        able = names_with(lambda traits: traits.takes_central_critic, " or ")
        yield Problem(key, f"{algo.name} has no central critic. Use {able}.")
    elif any(map(is_image, parts_of(envs.observation_space).values())):
        yield Problem(key, "a central critic is an MLP, and the agents see images. Remove it.")


def opponent_problems(settings: EvalSpec, env: EnvSpec, actions: Any) -> Iterator[Problem]:
    if not _has_several(actions):
        yield Problem("eval.opponents", f"{env.id} has one agent, so nobody plays against it. See eval.baselines.")
    plain = {"score": TEAM, "metric": "return", "direction": "max"}
    for key in (key for key, value in plain.items() if getattr(settings, key) != value):
        yield Problem(f"eval.{key}", "against eval.opponents, a candidate plays every side for its return. Remove it.")
    if settings.is_sequential:
        fix = "Clear all of a game's state in reset()."
        yield Problem("eval.order", f"it is {settings.order}, but each seed must be played on every side. {fix}")
    if env.wrappers and any(map(is_rule, [*settings.opponents.values(), *settings.baselines.values()])):
        yield Problem(
            "env.wrappers", "a rule takes the env's own observations, so it cannot play a game that has them."
        )
