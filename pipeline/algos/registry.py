"""One entry for each algorithm. Its arguments and their defaults are in `conf/algo/<name>.yaml`."""

from typing import NamedTuple

from gymnasium import spaces

from pipeline.errors import InputError, suggest

_ANY = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


class Algorithm(NamedTuple):
    reference: str
    action_spaces: tuple[type[spaces.Space], ...]
    is_multi_agent: bool = False
    exported_as: str | None = None  # for one of ours: SB3's algorithm with the same networks


ALGORITHMS = {
    "a2c": Algorithm("stable_baselines3:A2C", _ANY, is_multi_agent=True),
    "ppo": Algorithm("stable_baselines3:PPO", _ANY, is_multi_agent=True),
    "dqn": Algorithm("stable_baselines3:DQN", (spaces.Discrete,)),
    "sac": Algorithm("stable_baselines3:SAC", (spaces.Box,)),
    "td3": Algorithm("stable_baselines3:TD3", (spaces.Box,)),
    "ddpg": Algorithm("stable_baselines3:DDPG", (spaces.Box,)),
    "trpo": Algorithm("sb3_contrib:TRPO", _ANY),
    "tqc": Algorithm("sb3_contrib:TQC", (spaces.Box,)),
    "qrdqn": Algorithm("sb3_contrib:QRDQN", (spaces.Discrete,)),
    "recurrent_ppo": Algorithm("sb3_contrib:RecurrentPPO", _ANY),
    "maskable_ppo": Algorithm("sb3_contrib:MaskablePPO", _ANY[:3]),
    "vpg": Algorithm("pipeline.algos.vpg:VPG", _ANY, is_multi_agent=True, exported_as="a2c"),
    "a3c": Algorithm("pipeline.algos.a3c.model:A3C", _ANY, is_multi_agent=True, exported_as="a2c"),
    "acktr": Algorithm("pipeline.algos.acktr:ACKTR", _ANY, is_multi_agent=True, exported_as="a2c"),
}


def find_algorithm(name: str) -> Algorithm:
    if ":" in name:  # a class of the user's own, which checks the spaces itself
        return Algorithm(name, _ANY)
    if name not in ALGORITHMS:
        raise InputError.of("algo.name", f"there is no algorithm {name}. {suggest(name, ALGORITHMS)}")
    return ALGORITHMS[name]


def check_action_space(name: str, space: spaces.Space) -> None:
    supported = find_algorithm(name).action_spaces
    if not isinstance(space, supported):
        kinds = " or ".join("continuous (Box)" if kind is spaces.Box else kind.__name__ for kind in supported)
        others = [other for other, entry in ALGORITHMS.items() if isinstance(space, entry.action_spaces)]
        fix = f"Use one of {', '.join(others)}."
        raise InputError.of("algo", f"{name} needs {kinds} actions, and the env's are {space}. {fix}")


def check_multi_agent(name: str) -> None:
    if not find_algorithm(name).is_multi_agent:
        able = [other for other, entry in ALGORITHMS.items() if entry.is_multi_agent]
        raise InputError.of("algo", f"{name} trains one agent, and the env has several. Use one of {', '.join(able)}.")
