"""The base of the fused SB3 subclasses. They keep SB3's torch policy, whose parameters are views of flat arrays."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from pipeline.engines.callbacks import listed, need_every_step
from pipeline.engines.fused.columns import Columns
from pipeline.engines.fused.flat_envs import FlatEnvs, read_only
from pipeline.envs.vec_env.group import Info


class FusedAlgorithm(BaseAlgorithm):
    _NOT_PICKLED: tuple[str, ...] = ("columns", "flat_envs", "heartbeats")
    hooks = 0  # as `methods.calls` has them
    mask_size = 0
    needs_final_masks = False
    skips_reset_steps = True

    def _setup_model(self) -> None:
        given = self.policy_kwargs
        self.policy_kwargs = given | {"optimizer_class": _no_optimiser}  # torch's costs seconds of imports
        super()._setup_model()  # type: ignore[safe-super]
        self.policy_kwargs = given
        self.generator = np.random.default_rng(self.seed)
        self._flatten()

    def _flatten(self) -> None:
        """Moves the policy's parameters into the kernels' arrays."""
        self.columns = Columns(self.observation_space)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._NOT_PICKLED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restores the model and flattens it again, since a pickle forgets that the parameters share an array."""
        vars(self).update(state)
        self._flatten()

    def _setup_learn(self, total_timesteps: int, callback: Any = None, *arguments: Any, **options: Any) -> Any:
        result = super()._setup_learn(total_timesteps, callback, *arguments, **options)
        self.has_step_callbacks = need_every_step(callback)
        self.heartbeats = [
            each.heartbeat for each in listed(callback) if hasattr(each, "heartbeat") and not self.has_step_callbacks
        ]
        self.flat_envs = FlatEnvs(self, self.columns, self.mask_size, self.keeps_infos)
        return result

    @property
    def keeps_infos(self) -> bool:
        return self.has_step_callbacks

    def step_locals(self, infos: dict[int, Info], **actions: np.ndarray) -> dict[str, Any]:
        """Returns copies of the step's values, by SB3's names. The caller must apply any change to `rewards`."""
        envs, state, shape = self.flat_envs, self.flat_envs.state, (-1, *(self.action_space.shape or ()))
        for env, info in envs.endings.items():
            final = envs.as_observed(state.reached[env][None], envs.final_observation(env)[None])
            info["terminal_observation"] = {k: v[0] for k, v in final.items()} if isinstance(final, dict) else final[0]
        return {
            "new_obs": envs.as_observed(state.stacked, state.observations),
            "rewards": state.rewards.copy(),
            "dones": read_only(state.dones.copy()),
            "infos": list(infos.values()),
            **{name: read_only(values.reshape(shape)) for name, values in actions.items()},
        }

    def current_learning_rate(self) -> float:
        rate = float(self.lr_schedule(self._current_progress_remaining))
        self.logger.record("train/learning_rate", rate)
        return rate

    def record(self, **values: Any) -> None:
        record = self.logger.record
        for name, value in values.items():
            record(f"train/{name}", value)


def _no_optimiser(*_: Any, **__: Any) -> None:
    return None
