"""The mixins for SB3's policies that an export to SB3 holds. So this module imports nothing of ours."""

from typing import Any

from torch import nn


class LayerNormPolicy:
    """A mixin that puts a `LayerNorm` before each hidden activation. A policy calls only the methods that it has."""

    def __init__(self, *arguments: Any, layer_norm: bool = True, **kwargs: Any) -> None:
        self.layer_norm = layer_norm
        super().__init__(*arguments, **kwargs)

    def _build_mlp_extractor(self: Any) -> None:
        super()._build_mlp_extractor()  # type: ignore[misc]
        self._with_layer_norm(self.mlp_extractor)

    def make_actor(self, features_extractor: Any = None) -> nn.Module:
        return self._with_layer_norm(super().make_actor(features_extractor))  # type: ignore[misc]

    def make_critic(self, features_extractor: Any = None) -> nn.Module:
        return self._with_layer_norm(super().make_critic(features_extractor))  # type: ignore[misc]

    def make_q_net(self) -> nn.Module:
        return self._with_layer_norm(super().make_q_net())  # type: ignore[misc]

    def make_quantile_net(self) -> nn.Module:
        return self._with_layer_norm(super().make_quantile_net())  # type: ignore[misc]

    def _with_layer_norm(self: Any, network: nn.Module) -> nn.Module:
        for name, layers in network.named_children():
            if self.layer_norm and isinstance(layers, nn.Sequential):
                last = len(layers) - 1 - (name == "mu")  # TD3's actor ends with a tanh, which squashes its actions
                for index in range(last, 0, -1):
                    if isinstance(linear := layers[index - 1], nn.Linear) and type(layers[index]) is self.activation_fn:
                        layers.insert(index, nn.LayerNorm(linear.out_features, device=linear.weight.device))
        return network


class PlainFeaturesDim:
    """SB3 counts the features of a MultiDiscrete observation in a NumPy integer, which `nn.LSTM` refuses."""

    def _build_mlp_extractor(self: Any) -> None:
        self.features_dim = int(self.features_dim)
        super()._build_mlp_extractor()  # type: ignore[misc]
