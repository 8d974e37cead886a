"""Where the torch engine applies. The driver reads this, so torch is imported only when needed."""

import pkgutil
from collections.abc import Sequence
from typing import Any

from pipeline.engines.base import Engine, needs_fused
from pipeline.engines.fused.engine import is_wide
from pipeline.spec import AlgoSpec, JobSpec

_ALGORITHMS = {
    "a2c": "on_policy:TorchA2C",
    "ppo": "on_policy:TorchPPO",
    "dqn": "off_policy:TorchDQN",
    "sac": "off_policy:TorchSAC",
    "td3": "off_policy:TorchTD3",
}


class TorchEngine(Engine):
    def has_algorithm(self, name: str) -> bool:
        return name in _ALGORITHMS

    def obstacle(self, spec: JobSpec, observation_space: Any, callbacks: Sequence[Any]) -> str | None:
        obstacles = {
            f"algo={spec.algo.name}": not self.has_algorithm(spec.algo.implementation),
            "algo.rollout_buffer_class": spec.algo.arguments.get("rollout_buffer_class"),
        }
        return next((name for name, applies in obstacles.items() if applies), needs_fused(spec))

    def drawback(self, spec: JobSpec, observation_space: Any) -> str | None:
        from pipeline.engines.devices import is_convolutional

        if spec.algo.has_hooks:  # which the next engine cannot run
            return None
        if spec.algo.name == "td3":
            return "stored configs of td3 have the sb3 engine"
        is_large = is_convolutional(spec, observation_space) or is_wide(spec, observation_space)
        return None if is_large or spec.train.device == "cuda" else "the network is small"

    def classes(self, algo: AlgoSpec) -> list[type]:
        return [pkgutil.resolve_name(f"{__package__}.{_ALGORITHMS[algo.implementation]}")]


def cuda_graphs_obstacle(spec: JobSpec) -> str | None:
    """A graph replays the kernels that it recorded, so nothing in an update may branch or change from outside."""
    arguments, kwargs = spec.algo.arguments, spec.algo.policy_kwargs
    default = "torch.optim.RMSprop" if arguments.get("use_rms_prop") else "torch.optim.Adam"
    obstacles = {
        f"the {spec.train.engine} engine": spec.train.engine != "torch",
        "a train.device other than cuda": spec.train.device != "cuda",
        f"algo={spec.algo.name}": spec.algo.has_hooks or spec.algo.name == "td3",
        "train.callbacks": spec.train.callbacks,
        "an optimiser other than Adam": kwargs.get("optimizer_class", default) != "torch.optim.Adam",
        **{f"algo.{key}": arguments.get(key) for key in ("target_kl", "use_sde")},
    }
    return next((name for name, applies in obstacles.items() if applies), None)
