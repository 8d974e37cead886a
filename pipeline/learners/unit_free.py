"""A `VecNormalize` whose results do not depend on the units of the observations and the rewards."""

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from pipeline.agent.preprocessing import LEAST_RETURN_SPREAD, moments_of, observation_scale
from pipeline.envs.spaces import unbatch
from pipeline.learners.reset_steps import VecNormalizeRealSteps

_NO_SAMPLES = 1e-100  # a count that weighs nothing, and can still be divided by


class UnitFreeMoments(RunningMeanStd):
    """Running moments of the samples alone, in float64. SB3's start from a mean of 0 and a variance of 1."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__(_NO_SAMPLES, shape)
        self.var = np.zeros(shape)

    def update(self, arr: np.ndarray) -> None:
        super().update(arr.astype(np.float64))


class VecNormalizeUnitFree(VecNormalizeRealSteps):
    """It has no prior and no epsilon. An `epsilon` of zero is what tells the fused engine and a stored agent so."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.epsilon, self.ret_rms = 0.0, UnitFreeMoments()
        if self.norm_obs:
            moments: Any = {key: UnitFreeMoments(each.mean.shape) for key, each in moments_of(self).items()}
            self.obs_rms = unbatch(moments)

    def _normalize_obs(self, obs: np.ndarray, obs_rms: RunningMeanStd) -> np.ndarray:
        scale = observation_scale(obs_rms.mean, obs_rms.var, self.epsilon)
        return np.clip((obs - obs_rms.mean) / scale, -self.clip_obs, self.clip_obs)

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        if self.norm_reward:
            scale = max(np.sqrt(self.ret_rms.var), LEAST_RETURN_SPREAD * abs(self.ret_rms.mean)) or np.inf
            reward = np.clip(reward / scale, -self.clip_reward, self.clip_reward)
        return reward.astype(np.float32)
