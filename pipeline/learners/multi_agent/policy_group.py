"""The agents that share a policy, in all the parallel envs. A slot is one of them in one env."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from pipeline.agent.manifest import Stack
from pipeline.agent.mixed_actions import add_masks, has_masks
from pipeline.agent.preprocessing import FrameStacker, moments_of
from pipeline.engines.samples import Samples
from pipeline.envs.actions import action_adapter, choices
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, REWARD, TERMINATED, TRUNCATED
from pipeline.envs.spaces import Batch, ObservationAdapter, unbatch
from pipeline.envs.vec_env.seeded import NaNAction
from pipeline.learners.multi_agent.actor_critic import ActorCritic, Context, actor_critic_of
from pipeline.learners.multi_agent.central_critic import CentralCritic
from pipeline.learners.multi_agent.gae import Trajectories, compute_gae
from pipeline.learners.multi_agent.observed import Observed, keys_of
from pipeline.learners.policy_learner import PolicyLearner
from pipeline.learners.unit_free import VecNormalizeUnitFree


class _Step(NamedTuple):
    """One step. Observations and actions cover only the slots that acted or were truncated, and the rest cover all."""

    observations: Batch
    actions: np.ndarray
    final_observations: Batch | None
    acted: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class PolicyGroup:
    """Trains one policy: call `act` and `record` in turn, then `learn`. Only slots that act update the statistics."""

    # For a group from an earlier release's resume state, too.
    context, _mask_size = Context(), 0

    def __init__(self, learner: PolicyLearner, joint_space: spaces.Dict, n_envs: int) -> None:
        self._learner, self._normalizer, self._slots = learner, learner.normalizer, n_envs * len(learner.agents)
        self._actor_critic: ActorCritic = _actor_critic(learner, joint_space, self._slots)
        if isinstance(self._actor_critic, Context):
            self.context = self._actor_critic
        self._actions = action_adapter(learner.own_spaces[1], learner.rescales_actions)
        parts = ObservationAdapter(learner.own_spaces[0]).parts
        self._mask_size = sum(choices(self._actions.space)) * has_masks(learner.model.observation_space)
        self._columns = [list(joint_space).index(agent) for agent in learner.agents]
        keys = [keys_of(agent, joint_space) for agent in learner.agents]
        self._keys = {key: [own[key] for own in keys] for key in parts}
        stack = next((step for step in learner.preprocessing if isinstance(step, Stack)), None)
        self._stacker = stack and FrameStacker(stack, {key: part.space for key, part in parts.items()}, self._slots)
        self._steps: list[_Step] = []

    def start(self, observed: Observed, acting: np.ndarray) -> None:
        self._steps = []
        self._end(np.ones(self._slots, bool))
        self._observe(observed, acting[:, self._columns].ravel())

    def act(self, joint_actions: np.ndarray) -> None:
        """Samples actions for the group's agents, and writes them into each env's dict."""
        model, agents = self._learner.model, self._learner.agents
        if model.use_sde and len(self._steps) % (model.sde_sample_freq if model.sde_sample_freq > 0 else 2**62) == 0:
            self._actor_critic.reset_noise(self._slots)
        actions = self._taken = self._actor_critic.sample_actions(self._seen)
        if isinstance(space := self._actions.space, spaces.Box):
            if np.isnan(actions).any():
                raise NaNAction("an action is NaN, so the env was not stepped")
            actions = actions.reshape(-1, *space.shape)
            actions = model.policy.unscale_action(actions) if model.policy.squash_output else actions
            actions = actions.clip(space.low, space.high)
        else:
            actions = actions.astype(np.int64)
        for slot, action in enumerate(self._actions.to_env(actions)):
            joint_actions[slot // len(agents)][agents[slot % len(agents)]] = action

    def record(self, turns: np.ndarray, last: Observed, now: Observed) -> None:
        """Stores a step. `last` is what the step led to, and `now` is what the envs show after any reset."""
        turn = turns[:, :, self._columns].transpose(1, 0, 2).reshape(-1, self._slots)
        acted, terminated, truncated = self._acting, turn[TERMINATED] > 0, turn[TRUNCATED] > 0
        self.context.have_acted(acted)
        final = None
        if truncated.any():
            final = _rows(
                self._completed(self._normalized(self._stacked(last.batch, truncated)), last, False), truncated
            )
        taken = _rows(self._seen, acted), self._taken[acted]
        self._steps.append(_Step(*taken, final, acted, self._scaled(turn[REWARD]), terminated, truncated))
        self._end(terminated | truncated)
        self._observe(now, turn[ACTS_NEXT] > 0)

    def learn(self) -> None:
        if (samples := self.samples()) and len(samples.returns) >= 1 + self._learner.model.normalize_advantage:
            self._actor_critic.take(samples)
            self._learner.model.train()

    def samples(self) -> Samples | None:
        """Returns the steps since the last call whose outcome is known. The others wait for the next call."""
        steps, self._steps, actor_critic = self._steps, [], self._actor_critic
        acted, rewards, terminated, truncated = (np.array(column) for column in list(zip(*steps, strict=True))[3:])
        if not acted.any():
            return None
        observations, actions = _joined([s.observations for s in steps]), np.concatenate([s.actions for s in steps])
        values, final_values = np.zeros(acted.shape, np.float32), np.zeros(acted.shape, np.float32)
        values[acted] = actor_critic.values_of(observations)
        if truncated.any():  # a time limit is no ending, so what would have followed is estimated
            final_values[truncated] = actor_critic.values_of(_joined([s.final_observations for s in steps]))
        next_values = np.where(self._acting, actor_critic.values_of(self._seen), np.nan)
        trajectories = Trajectories(acted, values, rewards, terminated | truncated, final_values)
        model = self._learner.model
        by_step = compute_gae(trajectories, next_values, model.gamma, model.gae_lambda)
        advantages, is_known = (each[acted] for each in by_step)
        if not is_known.all():
            self._steps = [_pending(trajectories, observations, actions, np.flatnonzero(~is_known))]
        observations, actions = _rows(observations, is_known), actions[is_known]
        advantages, values = advantages[is_known], values[acted][is_known]
        if not is_known.any():
            return None
        log_probs = actor_critic.log_probs_of(observations, actions)
        seen: Any = unbatch(observations) if len(observations) == 1 else observations
        return Samples(seen, actions, values, log_probs, advantages, advantages + values)

    def _observe(self, observed: Observed, acting: np.ndarray) -> None:
        seen = self._stacked(observed.batch, acting)
        if self._normalizer and self._normalizer.norm_obs and acting.any():
            for key, moments in moments_of(self._normalizer).items():
                moments.update(seen[key][acting])
        self._seen, self._acting = self._completed(self._normalized(seen), observed, True), acting

    def _completed(self, seen: Batch, observed: Observed, is_new: bool) -> Batch:
        """Returns the observations with the masks added, and whatever else the model needs."""
        extras = self.context.extras(observed, seen, is_new)
        if self._mask_size:
            seen = add_masks(unbatch(seen), observed.masks(self._learner.agents, self._mask_size))
        return seen | extras

    def _stacked(self, batch: Batch, fresh: np.ndarray) -> Batch:
        by_agent = {key: np.stack([batch[own] for own in keys], 1) for key, keys in self._keys.items()}
        seen = {key: part.reshape(self._slots, *part.shape[2:]) for key, part in by_agent.items()}
        return self._stacker(seen, fresh) if self._stacker else seen

    def _normalized(self, seen: Batch) -> Batch:
        if not (self._normalizer and self._normalizer.norm_obs):
            return seen
        normalizer: Any = self._normalizer
        scaled = {key: normalizer._normalize_obs(seen[key], each) for key, each in moments_of(normalizer).items()}
        return seen | {key: part.astype(np.float32) for key, part in scaled.items()}

    def _scaled(self, rewards: np.ndarray) -> np.ndarray:
        if not ((normalizer := self._normalizer) and normalizer.norm_reward):
            return rewards
        normalizer.returns = np.where(self._acting, normalizer.returns * normalizer.gamma, normalizer.returns) + rewards
        # In a game, an agent may be paid only on the others' turns. With no prior, those rewards must set the scale.
        counted = self._acting | (rewards != 0) if isinstance(normalizer, VecNormalizeUnitFree) else self._acting
        if counted.any():
            normalizer.ret_rms.update(normalizer.returns[counted])
        return normalizer.normalize_reward(rewards)

    def _end(self, slots: np.ndarray) -> None:
        self.context.have_ended(slots)
        if self._stacker:
            self._stacker.reset(slots)
        if self._normalizer:
            self._normalizer.returns[slots] = 0


def _actor_critic(learner: PolicyLearner, joint_space: spaces.Dict, slots: int) -> Any:
    if hasattr(learner.model.policy, "lstm_actor"):
        from pipeline.learners.multi_agent import recurrent  # sb3-contrib is slow to import

        is_fused = isinstance(learner.model, ActorCritic)
        kind = recurrent.FusedRecurrentActorCritic if is_fused else recurrent.RecurrentActorCritic
        return kind(learner.model, slots)
    return CentralCritic(learner, joint_space) if learner.critic else actor_critic_of(learner.model)


def _pending(trajectories: Trajectories, observations: Batch, actions: np.ndarray, rows: np.ndarray) -> _Step:
    """Returns one step that holds the last action of each slot that awaits its turn, and its rewards since then."""
    steps, slots = (index[rows] for index in np.nonzero(trajectories.acted))
    rows, none = rows[np.argsort(slots)], np.zeros(trajectories.acted.shape[1], bool)
    acted, reward_sum = none.copy(), np.zeros(len(none))
    acted[slots] = True
    reward_sum[slots] = [trajectories.rewards[step:, slot].sum() for step, slot in zip(steps, slots, strict=True)]
    return _Step(_rows(observations, rows), actions[rows], None, acted, reward_sum, none, none)


def _rows(batch: Batch, rows: np.ndarray) -> Batch:
    return {key: part[rows] for key, part in batch.items()}


def _joined(batches: list[Any]) -> Batch:
    present = [batch for batch in batches if batch]
    return {key: np.concatenate([batch[key] for batch in present]) for key in present[0]}
