"""Starts a learner from its demonstrations."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from pipeline.agent.policy import Policy
from pipeline.demonstrations import cloning
from pipeline.demonstrations.cloning import Examples
from pipeline.demonstrations.conversion import Conversion, Dataset
from pipeline.demonstrations.log import read_log
from pipeline.demonstrations.replay import keep_in_batches
from pipeline.demonstrations.teacher import demonstrate
from pipeline.envs import signals
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.learners.build import Learner
from pipeline.seeds import derive
from pipeline.spec import JobSpec
from pipeline.usercode import UserCode

_DAGGER_ROUNDS = 4  # after a first one, in which the teacher acts


def in_one_env(function: Callable[[Any], Any], spec: JobSpec, envs: SeededVecEnv, code: UserCode) -> Any:
    """Calls the function with a single env. It uses a training env if it can, since an env may allow no other."""
    if not spec.env.is_native:
        return envs.apply(function, 0)[0]
    with closing(EnvFactory(spec.env, code)(derive(spec.seed, "demonstrations"))) as env:
        return function(env)


def start_from_demonstrations(learner: Learner) -> None:
    """Sets the normaliser and clones the policy. Then it fits an on-policy critic, or fills an off-policy buffer."""
    spec, model, traits = learner.spec, learner.model, learner.spec.algo.traits
    cloning.narrow_exploration(model)
    if path := spec.train.log_path:
        own = in_one_env(signals.own_spaces, spec, learner.envs, learner.code)
        dataset = Conversion(spec.env, learner.code, own).dataset(read_log(path, spec, own))
        learner.envs.ranges.add_rows(dataset.observations)
        examples = Examples(dataset, dataset.actions, spec, learner.envs.observation_space)
        cloning.set_statistics(model, examples.dataset)
        cloning.clone(model, examples, 0 if traits.is_offline else spec.train.cloning_steps)
    else:
        examples = _from_teacher(learner)
    if traits.is_offline:
        model.examples = examples  # type: ignore[attr-defined]
    else:
        cloning.record_fit(model, examples)
    if traits.has_replay_buffer:
        steps, share = (examples.training, 1.0) if traits.is_offline else (examples.dataset.steps, 0.5)
        keep_in_batches(model, examples.dataset, steps, share)
    elif examples.dataset.rewards is not None and not traits.is_offline:
        cloning.fit_critic(model, examples, spec.train.cloning_steps // 4)


def _from_teacher(learner: Learner) -> Examples:
    """DAgger (Ross et al., 2011): the clone plays, the teacher labels its steps, and it trains on all so far."""
    spec, model, played, labels = learner.spec, learner.model, list[Dataset](), list[np.ndarray]()
    is_alone = spec.algo.traits.is_offline and spec.algo.traits.has_replay_buffer  # it has no clone that could play
    rounds, student = 1 if is_alone else 1 + _DAGGER_ROUNDS, None
    for index in range(rounds):
        steps, seed = -(-spec.train.demonstration_steps // rounds), derive(spec.seed, f"demonstrations {index}")
        play = partial(demonstrate, spec=spec, code=learner.code, steps=steps, seed=seed, student=student)
        dataset, taught = in_one_env(play, spec, learner.envs, learner.code)
        learner.envs.ranges.add_rows(dataset.observations)
        played, labels = [*played, dataset], [*labels, taught]
        examples = Examples(Dataset.joined(played), np.concatenate(labels), spec, learner.envs.observation_space)
        if index < 2:  # the second round shows what a clone's mistakes lead to
            cloning.set_statistics(model, examples.dataset)
        cloning.clone(model, examples, 0 if is_alone else spec.train.cloning_steps // (1 if index == rounds - 1 else 4))
        (taken,) = (each.snapshot(spec.algo) for each in learner.learners.values())
        student = Policy(taken.manifest, taken.tensors, learner.code)
    return examples
