"""The SB3 subclasses. Their torch policy is as ever, but its parameters are views of the kernels' array."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from pipeline.algos.fused import rollout, steps, update
from pipeline.algos.fused.network import Network
from pipeline.algos.fused.optimiser import Optimiser
from pipeline.algos.samples import Samples
from pipeline.envs.actions import choices
from pipeline.envs.spaces import Batch


class FusedOnPolicy(OnPolicyAlgorithm):
    samples: Samples | None = None

    def _setup_model(self) -> None:
        given = self.policy_kwargs
        self.policy_kwargs = given | {"optimizer_class": _no_optimiser}  # torch's costs seconds of imports
        super()._setup_model()
        self.policy_kwargs = given
        self.network = _flatten(self.policy)
        self.optimiser = _optimiser(given, len(self.network.parameters), float(self.max_grad_norm))
        self.generator = np.random.default_rng(self.seed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle has the parameters' values, but not that they share an array."""
        vars(self).update(state)
        self.network = _flatten(self.policy)

    def collect_rollouts(self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        callback.on_rollout_start()
        self.samples = rollout.collect(self, self.network, self.generator, callback.on_step)
        callback.on_rollout_end()
        return self.samples is not None

    def sample_actions(self, observations: Batch) -> np.ndarray:
        network, rows = self.network, _rows(observations[""])
        noise = rollout.noise(network, self.generator, (len(rows),))
        return steps.actions_of(network, rows, noise)

    def values_of(self, observations: Batch) -> np.ndarray:
        return steps.values_of(self.network, _rows(observations[""]))

    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray:
        return steps.log_probs_of(self.network, _rows(observations[""]), actions)

    def take(self, samples: Samples) -> None:
        self.samples = samples._replace(observations=_rows(samples.observations))

    def _update(self, objective: update.Objective, permutations: np.ndarray, batch_size: int) -> np.ndarray:
        samples, self.samples = self.samples, None
        assert samples is not None
        rate = float(self.lr_schedule(self._current_progress_remaining))
        log = update.update(self.network, self.optimiser, objective, samples, permutations, batch_size, rate)
        self._record(learning_rate=rate, explained_variance=update.explained_variance(samples))
        if isinstance(self.action_space, spaces.Box):
            self._record(std=np.exp(self.network.parameters[: self.action_space.low.size]).mean())
        return log

    def _record(self, **values: Any) -> None:
        for name, value in values.items():
            self.logger.record(f"train/{name}", value)


class FusedA2C(FusedOnPolicy, A2C):
    def train(self) -> None:
        assert self.samples is not None
        count, never = len(self.samples.returns), math.inf
        weights = float(self.vf_coef), float(self.ent_coef)
        objective = update.Objective(False, self.normalize_advantage, never, never, *weights, never)
        (log,) = self._update(objective, np.arange(count)[None], count)
        self._n_updates += 1
        self._record(n_updates=self._n_updates, policy_loss=log[update.POLICY_LOSS])
        self._record(value_loss=log[update.VALUE_LOSS], entropy_loss=log[update.ENTROPY_LOSS])


class FusedPPO(FusedOnPolicy, PPO):
    def train(self) -> None:
        assert self.samples is not None
        count = len(self.samples.returns)
        schedules: dict[str, Any] = {"clip_range": self.clip_range, "clip_range_vf": self.clip_range_vf}
        clips = {name: float(each(self._current_progress_remaining)) for name, each in schedules.items() if each}
        objective = update.Objective(
            is_ppo=True,
            normalize_advantage=self.normalize_advantage,
            clip_range=clips["clip_range"],
            clip_range_vf=clips.get("clip_range_vf", math.inf),
            vf_coef=float(self.vf_coef),
            ent_coef=float(self.ent_coef),
            target_kl=float(self.target_kl or math.inf),
        )
        permutations = np.array([np.random.permutation(count) for _ in range(self.n_epochs)])
        log = self._update(objective, permutations, self.batch_size)
        per_epoch = -(-count // self.batch_size)
        epochs, means = -(-len(log) // per_epoch), log.mean(axis=0)
        self._n_updates += epochs
        self._record(
            n_updates=self._n_updates,
            policy_gradient_loss=means[update.POLICY_LOSS],
            value_loss=means[update.VALUE_LOSS],
            entropy_loss=means[update.ENTROPY_LOSS],
            clip_fraction=means[update.CLIP_FRACTION],
            approx_kl=log[(epochs - 1) * per_epoch :, update.APPROX_KL].mean(),
            loss=log[-1, update.LOSS],
            **clips,
        )


def _rows(observations: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(observations.reshape(len(observations), -1), np.float32)


def _no_optimiser(*_: Any, **__: Any) -> None:
    return None


def _flatten(policy: Any) -> Network:
    """Moves the policy's parameters into one array."""
    extractor, is_gaussian = policy.mlp_extractor, isinstance(policy.action_space, spaces.Box)
    tensors = [policy.log_std] if is_gaussian else []
    networks = []
    for hidden, head in ((extractor.policy_net, policy.action_net), (extractor.value_net, policy.value_net)):
        layers = []
        for linear in (*hidden[::2], head):
            layers.append((sum(tensor.numel() for tensor in tensors), linear.in_features, linear.out_features))
            tensors += [linear.weight, linear.bias]
        networks.append(np.array(layers, np.int64))
    flat = np.concatenate([tensor.detach().numpy().ravel() for tensor in tensors])
    for tensor, view in zip(tensors, np.split(flat, np.cumsum([t.numel() for t in tensors])), strict=False):
        tensor.data = torch.from_numpy(view).view(tensor.shape)
    seen = policy.observation_space
    categories = [] if isinstance(seen, spaces.MultiBinary) else choices(seen)
    sizes = (np.array(each, np.int64) for each in (categories, choices(policy.action_space)))
    return Network(flat, networks[0], networks[1], policy.activation_fn is torch.nn.ReLU, *sizes)


def _optimiser(policy_kwargs: dict[str, Any], size: int, max_grad_norm: float) -> Optimiser:
    kind, given = policy_kwargs.get("optimizer_class", torch.optim.Adam), policy_kwargs.get("optimizer_kwargs")
    is_adam = kind is torch.optim.Adam
    if given is None:
        given = {"eps": 1e-5} if is_adam else {}  # as SB3's policy has it
    settings = {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()} | given
    beta1, beta2 = map(float, settings["betas"] if is_adam else (0, settings["alpha"]))
    moments = np.zeros(size, np.float32), np.zeros(size, np.float32)
    return Optimiser(*moments, np.zeros(1, np.int64), beta1, beta2, float(settings["eps"]), is_adam, max_grad_norm)
