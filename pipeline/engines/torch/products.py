"""Has a torch network compute its large products as `engines.products` says."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline.engines import products

_WIDE = 2**18  # weights in one layer; with fewer, looking at each operation would cost what the threads gain


class Bfloat16Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.shape[:-1].numel() < products.NARROWEST:
            return super().forward(inputs)
        outputs = products.in_bfloat16(nn.functional.linear, inputs, self.weight)
        return outputs if self.bias is None else outputs.add_(self.bias)


class Bfloat16Conv2d(nn.Conv2d):
    def forward(self, inputs: Tensor) -> Tensor:
        outputs = products.in_bfloat16(partial(self._conv_forward, bias=None), inputs, self.weight)
        return outputs if self.bias is None else outputs.add_(self.bias[:, None, None])


_IN_BFLOAT16 = {kind: own for own in (Bfloat16Linear, Bfloat16Conv2d) for kind in (own, own.__base__)}


def large_layers(network: nn.Module) -> list[Any]:
    """Returns the layers that `train.precision` applies to."""
    layers: list[Any] = [layer for layer in network.modules() if type(layer) in _IN_BFLOAT16]
    return [each for each in layers if isinstance(each, nn.Conv2d) or min(each.weight.shape) >= products.NARROWEST]


def use_bfloat16(network: nn.Module) -> None:
    for layer in large_layers(network):
        layer.__class__ = _IN_BFLOAT16[type(layer)]


class _OnThreads(TorchDispatchMode):
    """Sees every operation, of the backward pass too. Only products get threads, since sums would change with them."""

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        is_product = function in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) and not options
        is_product = is_product and all(0 not in each.stride() for each in arguments)
        if is_product and len(arguments[-2]) * arguments[-1].numel() >= products.FEWEST_MULTIPLICATIONS:
            layouts, threads = tuple((each.shape, each.stride()) for each in arguments), products.settings.threads
            return _on(threads if _is_exact(function, layouts, threads) else 1, function, arguments)
        return function(*arguments, **options or {})


def _on(threads: int, product: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
    torch.set_num_threads(threads)
    try:
        return product(*operands)
    finally:
        torch.set_num_threads(1)


@cache
def _is_exact(product: Callable[..., Tensor], layouts: tuple[Any, ...], threads: int) -> bool:
    """More threads may sum in another order. That follows from the layouts, so random numbers show it."""
    generator = torch.Generator().manual_seed(0)
    operands = [torch.empty_strided(*layout).normal_(generator=generator) for layout in layouts]
    return torch.equal(_on(1, product, operands), _on(threads, product, operands))


def with_threads(gradient_step: Callable[..., Tensor], network: nn.Module) -> Callable[..., Tensor]:
    """Returns the step, made to use the job's cores if the network is a wide MLP. A CNN has its shards instead."""

    def on_threads(*arguments: Any) -> Tensor:
        with _OnThreads():
            return gradient_step(*arguments)

    sizes = [layer.weight.numel() if type(layer) is nn.Linear else 0 for layer in large_layers(network)]
    is_wide = all(sizes) and max(sizes, default=0) >= _WIDE and not products.settings.is_bfloat16
    return on_threads if is_wide and products.settings.threads > 1 else gradient_step
