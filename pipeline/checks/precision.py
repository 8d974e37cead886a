"""Checks that `train.precision=bfloat16` has products to apply to, and a CPU that is quick at them."""

import math
from collections.abc import Iterator

from torch import nn

from pipeline.engines import products
from pipeline.engines.devices import uses_gpu
from pipeline.engines.torch.products import large_layers
from pipeline.errors import InputError
from pipeline.learners.build import Learner
from pipeline.spec import JobSpec


def precision_warnings(spec: JobSpec, trial: Learner) -> Iterator[str]:
    """`trial` has the job's networks. This raises if bfloat16 would change nothing."""
    if spec.train.precision == "float32":
        return
    policies, arguments, least = trial.learners.values(), spec.algo.all_arguments, products.NARROWEST
    layers = [layer for each in policies for layer in large_layers(each.model.policy)]
    if spec.train.engine == "fused":  # where an LSTM is made of linear layers
        lstms = (own for each in policies for own in each.model.policy.modules() if isinstance(own, nn.LSTM))
        layers += [lstm for lstm in lstms if lstm.hidden_size >= least]
    rollout = arguments.get("n_steps", least) * spec.env.n_envs * max(len(each.agents) for each in policies)
    rows = min(arguments.get("batch_size") or rollout, math.inf if spec.algo.traits.family != "on_policy" else rollout)
    if not any(isinstance(layer, nn.Conv2d) or rows >= least for layer in layers):
        rule = f"it applies to convolutions, and to layers with at least {least} inputs, outputs and rows in a batch"
        raise InputError.of("train.precision", f"{rule}. This config has none. Remove it.")
    is_on_cpu = not any(uses_gpu(spec, each.model.observation_space) for each in policies)
    if is_on_cpu and not products.cpu_has_bfloat16():
        effect = "It will round as bfloat16 does, and train more slowly than in float32"
        yield f"train.precision: this CPU has no bfloat16 instructions (AVX-512 BF16 or AMX). {effect}."
