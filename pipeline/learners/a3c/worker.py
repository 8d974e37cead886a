"""A worker runs an ordinary learner, whose optimiser leaves each gradient where it is."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from stable_baselines3.common.running_mean_std import RunningMeanStd

from pipeline.agent.preprocessing import moments_of
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import make_vec
from pipeline.learners.a3c.shared_gradients import Layout, SharedGradients
from pipeline.learners.build import Learner, build_learner, prepare_process
from pipeline.spec import JobSpec
from pipeline.usercode import UserCode


class Report(NamedTuple):
    """A worker sends this with each gradient. `without_gradient` names the parameters that have none."""

    steps: int
    without_gradient: list[str]
    episodes: list[dict[str, Any]]
    successes: list[Any]
    metrics: dict[str, Any]


def open_shared_gradients(learner: Learner, file: Path, layout: Layout | None = None) -> SharedGradients:
    moments: dict[str, RunningMeanStd] = {}
    for name, own in learner.learners.items():
        if normalizer := own.normalizer:
            moments[f"{name}/returns"] = normalizer.ret_rms
            seen = moments_of(normalizer) if normalizer.norm_obs else {}
            moments |= {f"{name}/observations/{key}": each for key, each in seen.items()}
    return SharedGradients(learner.model.policy, moments, file, layout)


class Worker:
    """The handler in a worker's process. Each request is for one gradient, and the last is for its envs to close."""

    def __init__(self, spec: JobSpec, code: UserCode, file: Path, layout: Layout) -> None:
        self._spec, self._code, self._file, self._layout = spec, code, file, layout
        self._model: Any = None
        self._held = ExitStack()

    def __call__(self, is_last: bool) -> Report | None:
        if is_last:
            self._held.close()
            return None
        if self._model is None:
            self._start()
        model, before = self._model, self._model.num_timesteps
        self._shared.read_weights()
        model.policy.zero_grad()
        model.collect_rollouts(model.env, self._callback, model.rollout_buffer, model.n_steps)
        model.train()
        logged = list(model.ep_info_buffer), list(model.ep_success_buffer), dict(model.logger.name_to_value)
        model.ep_info_buffer.clear()
        model.ep_success_buffer.clear()
        return Report(model.num_timesteps - before, self._shared.write_gradients(), *logged)

    def _start(self) -> None:
        spec, code = self._spec, self._code
        prepare_process(spec.seed)
        self._held.enter_context(code.active(*spec.sources))
        envs = self._held.enter_context(closing(make_vec(EnvFactory(spec.env, code), spec.seed)))
        learner = build_learner(spec, envs, code)
        for each in learner.learners.values():
            each.model.policy.optimizer = _NoStep()
        self._model, self._shared = learner.model, open_shared_gradients(learner, self._file, self._layout)
        self._shared.read_weights()  # the first observations are scaled by the shared statistics
        _, self._callback = self._model._setup_learn(spec.train.total_timesteps)


class _NoStep:
    param_groups: list[Any] = []

    def zero_grad(self) -> None:
        """Does nothing, since the worker has cleared the gradients."""

    def step(self) -> None:
        """Does nothing, since the job's own optimiser takes the step."""
