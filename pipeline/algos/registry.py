"""One entry for each algorithm. Its arguments and their defaults are in `conf/algo/<name>.yaml`."""

from collections.abc import Iterable
from typing import NamedTuple

from gymnasium import spaces

from pipeline.envs.actions import MixedSpace
from pipeline.errors import InputError, suggest

_ANY = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
_MIXED = (*_ANY, MixedSpace)  # these also take `algo.use_masks`


class Algorithm(NamedTuple):
    reference: str
    action_spaces: tuple[type[spaces.Space], ...]
    is_multi_agent: bool = False
    exported_as: str | None = None  # for one of ours: SB3's algorithm with the same actor


ALGORITHMS = {
    "a2c": Algorithm("stable_baselines3:A2C", _MIXED, is_multi_agent=True),
    "ppo": Algorithm("stable_baselines3:PPO", _MIXED, is_multi_agent=True),
    "dqn": Algorithm("stable_baselines3:DQN", (spaces.Discrete,)),
    "sac": Algorithm("stable_baselines3:SAC", (spaces.Box,)),
    "td3": Algorithm("stable_baselines3:TD3", (spaces.Box,)),
    "ddpg": Algorithm("stable_baselines3:DDPG", (spaces.Box,)),
    "trpo": Algorithm("sb3_contrib:TRPO", _ANY),
    "tqc": Algorithm("sb3_contrib:TQC", (spaces.Box,)),
    "crossq": Algorithm("sb3_contrib:CrossQ", (spaces.Box,)),
    "qrdqn": Algorithm("sb3_contrib:QRDQN", (spaces.Discrete,)),
    "recurrent_ppo": Algorithm("sb3_contrib:RecurrentPPO", _MIXED, is_multi_agent=True),
    "maskable_ppo": Algorithm("sb3_contrib:MaskablePPO", _ANY[:3]),
    "vpg": Algorithm("pipeline.algos.vpg:VPG", _MIXED, is_multi_agent=True, exported_as="a2c"),
    "droq": Algorithm("pipeline.algos.droq:DroQ", (spaces.Box,), exported_as="sac"),
    "a3c": Algorithm("pipeline.algos.a3c.model:A3C", _MIXED, is_multi_agent=True, exported_as="a2c"),
    "acktr": Algorithm("pipeline.algos.acktr:ACKTR", _ANY, is_multi_agent=True, exported_as="a2c"),
}
WITH_MASKS = [name for name, entry in ALGORITHMS.items() if entry.action_spaces is _MIXED]


def find_algorithm(name: str) -> Algorithm:
    if ":" in name:  # a class of the user's own, which checks the spaces itself
        return Algorithm(name, _ANY)
    if name not in ALGORITHMS:
        raise InputError.of("algo.name", f"there is no algorithm {name}. {suggest(name, ALGORITHMS)}")
    return ALGORITHMS[name]


def check_action_space(name: str, space: spaces.Space) -> None:
    supported = find_algorithm(name).action_spaces
    if type(space) not in supported:
        kinds = " or ".join("continuous (Box)" if kind is spaces.Box else kind.__name__ for kind in supported)
        others = [other for other, entry in ALGORITHMS.items() if type(space) in entry.action_spaces]
        own = "partly discrete and partly continuous" if isinstance(space, MixedSpace) else space
        raise InputError.of(
            "algo", f"{name} needs {kinds} actions, and the env's are {own}. Use one of {', '.join(others)}."
        )


def check_multi_agent(name: str, action_spaces: Iterable[spaces.Space]) -> None:
    if any(isinstance(space, MixedSpace) for space in action_spaces):
        fix = "Make each agent's all discrete or all continuous, with a wrapper."
        raise InputError.of("env", f"with several agents, an action cannot mix discrete and continuous parts. {fix}")
    if not find_algorithm(name).is_multi_agent:
        able = [other for other, entry in ALGORITHMS.items() if entry.is_multi_agent]
        raise InputError.of("algo", f"{name} trains one agent, and the env has several. Use one of {', '.join(able)}.")
