"""The model that trains all policies at once. It counts a step for each joint step of an env."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from pipeline.agent.mapping import mean_returns, score_key
from pipeline.algos.multi_agent.policy_group import PolicyGroup
from pipeline.algos.policy_learner import PolicyLearner
from pipeline.envs.multi_agent import ACTS_NEXT, RETURNS, TURN
from pipeline.envs.vec import SeededVecEnv
from pipeline.spec import TEAM

_SHARED = ("learning_rate", "n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm", "device")


class MultiAgentLearner(OnPolicyAlgorithm):
    """Each policy learns from its own agents' steps, and sees the others as part of the env."""

    def __init__(self, env: VecEnv, learners: dict[str, PolicyLearner]) -> None:
        first = next(iter(learners.values())).model
        arguments = {name: getattr(first, name) for name in _SHARED}
        self.learners = learners
        arguments |= {"use_sde": False, "sde_sample_freq": -1, "stats_window_size": first._stats_window_size}
        super().__init__(type(first.policy), env, **arguments)

    def _setup_model(self) -> None:
        envs: Any = self.env.unwrapped  # type: ignore[union-attr]
        self._groups = [PolicyGroup(learner, envs.own_spaces[0], self.n_envs) for learner in self.learners.values()]
        self._policy_agents = {name: learner.agents for name, learner in self.learners.items()}
        self.policy = torch.nn.ModuleDict({f"policy:{name}": m.model.policy for name, m in self.learners.items()})  # type: ignore[assignment]
        self.rollout_buffer = None  # type: ignore[assignment]

    def _setup_learn(self, *arguments: Any, **options: Any) -> Any:
        before = self._last_obs
        result = super()._setup_learn(*arguments, **options)
        if self._last_obs is not before:  # the envs were reset
            envs: Any = self.env.unwrapped  # type: ignore[union-attr]
            acting = np.array([info[TURN][ACTS_NEXT] for info in envs.reset_infos], bool)
            for group in self._groups:
                group.start(self._last_obs, acting)  # type: ignore[arg-type]
        return result

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        callback.on_rollout_start()
        for _ in range(n_rollout_steps):
            self._step(env.unwrapped)  # type: ignore[arg-type]
            if not callback.on_step():
                return False
        callback.on_rollout_end()
        return True

    def _step(self, envs: SeededVecEnv) -> None:
        actions: Any = np.array([{} for _ in range(self.n_envs)])
        for group in self._groups:
            group.act(actions)
        batch: Any
        batch, _, dones, infos = envs.step(actions)
        turns = np.array([info[TURN] for info in infos])
        last = {key: part.copy() for key, part in batch.items()} if dones.any() else batch
        for env in np.flatnonzero(dones):
            turns[env, ACTS_NEXT] = envs.reset_infos[env][TURN][ACTS_NEXT]
            for key, part in infos[env]["terminal_observation"].items():
                last[key][env] = part
            means = mean_returns(infos[env][RETURNS], self._policy_agents)
            infos[env]["episode"] |= means | {"r": means.get(score_key(TEAM), 0.0)}
            self._update_info_buffer([infos[env]], dones[[env]])
        for group in self._groups:
            group.record(turns, last, batch)
        self._last_obs = batch
        self.num_timesteps += self.n_envs

    def train(self) -> None:
        for (name, learner), group in zip(self.learners.items(), self._groups, strict=True):
            learner.model._current_progress_remaining = self._current_progress_remaining
            group.learn()
            for key, value in learner.model.logger.name_to_value.items():
                self.logger.record(key.replace("/", f"/{name}/", 1), value)
