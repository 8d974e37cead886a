"""One policy in training."""

from dataclasses import dataclass, replace
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from pipeline.agent.snapshot import PolicySnapshot, Preprocessing
from pipeline.envs.spaces import Spaces
from pipeline.spec import AlgoSpec


@dataclass(frozen=True)
class PolicyLearner:
    """An SB3 model, the ids of the agents that it plays, and what stands between their observations and it."""

    model: Any
    agents: list[Any]
    own_spaces: Spaces
    preprocessing: Preprocessing
    critic: Any = None  # the model of a central one
    rescales_actions: bool = False

    @property
    def normalizer(self) -> VecNormalize | None:
        return next((step for step in self.preprocessing if isinstance(step, VecNormalize)), None)

    def snapshot(self, algo: AlgoSpec) -> PolicySnapshot:
        model = self.model
        taken = PolicySnapshot.take(model.policy, model.policy_kwargs, algo, self.own_spaces, self.preprocessing)
        return replace(taken, manifest=taken.manifest.replace(rescales_actions=self.rescales_actions))
