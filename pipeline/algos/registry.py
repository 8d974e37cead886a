"""Checks an algorithm's traits against an env, and names the algorithms that would suit it."""

from collections.abc import Callable, Iterable

from gymnasium import spaces

from pipeline.envs.actions import MixedSpace
from pipeline.errors import InputError
from pipeline.spec import AlgoSpec
from pipeline.spec.traits import ALGORITHMS, Traits


def names_with(suits: Callable[[Traits], bool], separator: str = ", ") -> str:
    return separator.join(name for name, traits in ALGORITHMS.items() if suits(traits))


def check_action_space(algo: AlgoSpec, space: spaces.Space) -> None:
    if (kind := type(space).__name__) not in algo.traits.action_spaces:
        kinds = " or ".join(algo.traits.action_spaces).replace("Box", "continuous (Box)")
        own = "partly discrete and partly continuous" if isinstance(space, MixedSpace) else space
        fix = f"Use one of {names_with(lambda traits: kind in traits.action_spaces)}."
        raise InputError.of("algo", f"{algo.name} needs {kinds} actions, and the env's are {own}. {fix}")


def check_multi_agent(algo: AlgoSpec, action_spaces: Iterable[spaces.Space]) -> None:
    if any(isinstance(space, MixedSpace) for space in action_spaces):
        fix = "Make each agent's all discrete or all continuous, with a wrapper."
        raise InputError.of("env", f"with several agents, an action cannot mix discrete and continuous parts. {fix}")
    if not algo.traits.is_multi_agent:
        fix = f"Use one of {names_with(lambda traits: traits.is_multi_agent)}"
        fix += ", or a subclass that overrides neither learn nor collect_rollouts." if algo.is_plain_subclass else "."
        raise InputError.of("algo", f"{algo.name} trains one agent, and the env has several. {fix}")
