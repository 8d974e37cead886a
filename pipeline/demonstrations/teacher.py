"""Has a rule or a stored agent demonstrate in the env. Under DAgger it labels the steps that the learner takes."""

from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.agent.agent import Agent
from pipeline.agent.policy import Policy
from pipeline.demonstrations.conversion import Conversion, Dataset, dataset_of
from pipeline.demonstrations.log import Log
from pipeline.envs import signals
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.sensors import sensed
from pipeline.errors import InputError, RunError
from pipeline.evaluation.baseline import pinned_folder
from pipeline.evaluation.players import Player, PolicyPlayer
from pipeline.evaluation.rules import RulePlayer
from pipeline.spec import JobSpec, wrappers_key
from pipeline.usercode import UserCode

_LONGEST_EPISODE = 10_000


def demonstrate(
    env: gym.Env, spec: JobSpec, code: UserCode, steps: int, seed: int, student: Policy | None = None
) -> tuple[Dataset, np.ndarray]:
    """Plays that many steps, in which the student acts if there is one. Returns them, and the teacher's action in each.

    Each step in the dataset has the action that was taken.
    """
    reference, wrapped = str(spec.train.demonstrations), (env.observation_space, env.action_space)
    folder, own = pinned_folder(reference), signals.own_spaces(env)
    teacher = _stored_teacher(Agent.load(folder), spec) if folder else RulePlayer(reference, code=code)
    conversion = None if folder else Conversion(spec.env, code, own)
    learner = PolicyPlayer(student, deterministic=True) if student else None

    def label(observation: Any) -> np.ndarray:
        teacher.observe(0, sensed(env) if conversion else observation, env)
        action = teacher.act()[0]
        try:
            row = signals.row_of((own if conversion else wrapped)[1], action)
            row = np.reshape(row, signals.width(own[1])) if conversion else row
        except (LookupError, TypeError, ValueError):
            row = np.array([np.nan])
        if not np.isfinite(row).all():
            raise RunError(f"train.demonstrations: {reference} gave {action!r:.80}, which is no action in {own[1]}.")
        return conversion.wrapped_actions(row) if conversion else row

    rows, labels, episode = list[tuple[Any, ...]](), [], 0
    while len(rows) - episode < steps:
        for player in filter(None, [teacher, learner]):
            player.reset()
        observation, _ = env.reset(seed=None if episode else seed)
        for _ in range(min(_LONGEST_EPISODE, steps - (len(rows) - episode))):
            seen = signals.row_of(wrapped[0], observation)
            labels.append(taken := label(observation))
            if learner:
                learner.observe(0, observation, env)
                taken = signals.row_of(wrapped[1], learner.act()[0])
            observation, reward, terminated, truncated, _ = env.step(signals.values_of(wrapped[1], taken))
            rows.append((seen, taken, float(reward), bool(terminated), episode))
            if terminated or truncated:
                break
        labels.append(none := np.full_like(labels[-1], np.nan))
        rows.append((signals.row_of(wrapped[0], observation), none, np.nan, False, episode))
        episode += 1
    find_statistics(env).running = False  # or training would report the episode that was cut short
    log = Log(*map(np.array, zip(*rows, strict=True)))
    taught = dataset_of(log._replace(actions=np.array(labels)), wrapped, spec.env.rescale_actions)
    return dataset_of(log, wrapped, spec.env.rescale_actions), taught.actions


def _stored_teacher(agent: Agent, spec: JobSpec) -> Player:
    if (
        agent.is_multi_agent
        or agent.wrapper_state
        or agent.manifest.wrappers_key != wrappers_key(spec.env, spec.sources)
    ):
        fix = "Use the same, or write a log of it with the command trace."
        raise InputError.of(
            "train.demonstrations", f"the agent has other env.wrappers, or some that have learned. {fix}"
        )
    return PolicyPlayer(agent.policy, deterministic=True)
