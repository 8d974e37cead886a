"""Natural gradient steps within a trust region, by Kronecker-factored curvature (Martens and Grosse, 2015).

For a linear layer with input a and, at its output, the log-likelihood's gradient g, the Fisher matrix is taken to be
E[g g'] (x) E[a a']. The bias is the weight of a constant input.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class KFAC:
    """`diagonal` has the parameters outside `layers`, each with its Fisher information, which is a constant."""

    def __init__(
        self,
        layers: Sequence[nn.Linear],
        diagonal: Mapping[Any, float],
        *,
        radius: float,
        damping: float,
        decay: float,
        momentum: float,
        refresh_every: int,
    ) -> None:
        self._layers, self._diagonal = layers, list(diagonal.items())
        self._radius, self._damping, self._decay = radius, damping, decay
        self._momentum, self._refresh_every = momentum, refresh_every
        self._parameters = [*(each for layer in layers for each in (layer.weight, layer.bias)), *diagonal]
        self._velocities = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._factors = [[torch.zeros(()), torch.zeros(())] for _ in layers]  # E[a a'] and E[g g']
        self._eigen: list[list[Any]] = []
        self._passes: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._samples: list[tuple[Tensor, Tensor]] = []  # each layer's a and g, until the step
        self._batches = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes each layer's input and output in the forward pass that the block makes."""

        def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            self._passes[layer] = inputs[0].detach(), output

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(note))
            yield

    def track(self, log_likelihoods: Tensor) -> None:
        """Takes each sample of that pass into the factors. Its outcome must have been drawn from the model itself."""
        inputs, outputs = zip(*(self._passes.pop(layer) for layer in self._layers), strict=True)
        gradients = torch.autograd.grad(log_likelihoods.sum(), outputs, retain_graph=True)
        self._batches += 1
        weight = max(1 - self._decay, 1 / self._batches)  # a plain mean, until there is enough to forget
        self._samples = [(nn.functional.pad(a, (0, 1), value=1.0), g) for a, g in zip(inputs, gradients, strict=True)]
        for factors, samples in zip(self._factors, self._samples, strict=True):
            for index, rows in enumerate(samples):
                factors[index] = (1 - weight) * factors[index] + weight * rows.T @ rows / len(rows)
        # The early factors change quickly, and a direction that they lack would be divided by the damping alone.
        if self._batches <= self._refresh_every or self._batches % self._refresh_every == 0:
            self._eigen = [[_eigen(factor) for factor in factors] for factors in self._factors]

    @torch.no_grad()
    def step(self, max_size: float) -> float:
        """Descends the parameters' gradients, by a step of size `max_size` or less. Returns that size.

        To second order, a step d changes the model's distribution by a KL divergence of d' F d / 2. The damping
        keeps d short enough for that to hold.
        """
        matrices = [self._natural_gradient(*pair) for pair in zip(self._layers, self._eigen, strict=True)]
        others = [parameter.grad / (fisher + self._damping) for parameter, fisher in self._diagonal]
        curvature = self._curvature(matrices, others)
        size = min(max_size, math.sqrt(2 * self._radius / curvature)) if curvature > 0 else max_size
        directions = [*(part for matrix in matrices for part in (matrix[:, :-1], matrix[:, -1])), *others]
        for parameter, velocity, direction in zip(self._parameters, self._velocities, directions, strict=True):
            parameter -= velocity.lerp_(size * direction, 1 - self._momentum)  # a mean of steps within the region
        return size

    def _natural_gradient(self, layer: Any, eigen: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """Returns (F + damping)^-1 times the layer's gradient. In the factors' eigenbases, F is diagonal."""
        (a_values, a_basis), (g_values, g_basis) = eigen
        gradient = torch.column_stack([layer.weight.grad, layer.bias.grad])
        scaled = g_basis.T @ gradient @ a_basis / (torch.outer(g_values, a_values) + self._damping)
        return g_basis @ scaled @ a_basis.T

    def _curvature(self, matrices: Sequence[Tensor], others: Sequence[Tensor]) -> float:
        """Returns d' (F + damping) d, from how d changes each sample's log-likelihood.

        The factors would miss that the layers' changes add up, and allow several times the divergence.
        """
        samples, self._samples = self._samples, []
        changes = torch.stack([(a @ d.T * g).sum(1) for d, (a, g) in zip(matrices, samples, strict=True)]).sum(0)
        apart = sum(fisher * d.square().sum() for d, (_, fisher) in zip(others, self._diagonal, strict=True))
        length = sum(d.square().sum() for d in (*matrices, *others))
        return (changes.square().mean() + apart + self._damping * length).item()


def _eigen(factor: Tensor) -> tuple[Tensor, Tensor]:
    values, basis = torch.linalg.eigh(factor.double())  # in float32, a factor of low rank may fail to converge
    return values.clamp(min=0).to(factor.dtype), basis.to(factor.dtype)
