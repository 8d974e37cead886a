"""Makes the kernels' networks from torch's, whose parameters become views of one flat array."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from pipeline.engines.fused.networks.linear import fewest_rows_for_python
from pipeline.engines.fused.networks.mlp import MLP


class Layer(NamedTuple):
    """A layer whose `heads` share one input and are computed as one. The parameters of `norm` follow theirs."""

    heads: Sequence[Any]  # each has a `weight` and a `bias`
    norm: Any = None


def layers_of(*modules: nn.Module) -> list[Layer]:
    """Returns the linear layers, each with the `LayerNorm` after it or the batch normalisation before it."""
    layers: list[Layer] = []
    preceding = None
    for module in (each for outer in modules for each in outer.modules()):
        if isinstance(module, nn.Linear):
            layers.append(Layer([module], preceding))
        elif isinstance(module, nn.LayerNorm):
            layers[-1] = layers[-1]._replace(norm=module)
        elif hasattr(module, "ra_mean"):
            preceding = module
    return layers


def lstm_layers(lstm: nn.LSTM) -> list[Layer]:
    """Returns two linear layers for each layer of the LSTM: one for its input, and one for its hidden state."""
    return [
        Layer([SimpleNamespace(weight=own[kind], bias=own[kind + 2])]) for own in lstm.all_weights for kind in range(2)
    ]


def flatten(networks: Iterable[Sequence[Layer]], *first: torch.Tensor) -> tuple[np.ndarray, list[np.ndarray]]:
    """Moves the tensors `first` and then the networks into one array. Returns it, and each network's `layers`."""
    tensors, tables = list(first), []
    for layers in networks:
        rows = []
        for heads, norm in layers:
            shape = heads[0].weight.shape[1], sum(len(h.weight) for h in heads)
            rows.append((sum(map(torch.numel, tensors)), *shape, norm is not None, fewest_rows_for_python(*shape)))
            tensors += [*(h.weight for h in heads), *(h.bias for h in heads), *(norm.parameters() if norm else ())]
        tables.append(np.array(rows, np.int64))
    flat = np.empty(sum(map(torch.numel, tensors)), np.float32)
    for tensor, view in zip(tensors, np.split(flat, np.cumsum([t.numel() for t in tensors])), strict=False):
        move_into(tensor, view.reshape(tensor.shape))
    return flat, tables


def move_into(tensor: torch.Tensor, view: np.ndarray) -> None:
    view[...] = tensor.detach().numpy()
    tensor.data = torch.from_numpy(view)


def mlp_of(policy: Any, layers: Sequence[Layer], *first: torch.Tensor) -> MLP:
    parameters, (table,) = flatten([layers], *first)
    return MLP(parameters, table, policy.activation_fn is nn.ReLU)


def ensemble_of(policy: Any, critic: Any) -> MLP:
    parameters, tables = flatten(map(layers_of, critic.q_networks))
    return MLP(parameters, np.array(tables), policy.activation_fn is nn.ReLU)
