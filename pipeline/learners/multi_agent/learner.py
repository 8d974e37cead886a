"""The model that trains all policies at once. It counts a step for each joint step of an env."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from pipeline.agent.mapping import mean_returns, score_key
from pipeline.agent.policy import Policy
from pipeline.engines.callbacks import HYPERPARAMETERS, need_every_step
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, INFOS, MASKS, RETURNS, REWARD, STATE, TURN
from pipeline.envs.spaces import Batch
from pipeline.envs.vec_env.group import Info
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import RunError
from pipeline.learners.multi_agent.central_critic import models_with
from pipeline.learners.multi_agent.observed import Observed
from pipeline.learners.multi_agent.policy_group import PolicyGroup
from pipeline.learners.multi_agent.selfplay import SelfPlay, Version
from pipeline.learners.policy_learner import PolicyLearner
from pipeline.spec import TEAM, JobSpec
from pipeline.usercode import UserCode

_SHARED = ("learning_rate", "n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm", "device")
_OF_THE_POLICIES = (*HYPERPARAMETERS, "gamma", "gae_lambda", "normalize_advantage", "_n_updates")


class MultiAgentLearner(OnPolicyAlgorithm):
    """Each policy learns from its own agents' steps, and sees the others as part of the env.

    To a callback it is one model: a hyperparameter is read from the first policy, and is set on all.
    """

    # For a learner from an earlier release's resume state, too.
    selfplay: SelfPlay | None = None
    _shared: Sequence[str] = ()

    def __init__(self, env: VecEnv, learners: dict[str, PolicyLearner], spec: JobSpec, code: UserCode) -> None:
        first = next(iter(learners.values())).model
        arguments = {name: getattr(first, name) for name in _SHARED}
        self.learners, self._algo, self._code = learners, spec.algo, code
        uses = {MASKS: spec.algo.adds_masks, STATE: spec.algo.has_central_critic}
        self._shared = [key for key, is_used in uses.items() if is_used]
        if spec.selfplay.is_on:
            self.selfplay = SelfPlay(spec, env.unwrapped.own_spaces, env.num_envs)  # type: ignore[attr-defined]
        arguments |= {"use_sde": False, "sde_sample_freq": -1, "stats_window_size": first._stats_window_size}
        super().__init__(type(first.policy), env, **arguments)

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_POLICIES:
            raise AttributeError(f"with several agents, the model has no attribute {name!r}")
        return getattr(models_with(name, next(iter(self.learners.values())))[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OF_THE_POLICIES:
            for model in (each for learner in self.learners.values() for each in models_with(name, learner)):
                setattr(model, name, value)
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restores the learner, less an earlier release's hyperparameters, which would hide the policies' own."""
        vars(self).update({name: value for name, value in state.items() if name not in _OF_THE_POLICIES})

    def predict(self, *_: Any, **__: Any) -> Any:
        raise RunError("with several agents, a callback cannot call model.predict. Use pipeline.load_agent instead.")

    def _setup_model(self) -> None:
        envs: Any = self.env.unwrapped  # type: ignore[union-attr]
        self._groups = [PolicyGroup(learner, envs.own_spaces[0], self.n_envs) for learner in self.learners.values()]
        self._policy_agents = {name: learner.agents for name, learner in self.learners.items()}
        self.policy = torch.nn.ModuleDict({f"policy:{name}": m.model.policy for name, m in self.learners.items()})  # type: ignore[assignment]
        self.rollout_buffer = None  # type: ignore[assignment]

    def _setup_learn(self, total_timesteps: int, callback: Any = None, *arguments: Any, **options: Any) -> Any:
        envs: Any = self.env.unwrapped  # type: ignore[union-attr]
        self._has_step_callbacks = need_every_step(callback)
        before, shared = self._last_obs, [*self._shared, *[INFOS] * self._has_step_callbacks]
        if shared:
            envs.apply(lambda env: env.unwrapped.share(shared))
        result = super()._setup_learn(total_timesteps, callback, *arguments, **options)
        if self._last_obs is not before:  # the envs were reset
            observed = Observed(self._last_obs, list(envs.reset_infos))  # type: ignore[arg-type]
            acting = np.array([info[TURN][ACTS_NEXT] for info in observed.infos], bool)
            learning = self._learning(observed, acting, started=range(self.n_envs))
            for group in self._groups:
                group.start(observed, learning)
        return result

    def _learning(self, observed: Observed, acting: np.ndarray, started: Iterable[int]) -> np.ndarray:
        """Returns flags for the agents that act next and are played by the learner, not by a past version."""
        if not self.selfplay:
            return acting
        for env in started:
            self.selfplay.start_episode(env)
        self._next_turn = observed, acting
        return acting & self.selfplay.is_learner

    def _frozen(self) -> Version:
        snapshots = ((learner.agents, learner.snapshot(self._algo)) for learner in self.learners.values())
        policies = ((agents, Policy(each.manifest, each.tensors, self._code)) for agents, each in snapshots)
        return {agent: policy for agents, policy in policies for agent in agents}

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        callback.on_rollout_start()
        if self.selfplay:
            self.selfplay.start_rollout(self.num_timesteps, self._frozen)
        for step in range(n_rollout_steps):
            if not self._step(env.unwrapped, callback, step):  # type: ignore[arg-type]
                return False
        callback.on_rollout_end()
        return True

    def _step(self, envs: SeededVecEnv, callback: BaseCallback, step: int) -> bool:
        """Takes one joint step in every env. Returns False if the callback asks to stop."""
        actions: Any = np.array([{} for _ in range(self.n_envs)])
        for group in self._groups:
            group.act(actions)
        if self.selfplay:
            self.selfplay.act(actions, *self._next_turn)
        batch: Any
        batch, _, dones, infos = envs.step(actions)
        turns = np.array([info[TURN] for info in infos])
        last = {key: part.copy() for key, part in batch.items()} if dones.any() else batch
        now, ended = Observed(batch, list(infos)), np.flatnonzero(dones).tolist()
        for env in ended:
            now.infos[env] = envs.reset_infos[env]
            turns[env, ACTS_NEXT] = now.infos[env][TURN][ACTS_NEXT]
            for key, part in infos[env]["terminal_observation"].items():
                last[key][env] = part
            self._report_episode(env, infos[env], list(envs.own_spaces[1]))  # type: ignore[call-overload]
        turns[:, ACTS_NEXT] = self._learning(now, turns[:, ACTS_NEXT] > 0, ended)
        self.num_timesteps += self.n_envs
        if self._has_step_callbacks:
            means = turns[:, REWARD].mean(axis=1).astype(np.float32)
            names = _step_locals(batch, means, dones, infos, actions)
            callback.update_locals(names | {"n_steps": step, "n_rollout_steps": self.n_steps})
        goes_on = callback.on_step()
        if self._has_step_callbacks:
            turns[:, REWARD] += (names["rewards"] - means)[:, None]
        for group in self._groups:
            group.record(turns, Observed(last, infos), now)
        self._last_obs = batch
        return goes_on

    def _report_episode(self, env: int, info: Info, agents: list[Any]) -> None:
        """Logs a finished episode's mean returns, leaving out the agents that past versions played."""
        returns = info[RETURNS]
        if self.selfplay:
            returns = {a: returns[a] for a in itertools.compress(agents, self.selfplay.is_learner[env]) if a in returns}
        means = mean_returns(returns, self._policy_agents)
        info["episode"] |= means | {"r": means.get(score_key(TEAM), 0.0)}
        self._update_info_buffer([info], np.ones(1, bool))

    def train(self) -> None:
        for (name, learner), group in zip(self.learners.items(), self._groups, strict=True):
            learner.model._current_progress_remaining = self._current_progress_remaining
            group.learn()
            for key, value in (learner.model.logger.name_to_value | group.context.metrics()).items():
                self.logger.record(key.replace("/", f"/{name}/", 1), value)


def _step_locals(
    batch: Batch, rewards: np.ndarray, dones: np.ndarray, infos: list[Info], actions: np.ndarray
) -> dict[str, Any]:
    """Returns a joint step's values by SB3's names, with a row for each env. Only `rewards` may be written into."""
    new_obs, dones = {key: part.copy() for key, part in batch.items()}, dones.copy()
    for array in (*new_obs.values(), dones, actions):
        array.setflags(write=False)
    taken = {"actions": actions, "clipped_actions": actions}
    return {"new_obs": new_obs, "rewards": rewards.copy(), "dones": dones, "infos": infos, **taken}
