"""Keeps demonstrations in an off-policy algorithm's batches, as RLPD does (Ball et al., 2023)."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

from pipeline.agent.policy_kwargs import subclass_named_as
from pipeline.agent.preprocessing import moments_of
from pipeline.demonstrations.conversion import Dataset
from pipeline.envs.spaces import unbatch


class _WithDemonstrations(ReplayBuffer):
    demonstrations: ReplayBuffer
    share: float

    def sample(self, batch_size: int, env: Any = None) -> Any:
        drawn: list[Any] = [self.demonstrations.sample(count := int(self.share * batch_size), env)]
        drawn += [super().sample(batch_size - count, env)] if count < batch_size else []
        return drawn[0]._make(map(_joined, *drawn))


def _joined(*parts: Any) -> Any:
    if isinstance(parts[0], dict):
        return {key: _joined(*(each[key] for each in parts)) for key in parts[0]}
    return None if parts[0] is None else torch.cat(parts)


def keep_in_batches(model: Any, dataset: Dataset, steps: np.ndarray, share: float) -> None:
    """Gives the model's replay buffer a second one with those steps, from which that share of each batch is drawn."""
    has_next = np.append(np.diff(dataset.episodes) == 0, False)
    rows = steps[(has_next | dataset.terminated)[steps]]
    assert dataset.rewards is not None
    buffer, ends = model.replay_buffer, np.diff(dataset.episodes[rows], append=-1) != 0
    options = {name: getattr(buffer, name) for name in ("n_steps", "gamma") if hasattr(buffer, name)}
    own = type(buffer)(len(rows), model.observation_space, model.action_space, device=model.device, n_envs=1, **options)
    for name, at in (("observations", rows), ("next_observations", rows + has_next[rows])):
        observations = {key: part[at] for key, part in dataset.observations.items()}
        if hasattr(own, "origin"):  # the fused engine's buffer
            flat = model.columns.rows(unbatch(observations), np.float64)
            if name == "observations" and (normalizer := model.get_vec_normalize_env()) and normalizer.norm_obs:
                own.origin[:] = model.columns.rows(_means(normalizer, observations), np.float64)[0]
            observations = {"": flat - own.origin}
        for key, part in observations.items():
            stored = getattr(own, name)[key] if key else getattr(own, name)
            stored[...] = part.reshape(stored.shape)
    actions = dataset.actions[rows]
    if hasattr(model.policy, "actor"):
        actions = model.policy.scale_action(actions.reshape(-1, *model.action_space.shape))
    own.actions[:, 0], own.rewards[:, 0] = actions.reshape(len(rows), -1), dataset.rewards[rows]
    own.dones[:, 0], own.timeouts[:, 0], own.full = ends, ends & ~dataset.terminated[rows], True
    buffer.demonstrations, buffer.share = own, share
    if not hasattr(own, "origin"):
        kind: Any = type(buffer)
        buffer.__class__ = subclass_named_as(kind, _WithDemonstrations, kind)


def _means(normalizer: Any, observations: dict[str, np.ndarray]) -> Any:
    """Returns one observation with the normaliser's means, and with zeros for the parts that it leaves alone."""
    moments = moments_of(normalizer)
    return unbatch(
        {key: moments[key].mean[None] if key in moments else 0 * own[:1] for key, own in observations.items()}
    )
