"""Where the fused engine applies. The driver reads this, so Gymnasium and Numba are imported only when needed."""

from itertools import pairwise
from typing import Any

from pipeline.algos.fused import cache
from pipeline.spec import JobSpec

# Beyond this, matrix products take nearly all the time, and torch's are as quick.
MOST_WEIGHTS = 1_000_000

_CLASSES = {
    "activation_fn": ("torch.nn.Tanh", "torch.nn.ReLU"),
    "optimizer_class": ("torch.optim.Adam", "torch.optim.RMSprop"),
    "features_extractor_class": ("stable_baselines3.common.torch_layers.FlattenExtractor",),
}
_CHECKED_IN_FULL = {"net_arch", "activation_fn", "ortho_init", "log_std_init"}  # by policy_kwargs.validate


class FusedEngine:
    module = "pipeline.algos.fused.compiled"

    def is_compiled(self) -> bool:
        return cache.marker().exists()

    def has_algorithm(self, name: str) -> bool:
        return name in ("a2c", "ppo")

    def obstacle(self, spec: JobSpec, observation_space: Any, action_space: Any) -> str | None:
        from gymnasium import spaces

        from pipeline.envs.actions import MixedSpace
        from pipeline.envs.spaces import is_image

        algo, kwargs, arguments = spec.algo, spec.algo.policy_kwargs, spec.algo.arguments
        tuning = {key for key, value in (kwargs.get("optimizer_kwargs") or {}).items() if value or key == "eps"}
        is_vector = not (isinstance(observation_space, spaces.Dict) or is_image(observation_space))
        obstacles = {
            f"{algo.name}, only a2c and ppo": not self.has_algorithm(algo.name),
            "Dict, Tuple or image observations": not is_vector,
            f"algo.policy={algo.policy}": algo.policy not in ("MlpPolicy", "auto"),
            "MultiBinary actions": isinstance(action_space, spaces.MultiBinary),
            "actions that are partly discrete and partly continuous": isinstance(action_space, MixedSpace),
            "algo.use_masks": algo.adds_masks,
            **{f"algo.{k}": arguments.get(k) for k in ("use_sde", "rollout_buffer_class", "rollout_buffer_kwargs")},
            **{f"{key}={kwargs.get(key)}": kwargs.get(key, known[0]) not in known for key, known in _CLASSES.items()},
            **{f"optimizer_kwargs.{key}": True for key in sorted(tuning - _tunable(spec))},
            "env.frame_stack": spec.env.frame_stack > 1,
            "train.callbacks": spec.train.callbacks,
            "on a GPU": spec.train.device == "cuda",
        }
        return next((name for name, applies in obstacles.items() if applies), None)

    def drawback(self, spec: JobSpec, observation_space: Any) -> str | None:
        from gymnasium.spaces import flatdim

        arch = spec.algo.policy_kwargs.get("net_arch", [64, 64])
        networks = arch.values() if isinstance(arch, dict) else [arch, arch]
        weights = sum(a * b for widths in networks for a, b in pairwise([flatdim(observation_space), *widths]))
        return f"with over {MOST_WEIGHTS:,} weights, the fused engine is no faster" if weights > MOST_WEIGHTS else None

    def needs_trial_build(self, spec: JobSpec) -> bool:
        """A plain config leaves nothing for SB3 to refuse, and its optimiser would cost seconds of imports."""
        names_keys = spec.env.normalize and spec.env.normalize.norm_obs_keys
        return bool(spec.algo.policy_kwargs.keys() - _CHECKED_IN_FULL or spec.start or names_keys)

    def model_class(self, algorithm: Any) -> Any:
        from pipeline.algos.fused.compiled import MODELS

        return MODELS[algorithm.__name__]


def _tunable(spec: JobSpec) -> set[str]:
    default = "torch.optim.RMSprop" if spec.algo.arguments.get("use_rms_prop") else "torch.optim.Adam"
    return {"eps", "betas" if spec.algo.policy_kwargs.get("optimizer_class", default).endswith("Adam") else "alpha"}
