"""What the pipeline knows about each algorithm. Its arguments and their defaults are in `conf/algo/<name>.yaml`."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from pipeline.errors import InputError, suggest
from pipeline.fields import Spec

Family = Literal["on_policy", "off_policy"]
_DISCRETE = ("Discrete", "MultiDiscrete", "MultiBinary")
_ANY = (*_DISCRETE, "Box")
# The arguments that the pipeline adds to SB3's DQN and QR-DQN. At these defaults, they are no part of an identity.
DQN_EXTENSIONS: dict[str, Any] = {
    **dict.fromkeys(["double_q", "dueling", "prioritized_replay", "ez_greedy"], False),
    "prioritized_replay_alpha": 0.6,
    "prioritized_replay_beta": 0.4,
}


@dataclass(frozen=True)
class Traits:
    """The traits of one algorithm. They are plain data, so that the driver reads them without importing torch."""

    reference: str  # the import path of its class
    family: Family | None  # None for one that belongs to neither
    action_spaces: tuple[str, ...]  # the names of their classes
    # `optional` masks follow `algo.use_masks`. `own` means that a user's class sees to masks itself, if at all.
    masks: Literal["never", "optional", "always", "own"] = "never"
    is_multi_agent: bool = False
    takes_dqn_extensions: bool = False
    takes_central_critic: bool = False
    exported_as: str | None = None  # for one of ours, SB3's algorithm with the same actor
    updates_per_step: int | None = None  # the gradient steps for each env step, if its paper depends on that ratio
    is_offline: bool = False  # whether it learns from demonstrations alone
    runs_as: str | None = None  # for a class that derives from `pipeline.methods`, its parent
    base: str | None = None  # its own name or, for a user's class, that of its parent
    is_plain_subclass: bool = False  # a user's class that does not derive from `pipeline.methods`

    @property
    def has_replay_buffer(self) -> bool:
        return self.family == "off_policy"


def _actor_critic(reference: str, **more: Any) -> Traits:
    return Traits(reference, "on_policy", (*_ANY, "MixedSpace"), "optional", is_multi_agent=True, **more)


_ROWS = {
    "a2c": _actor_critic("stable_baselines3:A2C", takes_central_critic=True),
    "ppo": _actor_critic("stable_baselines3:PPO", takes_central_critic=True),
    "dqn": Traits("stable_baselines3:DQN", "off_policy", ("Discrete",), "optional", takes_dqn_extensions=True),
    "sac": Traits("stable_baselines3:SAC", "off_policy", ("Box",)),
    "td3": Traits("stable_baselines3:TD3", "off_policy", ("Box",)),
    "ddpg": Traits("stable_baselines3:DDPG", "off_policy", ("Box",)),
    "trpo": Traits("sb3_contrib:TRPO", "on_policy", _ANY),
    "tqc": Traits("sb3_contrib:TQC", "off_policy", ("Box",)),
    "crossq": Traits("sb3_contrib:CrossQ", "off_policy", ("Box",), updates_per_step=1),
    "qrdqn": Traits("sb3_contrib:QRDQN", "off_policy", ("Discrete",), "optional", takes_dqn_extensions=True),
    "recurrent_ppo": _actor_critic("sb3_contrib:RecurrentPPO"),
    "maskable_ppo": Traits("sb3_contrib:MaskablePPO", "on_policy", _DISCRETE, "always"),
    "vpg": _actor_critic("pipeline.algos.vpg:VPG", exported_as="a2c"),
    "droq": Traits("pipeline.algos.droq:DroQ", "off_policy", ("Box",), exported_as="sac", updates_per_step=20),
    "a3c": _actor_critic("pipeline.algos.a3c.model:A3C", exported_as="a2c"),
    "acktr": Traits("pipeline.algos.acktr:ACKTR", "on_policy", _ANY, is_multi_agent=True, exported_as="a2c"),
    "bc": Traits(
        "pipeline.algos.offline:BC", None, (*_ANY, "MixedSpace"), "optional", exported_as="a2c", is_offline=True
    ),
    "td3_bc": Traits(
        "pipeline.algos.offline:TD3BC", "off_policy", ("Box",), exported_as="td3", is_offline=True, runs_as="td3"
    ),
}
ALGORITHMS = {name: replace(traits, base=name) for name, traits in _ROWS.items()}


class Subclass(Spec):
    """What the check found out about a user's algorithm class. It is no part of a job's identity."""

    parent: str | None = None  # the nearest of `ALGORITHMS` that it derives from
    family: Family | None = None
    takes_use_masks: bool = False  # whether its constructor has an argument of that name
    has_own_rollouts: bool = False  # with several agents the pipeline collects rollouts, and would bypass its own
    defaults: dict[str, Any] = {}  # of the arguments that the config does not set; they are listed, and never passed
    is_method: bool = False  # whether it derives from `pipeline.methods`. Its config then sets every argument.
    fields: dict[str, Any] = {}  # the defaults of the arguments that such a class declares
    overrides: dict[str, Any] = {}  # the values that such a class gives to its parent's arguments


def is_users_class(name: Any) -> bool:
    """Tells whether a value of `algo.name` is a reference such as `my.py:MyPPO`."""
    return isinstance(name, str) and ":" in name


def traits_of(name: str, found: Subclass | None = None) -> Traits:
    """Returns an algorithm's traits. A user's class has its parent's, once the check has `found` that."""
    if not is_users_class(name):
        if name not in ALGORITHMS:
            raise InputError.of("algo.name", f"there is no algorithm {name}. {suggest(name, ALGORITHMS)}")
        return ALGORITHMS[name]
    if not (found and found.parent):
        return Traits(name, found.family if found else None, _ANY, "own", is_plain_subclass=True)
    parent = ALGORITHMS[found.parent]
    if found.is_method:
        return replace(parent, reference=name, exported_as=found.parent, runs_as=found.parent)
    return replace(
        parent,
        reference=name,
        masks="own" if found.takes_use_masks else "never" if parent.takes_dqn_extensions else parent.masks,
        is_multi_agent=parent.is_multi_agent and not found.has_own_rollouts,
        takes_central_critic=False,
        takes_dqn_extensions=False,
        is_plain_subclass=True,
    )
