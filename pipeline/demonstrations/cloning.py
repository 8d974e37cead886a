"""Behaviour cloning: supervised training of any algorithm's policy on demonstrated actions, in plain torch."""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor
from torch.nn.functional import mse_loss, multi_margin_loss

from pipeline.agent.estimates import q_values
from pipeline.agent.mixed_actions import add_masks, has_masks
from pipeline.agent.policy import acting_parameters
from pipeline.agent.preprocessing import moments_of, parts_of, stack_axis
from pipeline.demonstrations.conversion import Dataset
from pipeline.envs.actions import choices
from pipeline.envs.spaces import Batch, unbatch
from pipeline.seeds import derive
from pipeline.spec import JobSpec

_HELD_OUT, _MOST_HELD_OUT = 0.1, 20_000  # the share of the episodes, and how many of their steps are predicted
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples are spread evenly, with no period
_BATCH_SIZE, _LEARNING_RATE = 256, 2e-3
_LEAST_COUNT = 20_000  # the samples that the statistics count as, so that RL's first steps hardly move them
_Q_MARGIN = 0.1  # by which the demonstrated action's value must lead, as in DQfD (Hester et al., 2018)
_EXPLORATION = 0.25  # the standard deviation that an on-policy clone starts RL with, as a share of half the range


class Examples:
    """A dataset's stacked observations with the actions to imitate, of which whole episodes are held out."""

    def __init__(self, dataset: Dataset, labels: np.ndarray, spec: JobSpec, space: spaces.Space) -> None:
        self.dataset, self.labels = dataset._replace(observations=_stacked(dataset, spec, parts_of(space))), labels
        self.generator, steps = np.random.default_rng(derive(spec.seed, "cloning")), dataset.steps
        # An episode's number decides, so one that is held out stays so as DAgger adds more.
        episodes = dataset.episodes[steps]
        is_held = (episodes + 1) * _GOLDEN_RATIO % 1 < _HELD_OUT
        is_held = is_held if is_held.any() else episodes == episodes[-1]
        if is_held.mean() > 0.5:  # as with a single episode
            is_held = np.arange(len(steps)) > (1 - _HELD_OUT) * len(steps)
        self.training, self.held_out = steps[~is_held], self.generator.permutation(steps[is_held])[:_MOST_HELD_OUT]

    def draw(self, count: int) -> np.ndarray:
        return self.training[self.generator.integers(len(self.training), size=count)]

    def seen(self, model: Any, rows: np.ndarray) -> Any:
        """Returns those rows' observations as the policy takes them. Every action counts as legal."""
        batch = unbatch({key: part[rows] for key, part in self.dataset.observations.items()})
        batch = normalizer.normalize_obs(batch) if (normalizer := model.get_vec_normalize_env()) else batch
        if has_masks(model.observation_space):
            batch = add_masks(batch, np.ones((len(rows), sum(choices(model.action_space))), np.float32))
        return obs_as_tensor(batch, model.device)


def _stacked(dataset: Dataset, spec: JobSpec, parts: dict[str, spaces.Space]) -> Batch:
    if spec.env.frame_stack == 1:
        return dataset.observations
    rows, firsts = np.arange(len(dataset.episodes)), np.searchsorted(dataset.episodes, dataset.episodes)

    def frame(part: np.ndarray, age: int) -> np.ndarray:
        earlier = part[np.maximum(rows - age, firsts)]
        earlier[(rows - age < firsts) & (spec.env.frame_stack_padding == "zero")] = 0
        return earlier

    ages = range(spec.env.frame_stack - 1, -1, -1)
    axes = {key: 1 if stack_axis(space) == 0 else -1 for key, space in parts.items()}
    return {
        key: np.concatenate([frame(own, age) for age in ages], axes[key]) for key, own in dataset.observations.items()
    }


def set_statistics(model: Any, dataset: Dataset) -> None:
    """Starts the normaliser from the demonstrations, as if it had seen them."""
    if not (normalizer := model.get_vec_normalize_env()):
        return
    samples = (
        [(own, dataset.observations[key]) for key, own in moments_of(normalizer).items()] if normalizer.norm_obs else []
    )
    if dataset.rewards is not None:
        samples.append((normalizer.ret_rms, _discounted(dataset, normalizer.gamma, backwards=False)[dataset.steps]))
    for moments, values in samples:
        moments.mean, moments.var = values.mean(axis=0, dtype=np.float64), values.var(axis=0, dtype=np.float64)
        moments.count = float(max(len(values), _LEAST_COUNT))


def _discounted(dataset: Dataset, gamma: float, backwards: bool, rewards: np.ndarray | None = None) -> np.ndarray:
    """Returns each row's discounted sum of its episode's rewards so far or, `backwards`, of those to come."""
    values, way = np.nan_to_num(dataset.rewards if rewards is None else rewards), -1 if backwards else 1  # type: ignore[arg-type]
    episodes = (own[::way].tolist() for own in np.split(values, np.flatnonzero(np.diff(dataset.episodes)) + 1))
    return np.concatenate([list(accumulate(own, lambda total, each: gamma * total + each))[::way] for own in episodes])


def loss(model: Any, examples: Examples, rows: np.ndarray) -> torch.Tensor:
    policy, seen, actions = model.policy, examples.seen(model, rows), examples.labels[rows]
    if hasattr(policy, "actor"):
        predicted = policy._predict(seen, deterministic=True)
        scaled = policy.scale_action(actions.reshape(-1, *model.action_space.shape)).reshape(len(rows), -1)
        return mse_loss(predicted, torch.as_tensor(scaled, device=model.device))
    taken = torch.as_tensor(actions, device=model.device)
    if hasattr(policy, "get_distribution"):
        is_discrete = isinstance(model.action_space, spaces.Discrete)
        if policy.squash_output:
            return mse_loss(policy.get_distribution(seen).mode(), taken.new_tensor(policy.scale_action(actions)))
        return -policy.get_distribution(seen).log_prob(taken.long().flatten() if is_discrete else taken).mean()
    return multi_margin_loss(q_values(policy, seen), taken.long().flatten(), margin=_Q_MARGIN)


def _fit(parameters: Iterable[torch.Tensor], loss_of: Callable[[], torch.Tensor], steps: int) -> None:
    optimizer = torch.optim.Adam(own := list(parameters), fused=torch.__version__ >= "2.4")
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / steps))
        loss_of().backward(inputs=own)
        optimizer.step()
        optimizer.zero_grad()


def clone(model: Any, examples: Examples, steps: int) -> None:
    """The noise of exploration is not learned, since it would vanish where the demonstrations are deterministic."""
    policy = model.policy
    policy.set_training_mode(True)
    learned = [each for each in acting_parameters(policy) if each is not getattr(policy, "log_std", None)]
    _fit(learned, lambda: loss(model, examples, examples.draw(_BATCH_SIZE)), steps)
    policy.set_training_mode(False)
    for name in ("actor", "q_net", "quantile_net"):
        if hasattr(policy, f"{name}_target"):
            getattr(policy, f"{name}_target").load_state_dict(getattr(policy, name).state_dict())


def narrow_exploration(model: Any) -> None:
    """SB3's first noise is as wide as the range, under which a clone would earn nothing of what it can."""
    if hasattr(model.policy, "log_std") and not model.use_sde and "log_std_init" not in model.policy_kwargs:
        count, space = len(model.policy.log_std), model.action_space
        model.policy.log_std.data.copy_(
            torch.as_tensor(np.log(_EXPLORATION * (space.high - space.low).ravel()[-count:] / 2 + 1e-8))
        )


def fit_critic(model: Any, examples: Examples, steps: int) -> None:
    """Fits an on-policy critic to the returns. An episode that was cut short counts as going on at its mean reward."""
    dataset, normalizer = examples.dataset, model.get_vec_normalize_env()
    assert dataset.rewards is not None
    rewards = np.nan_to_num(normalizer.normalize_reward(dataset.rewards) if normalizer else dataset.rewards).astype(
        np.float64
    )
    counts = np.bincount(dataset.episodes[dataset.steps], minlength=dataset.episodes[-1] + 1).clip(1)
    beyond = np.bincount(dataset.episodes, rewards) / counts * (np.bincount(dataset.episodes, dataset.terminated) == 0)
    lasts = dataset.steps[np.diff(dataset.episodes[dataset.steps], append=-1) != 0]
    rewards[lasts] += model.gamma / max(1 - model.gamma, 1e-3) * beyond[dataset.episodes[lasts]]
    returns = torch.as_tensor(
        _discounted(dataset, model.gamma, True, rewards), dtype=torch.float32, device=model.device
    )

    def error() -> torch.Tensor:
        rows = examples.draw(_BATCH_SIZE)
        return mse_loss(model.policy.predict_values(examples.seen(model, rows)).flatten(), returns[rows])

    acting = set(map(id, acting_parameters(model.policy)))
    _fit((each for each in model.policy.parameters() if id(each) not in acting), error, steps)


def record_fit(model: Any, examples: Examples) -> None:
    """Logs how well the policy predicts the held-out actions: the share of choices, and of the variance of the rest."""
    if not len(rows := examples.held_out):
        return
    policy, space, discrete = model.policy, model.action_space, len(choices(model.action_space))
    policy.set_training_mode(False)
    with torch.no_grad():
        parts = [
            policy._predict(examples.seen(model, own), deterministic=True)
            for own in np.split(rows, range(1024, len(rows), 1024))
        ]
    predicted, actions = torch.cat(parts).cpu().numpy().reshape(-1, *space.shape), examples.labels[rows]
    if isinstance(space, spaces.Box):
        predicted = policy.unscale_action(predicted) if policy.squash_output else predicted.clip(space.low, space.high)
    errors = predicted.reshape(actions.shape) - actions
    if discrete:
        model.logger.record("demonstrations/held_out_accuracy", float((errors[:, :discrete] == 0).mean()))
    if np.ptp(actions[:, discrete:], axis=0).any():
        variance = actions[:, discrete:].var(axis=0).sum()
        model.logger.record(
            "demonstrations/held_out_r2", float(1 - np.square(errors[:, discrete:]).mean(axis=0).sum() / variance)
        )
