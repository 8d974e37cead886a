"""Where the fused engine applies. The driver reads this, so Gymnasium and Numba are imported only when needed."""

import pkgutil
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pipeline.engines.base import Engine, needs_flat_buffer
from pipeline.engines.fused import cache
from pipeline.spec import AlgoSpec, JobSpec

# Beyond this, matrix products take nearly all the time, and torch's are as quick.
MOST_WEIGHTS = 1_000_000

# For each algorithm: the module of `compiled` with its kernels, and its class.
_ALGORITHMS = {
    "a2c": ("on_policy", "on_policy.models:FusedA2C"),
    "ppo": ("on_policy", "on_policy.models:FusedPPO"),
    "vpg": ("on_policy", "on_policy.models:FusedVPG"),
    "maskable_ppo": ("on_policy", "contrib:FusedMaskablePPO"),
    "recurrent_ppo": ("recurrent", "on_policy.recurrent:FusedRecurrentPPO"),
    "sac": ("sac", "off_policy.models:FusedSAC"),
    "tqc": ("sac", "contrib:FusedTQC"),
    "droq": ("droq", "off_policy.models:FusedDroQ"),
    "crossq": ("crossq", "contrib:FusedCrossQ"),
    "td3": ("td3", "off_policy.models:FusedTD3"),
    "ddpg": ("td3", "off_policy.models:FusedDDPG"),
    "dqn": ("dqn", "off_policy.models:FusedDQN"),
    "qrdqn": ("dqn", "contrib:FusedQRDQN"),
}
_METHODS = {"on_policy": "OnPolicyMethod", "sac": "OffPolicyMethod", "td3": "OffPolicyMethod", "dqn": "QLearningMethod"}
_EXTRACTORS = "stable_baselines3.common.torch_layers"
# The values that the kernels have for a policy kwarg. The first is the default.
_POLICY_KWARGS = {
    "activation_fn": ("torch.nn.Tanh", "torch.nn.ReLU"),
    "optimizer_class": ("torch.optim.Adam", "torch.optim.RMSprop"),
    "features_extractor_class": (f"{_EXTRACTORS}.FlattenExtractor", f"{_EXTRACTORS}.CombinedExtractor"),
    "batch_norm": (True,),
    "full_std": (True,),
    "use_expln": (False,),
    "squash_output": (False,),
    "enable_critic_lstm": (True,),
    "shared_lstm": (False,),
    "lstm_kwargs": (None, {}),
}
# By policy_kwargs.validate
_CHECKED_IN_FULL = {"net_arch", "activation_fn", "ortho_init", "log_std_init", "n_critics", "n_quantiles", "layer_norm"}
_CHECKED_IN_FULL |= {"lstm_hidden_size", "n_lstm_layers"}
_BUFFER_ARGUMENTS = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")


class FusedEngine(Engine):
    def module(self, algorithm: str) -> str:
        return f"{__package__}.compiled.{_ALGORITHMS[algorithm][0]}"

    def is_compiled(self, algorithm: str) -> bool:
        return cache.marker(self.module(algorithm)).exists()

    def has_algorithm(self, name: str) -> bool:
        return name in _ALGORITHMS

    def obstacle(self, spec: JobSpec, observation_space: Any, callbacks: Sequence[Any]) -> str | None:
        from pipeline.agent.preprocessing import parts_of
        from pipeline.engines.callbacks import unsupported_uses
        from pipeline.envs.spaces import is_image

        algo, kwargs, arguments = spec.algo, spec.algo.policy_kwargs, spec.algo.arguments
        tuning = {key for key, value in (kwargs.get("optimizer_kwargs") or {}).items() if value or key == "eps"}
        unsupported = {type(each).__name__: next(unsupported_uses(each), None) for each in callbacks}
        parts = parts_of(observation_space)
        is_scaled = kwargs.get("normalize_images") is False and "" not in parts  # then SB3 gives floats a CNN too
        has_scaled_images = is_scaled and any(len(part.shape or ()) == 3 for part in parts.values())
        obstacles = {
            f"algo={algo.name}": not self.has_algorithm(algo.implementation),
            "image observations": has_scaled_images or any(map(is_image, parts.values())),
            f"algo.policy={algo.policy}": algo.policy.replace("Lstm", "")
            not in ("MlpPolicy", "MultiInputPolicy", "auto"),
            "crossq with no hidden layer": algo.name == "crossq" and not all(_hidden_layers(spec)),
            f"algo.workers={spec.workers}": spec.workers > 1,
            f"it with algo.{own_buffer_key(spec)}": own_buffer_key(spec) and needs_flat_buffer(spec),
            **{f"algo.{key}": arguments.get(key) for key in ("rollout_buffer_class", "rollout_buffer_kwargs")},
            **{
                f"algo.policy_kwargs.{key}={kwargs.get(key)}": kwargs.get(key, known[0]) not in known
                for key, known in _POLICY_KWARGS.items()
            },
            **{f"algo.policy_kwargs.optimizer_kwargs.{key}": True for key in sorted(tuning - _tunable(spec))},
            **{f"train.callbacks, where {kind} uses {name}": name for kind, name in unsupported.items()},
            "train.device=cuda": spec.train.device == "cuda",
        }
        return next((name for name, applies in obstacles.items() if applies), None)

    def drawback(self, spec: JobSpec, observation_space: Any) -> str | None:
        if is_wide(spec, observation_space):
            return f"algo.policy_kwargs.net_arch has over {MOST_WEIGHTS:,} weights, where the fused engine is no faster"
        return None

    def needs_trial_build(self, spec: JobSpec) -> bool:
        """A plain config leaves nothing for SB3 to refuse, and its optimiser would cost seconds of imports."""
        names_keys = spec.env.normalize and spec.env.normalize.norm_obs_keys
        is_unusual = own_buffer_key(spec) or names_keys or spec.env.frame_stack > 1 or spec.start or spec.algo.has_hooks
        is_unusual = is_unusual or spec.train.precision != "float32"
        return bool(is_unusual or spec.algo.policy_kwargs.keys() - _CHECKED_IN_FULL)

    def classes(self, algo: AlgoSpec) -> list[type]:
        family, name = _ALGORITHMS[algo.implementation]
        pkgutil.resolve_name(self.module(algo.implementation))
        names = [f"methods.models:{_METHODS[family]}", name] if algo.has_hooks else [name]
        return [pkgutil.resolve_name(f"{__package__}.{each}") for each in names]


def own_buffer_key(spec: JobSpec) -> str | None:
    """Returns an argument that asks for one of SB3's replay buffers, or the user's, in place of the engine's own."""
    return next(filter(spec.algo.arguments.get, _BUFFER_ARGUMENTS), None)


def is_wide(spec: JobSpec, observation_space: Any) -> bool:
    from gymnasium.spaces import flatdim

    inputs = flatdim(observation_space)
    return sum(a * b for widths in _hidden_layers(spec) for a, b in pairwise([inputs, *widths])) > MOST_WEIGHTS


def _hidden_layers(spec: JobSpec) -> list[list[int]]:
    """Returns the widths of the actor's and the critic's layers. Any algorithm's default network counts as small."""
    arch = spec.algo.policy_kwargs.get("net_arch", [64, 64])
    return list(arch.values()) if isinstance(arch, dict) else [arch, arch]


def _tunable(spec: JobSpec) -> set[str]:
    default = "torch.optim.RMSprop" if spec.algo.arguments.get("use_rms_prop") else "torch.optim.Adam"
    return {"eps", "betas" if spec.algo.policy_kwargs.get("optimizer_class", default).endswith("Adam") else "alpha"}
