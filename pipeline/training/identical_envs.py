"""Notices when parallel envs have become copies of each other in training, and finds the cause."""

from collections import deque
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from pipeline.envs.spaces import Batch, unbatch
from pipeline.seeds import globals_preserved

_LOOKS = 5
_LEAST_EPISODES = 10
_LEAST_SAMPLES = 200

_CAUSES = {
    "dead": "The cause is dead units, not seeding: a whole ReLU layer of the policy gives zero for every "
    "observation, so the policy cannot see the env. Lower algo.learning_rate, set env.normalize=true, or use "
    "algo.policy_kwargs.activation_fn=tanh.",
    "saturated": "The cause is a saturated policy, not seeding: it no longer explores. Unless it has solved the "
    "task, raise its exploration (such as algo.ent_coef), lower algo.learning_rate, or set env.normalize=true.",
    "env": "The cause is the env: the policy's actions vary, but the observations do not. Check that reset() "
    "calls super().reset(seed=seed), and that the instances share no state.",
}


class IdenticalEnvsDetector:
    """Call `look` now and then. It answers once at most."""

    def __init__(self, model: BaseAlgorithm) -> None:
        self._model = model
        self._seen: deque[Batch] = deque(maxlen=_LOOKS)
        self._is_done = not hasattr(model.policy, "predict")  # with several agents, there is no single policy to test

    def look(self) -> str | None:
        model = self._model
        if self._is_done or model.n_envs < 2 or (latest := model._last_obs) is None:
            return None
        parts: Any = latest if isinstance(latest, dict) else {"": latest}
        self._seen.append({key: part.copy() for key, part in parts.items()})
        same_views = all((part == part[0]).all() for batch in self._seen for part in batch.values())
        if len(self._seen) < _LOOKS or not (same_views or self._same_results()):
            return None
        # Equal results alone prove nothing: a solved CartPole gives them, and so does an unsolved MountainCar.
        if not (cause := self._cause(same_views)):
            self._seen.clear()
            return None
        self._is_done = True
        what = "see identical observations" if same_views else "give identical results"
        return f"by step {model.num_timesteps:,}, all {model.n_envs} parallel envs {what}. {_CAUSES[cause]}"

    def _same_results(self) -> bool:
        count = min(100, max(_LEAST_EPISODES, self._model.n_envs))
        episodes = list(self._model.ep_info_buffer or ())[-count:]
        return len(episodes) == count and len({(episode["r"], episode["l"]) for episode in episodes}) == 1

    def _cause(self, same_views: bool) -> str | None:
        model = self._model
        pooled = {key: np.concatenate([batch[key] for batch in self._seen]) for key in self._seen[0]}
        rows = _LOOKS * model.n_envs
        alive: dict[torch.nn.Module, bool] = {}

        def note(unit: torch.nn.Module, _: Any, output: torch.Tensor) -> None:
            alive[unit] = alive.get(unit, False) or bool(output.any())

        hooks = [unit.register_forward_hook(note) for unit in model.policy.modules() if type(unit) is torch.nn.ReLU]
        was_training = model.policy.training
        try:
            with globals_preserved():
                repeats = -(-_LEAST_SAMPLES // rows) + 1
                draws = np.array([model.policy.predict(unbatch(pooled))[0] for _ in range(repeats)])
        finally:
            model.policy.set_training_mode(was_training)
            for hook in hooks:
                hook.remove()
        if not all(alive.values()):
            return "dead"
        explores_anyway = getattr(model, "exploration_rate", 0) or model.action_noise or model.use_sde
        # Where the envs see the same, it is enough that each observation always gets the same action.
        is_constant = np.allclose(draws, draws[0] if same_views else draws[0, 0], atol=1e-3)
        if is_constant:
            return "saturated" if same_views or not explores_anyway else None
        return "env" if same_views else None
