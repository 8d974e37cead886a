"""The fixed rule for where the fused engine applies. It reads the config and the spaces, never a clock."""

from collections.abc import Collection
from itertools import pairwise

from gymnasium import spaces

from pipeline.envs.spaces import is_image
from pipeline.errors import InputError
from pipeline.spec import JobSpec

# Beyond this, matrix products take nearly all the time, and torch's are as quick.
MOST_WEIGHTS = 1_000_000

_CLASSES = {
    "activation_fn": ("torch.nn.Tanh", "torch.nn.ReLU"),
    "optimizer_class": ("torch.optim.Adam", "torch.optim.RMSprop"),
    "features_extractor_class": ("stable_baselines3.common.torch_layers.FlattenExtractor",),
}


def choose_engine(spec: JobSpec, policies: Collection[tuple[spaces.Space, spaces.Space]]) -> tuple[str, str]:
    """The engine for policies with these spaces, and why. `spec` must have its names in canonical form."""
    asked = spec.train.engine
    if reason := next(filter(None, (_obstacle(spec, *pair) for pair in policies)), None):
        if asked == "fused":
            raise InputError(f"train.engine: fused, as given or as stored, cannot run {reason}. Set train.engine=auto.")
        return "sb3", f"the fused engine cannot run {reason}"
    if asked != "fused" and max(_weights(spec, observations) for observations, _ in policies) > MOST_WEIGHTS:
        return "sb3", f"with over {MOST_WEIGHTS:,} weights, the fused engine is no faster"
    return ("sb3", "train.engine asks for it") if asked == "sb3" else ("fused", "it supports this config")


def _obstacle(spec: JobSpec, observations: spaces.Space, actions: spaces.Space) -> str | None:
    algo, kwargs, arguments = spec.algo, spec.algo.policy_kwargs, spec.algo.arguments
    tuning = {key for key, value in (kwargs.get("optimizer_kwargs") or {}).items() if value or key == "eps"}
    obstacles = {
        f"{algo.name}, only a2c and ppo": algo.name not in ("a2c", "ppo"),
        "Dict, Tuple or image observations": isinstance(observations, spaces.Dict) or is_image(observations),
        f"algo.policy={algo.policy}": algo.policy not in ("MlpPolicy", "auto"),
        "MultiBinary actions": isinstance(actions, spaces.MultiBinary),
        **{f"algo.{key}": arguments.get(key) for key in ("use_sde", "rollout_buffer_class", "rollout_buffer_kwargs")},
        **{f"{key}={kwargs.get(key)}": kwargs.get(key, known[0]) not in known for key, known in _CLASSES.items()},
        **{f"optimizer_kwargs.{key}": True for key in sorted(tuning - _tunable(spec))},
        "env.frame_stack": spec.env.frame_stack > 1,
        "train.callbacks": spec.train.callbacks,
        "on a GPU": spec.train.device == "cuda",
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def _tunable(spec: JobSpec) -> set[str]:
    default = "torch.optim.RMSprop" if spec.algo.arguments.get("use_rms_prop") else "torch.optim.Adam"
    return {"eps", "betas" if spec.algo.policy_kwargs.get("optimizer_class", default).endswith("Adam") else "alpha"}


def _weights(spec: JobSpec, observations: spaces.Space) -> int:
    arch = spec.algo.policy_kwargs.get("net_arch", [64, 64])
    towers = arch.values() if isinstance(arch, dict) else [arch, arch]
    return sum(a * b for widths in towers for a, b in pairwise([spaces.flatdim(observations), *widths]))
