"""SB3's `NatureCNN` on a CPU: in shards that several cores can share, with the channels last."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import torch
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import NatureCNN

from pipeline.agent.policy_kwargs import subclass_named_as

_SHARD = 128  # images. It does not follow the cores, so neither do the gradients' last bits.
_pool = cache(ThreadPoolExecutor)  # one for each number of threads


class ShardedNatureCNN(NatureCNN):
    threads = 1

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        if len(observations) <= _SHARD or observations.requires_grad:
            return self.forward_shard(observations)
        parameters = [each for each in self.parameters() if each.requires_grad and torch.is_grad_enabled()]
        return _Sharded.apply(self, observations.split(_SHARD), *parameters)

    def forward_shard(self, observations: torch.Tensor) -> torch.Tensor:
        images = observations.to(torch.float32, memory_format=torch.channels_last)
        return super().forward(images.div_(255) if observations.dtype == torch.uint8 else images)


class _PassesBytes(BaseModel):
    """Passes images on as bytes. SB3 would first turn the whole minibatch into floats, on one core and out of cache."""

    def extract_features(self, obs: Any, features_extractor: Any) -> torch.Tensor:
        if isinstance(features_extractor, ShardedNatureCNN) and self.normalize_images and obs.dtype == torch.uint8:
            return features_extractor(obs)
        return super().extract_features(obs, features_extractor)


class _Sharded(torch.autograd.Function):
    """Runs a CNN in shards. Each has an autograd graph of its own, which one thread builds and another may run."""

    @staticmethod
    def forward(ctx: Any, network: ShardedNatureCNN, shards: tuple[torch.Tensor, ...], *parameters: Any) -> Any:
        def features(shard: torch.Tensor) -> torch.Tensor:
            with torch.set_grad_enabled(bool(parameters)):
                return network.forward_shard(shard)

        ctx.map, ctx.parameters = _pool(network.threads).map if network.threads > 1 else map, parameters
        ctx.features = list(ctx.map(features, shards))
        return torch.cat([each.detach() for each in ctx.features])

    @staticmethod
    def backward(ctx: Any, *grad_outputs: torch.Tensor) -> Any:
        features, ctx.features = ctx.features, None
        gradients = grad_outputs[0].split(_SHARD)
        by_shard = ctx.map(torch.autograd.grad, features, [ctx.parameters] * len(features), gradients)
        return None, None, *(reduce(torch.Tensor.add_, each) for each in zip(*by_shard, strict=True))


def shard_cnns(policy: torch.nn.Module, threads: int) -> None:
    cnns: list[Any] = [module for module in policy.modules() if type(module) in (NatureCNN, ShardedNatureCNN)]
    for cnn in cnns:
        cnn.__class__, cnn.threads = ShardedNatureCNN, threads
        for relu in (layer for layer in cnn.cnn if isinstance(layer, torch.nn.ReLU)):
            relu.inplace = True
    for module in policy.modules() if cnns else ():
        if isinstance(module, BaseModel) and not isinstance(module, _PassesBytes):
            module.__class__ = subclass_named_as(type(module), type(module), _PassesBytes)  # type: ignore[arg-type]
