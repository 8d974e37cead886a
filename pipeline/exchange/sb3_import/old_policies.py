"""Rewrites the kwargs and weights of a policy from SB3 0.x or 1.x as those of today's policy that acts the same."""

import re
from collections.abc import Collection
from itertools import takewhile
from typing import Any

from pipeline.agent.policy import Tensors, under
from pipeline.errors import AgentError

LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_HIDDEN_LAYER = re.compile(r"mlp_extractor\.|actor\.latent_pi\.|(actor\.mu|q_net|quantile_net)\.2\.")
_SHARED = "mlp_extractor.shared_net."


def current_kwargs(policy_class: type, saved: dict[str, Any], weights: Tensors) -> dict[str, Any]:
    kwargs = {key: value for key, value in saved.items() if key not in ("device", "sde_net_arch")}
    # An empty one has no weights, but feeds the noise from the features instead of the last layer.
    if any("sde_features_extractor." in name for name in weights) or saved.get("sde_net_arch") == []:
        raise AgentError("its gSDE noise has a network of its own (sde_net_arch), which SB3 can no longer build.")
    if not kwargs.get("use_sde"):
        kwargs.pop("use_sde", None)
    arch = kwargs.get("net_arch")
    if isinstance(arch, list) and any(isinstance(entry, dict) for entry in arch):
        shared = list(takewhile(lambda entry: not isinstance(entry, dict), arch))
        kwargs["net_arch"] = {head: [*shared, *arch[len(shared)].get(head, [])] for head in ("pi", "vf")}
    elif arch is None and policy_class.__module__.startswith(LIBRARIES) and not any(map(_HIDDEN_LAYER.search, weights)):
        kwargs["net_arch"] = []  # once the default after any extractor but the plain one
    return kwargs


def current_weights(saved: Tensors, wanted: Collection[str]) -> Tensors:
    """Returns the weights under today's names, which are `wanted`. The caller must refuse any that do not match."""
    weights = {
        name if name in wanted else re.sub(r"\.q([12])_net\.", lambda match: f".qf{int(match[1]) - 1}.", name): tensor
        for name, tensor in saved.items()
    }
    if not any(name.startswith(_SHARED) for name in wanted):
        weights = _without_shared_layers(weights)
    for name, tensor in under("features_extractor.", weights).items():
        # Actor-critics now list their one extractor three times. SAC and TD3 once listed their actor's twice.
        copies = (f"{head}_features_extractor.{name}" for head in ("pi", "vf"))
        weights = {copy: tensor for copy in copies if copy in wanted} | weights
        if f"features_extractor.{name}" not in wanted and f"actor.features_extractor.{name}" in weights:
            del weights[f"features_extractor.{name}"]
    return weights


def _without_shared_layers(weights: Tensors) -> Tensors:
    """Returns the weights with the shared layers copied to the start of both the policy's and the value's head."""
    if not (shared := under(_SHARED, weights)):
        return weights
    depth = 2 * len({int(name.partition(".")[0]) // 2 for name in shared})  # each layer has an activation after it
    heads = ("mlp_extractor.policy_net.", "mlp_extractor.value_net.")
    result = {name: tensor for name, tensor in weights.items() if not name.startswith((_SHARED, *heads))}
    for head in heads:
        result |= {head + name: tensor for name, tensor in shared.items()}
        for name, tensor in under(head, weights).items():
            index, _, rest = name.partition(".")
            result[f"{head}{int(index) + depth}.{rest}"] = tensor
    return result
