"""What the torch engine's SB3 subclasses share."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from pipeline.engines import products
from pipeline.engines.torch.cnn import shard_cnns
from pipeline.engines.torch.cuda_graph import CudaGraph
from pipeline.engines.torch.products import with_threads


class TorchAlgorithm(BaseAlgorithm):
    """A base class. A subclass defines `gradient_step`, whose metrics stay on the device until they are logged."""

    _NOT_PICKLED = ("run_gradient_step", "rollout")

    def __init__(self, *arguments: Any, cuda_graphs: bool = False, **options: Any) -> None:
        self.cuda_graphs = cuda_graphs
        super().__init__(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._NOT_PICKLED}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *self._NOT_PICKLED]

    def _setup_learn(self, *arguments: Any, **options: Any) -> Any:
        if self.device.type == "cpu":
            shard_cnns(self.policy, products.settings.threads)
        return super()._setup_learn(*arguments, **options)

    def fused(self, optimizer: Any) -> Any:
        """Returns an optimiser like the given one that updates all parameters in one call, if torch has a way."""
        kind, takes = type(optimizer), inspect.signature(type(optimizer)).parameters
        options: dict[str, Any]
        if kind in (torch.optim.Adam, torch.optim.AdamW):
            is_fused = self.device.type == "cuda" or torch.__version__ >= "2.4"
            options = {"fused": is_fused, "foreach": not is_fused, "capturable": self.cuda_graphs}
        elif kind is torch.optim.RMSprop:
            options = {"foreach": True}
        else:
            return optimizer
        groups = [group | options for group in optimizer.param_groups]
        for group in groups if self.cuda_graphs else ():
            group["lr"] = torch.tensor(group["lr"], device=self.device)
        return kind(groups, **{name: value for name, value in optimizer.defaults.items() if name in takes} | options)

    def _update_learning_rate(self, optimizers: Any) -> None:
        if not self.cuda_graphs:
            super()._update_learning_rate(optimizers)
            return
        self.record(learning_rate=(rate := self.lr_schedule(self._current_progress_remaining)))
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"].fill_(rate)  # the graph reads this very tensor

    def gradient_step(self, *arguments: Any) -> torch.Tensor:
        raise NotImplementedError

    @cached_property
    def run_gradient_step(self) -> Callable[..., torch.Tensor]:
        if self.device.type == "cpu":
            return with_threads(self.gradient_step, self.policy)
        return CudaGraph(self.gradient_step) if self.cuda_graphs else self.gradient_step

    def record(self, **values: Any) -> None:
        for name, value in values.items():
            is_at_hand = isinstance(value, torch.Tensor) and self.device.type == "cpu"
            self.logger.record(f"train/{name}", value.item() if is_at_hand else value)


def descend(optimizer: Any, loss: torch.Tensor, max_grad_norm: float | None = None) -> None:
    """Takes one gradient step. No gradient is computed for a parameter that this optimiser does not have."""
    parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)
    if max_grad_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
    optimizer.step()


def metrics(values: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack([each.detach().reshape(()) for each in values])
