"""The seed-aware SB3 `VecEnv`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from pipeline.envs.actions import action_adapter
from pipeline.envs.batched.group import EnvBatch
from pipeline.envs.finite import not_finite
from pipeline.envs.make import EnvFactory
from pipeline.envs.multi_agent.adapter import STATE
from pipeline.envs.spaces import Batch, JointSpace, ObservationAdapter, unbatch
from pipeline.envs.state import survives_pickling
from pipeline.envs.vec_env.curriculum import Curriculum, set_attributes
from pipeline.envs.vec_env.env_list import EnvList
from pipeline.envs.vec_env.group import Info, StepArrays
from pipeline.envs.vec_env.ranges import ObservedRanges
from pipeline.envs.vec_env.subprocess_count import processes_for
from pipeline.envs.vec_env.workers import MakeGroup, start_workers
from pipeline.envs.wrappers.working_directory import own_folder
from pipeline.envs.wrappers.wrapper_state import Learned, State, restore
from pipeline.errors import InputError, NotFinite, RunError
from pipeline.seeds import MAX_ENVS, training_seeds

log = logging.getLogger(__name__)

_MASKS = "action_masks"  # the method that MaskablePPO calls
TOO_MANY_ENVS = f"only a batched env can have more than {MAX_ENVS:,}. Lower it, or see env.vec=native."


class NaNAction(RunError):
    """A policy gave a NaN action. It is raised before the step, so that the env is not blamed for it."""


class SeededVecEnv(VecEnv):
    """Envs with a random stream each, stepped here or, with `processes`, shared among that many processes.

    Some batched envs take a step to reset. `awaiting_reset` has the rows whose next step is such a one, and whose
    observation means nothing. `reset_steps` has those whose latest was. `steps` counts all others.
    """

    def __init__(self, factory: EnvFactory, seed: int, processes: int = 0, cores: int = 1) -> None:
        n_envs = factory.spec.n_envs
        if n_envs > MAX_ENVS and not factory.spec.is_native:
            raise InputError.of("env.n_envs", TOO_MANY_ENVS)
        seeds = training_seeds(seed, n_envs, factory.spec.is_native)
        make: MakeGroup = partial(EnvBatch, factory, cores) if factory.spec.is_native else partial(EnvList, factory)
        is_for_speed = factory.spec.vec == "auto" and not factory.spec.needs_own_process and processes > 1
        self.workers = start_workers(make, factory.code, seeds, processes, counts_this_one=is_for_speed)
        self.own_spaces: tuple[gym.Space, gym.Space] = self._call("own_spaces")[0]
        observations = ObservationAdapter(self.own_spaces[0])
        actions = action_adapter(self.own_spaces[1], factory.spec.rescale_actions)
        super().__init__(n_envs, observations.space, actions.space)
        self._factory, self._adapter, self.steps = factory, observations, 0
        self.cores, self.has_reset_steps = cores, self._call("awaiting_reset")[0] is not None
        self.awaiting_reset, self.reset_steps = np.zeros(n_envs, bool), np.zeros(n_envs, bool)
        self.closing_fault: str | None = None
        self.ranges = ObservedRanges(observations, n_envs)
        self._curriculum = Curriculum(factory.spec.curriculum)
        if isinstance(actions.space, JointSpace):
            agents = list(actions.space)
            self.apply(lambda env: env.unwrapped.order_agents(agents))  # type: ignore[attr-defined]
        self.continue_from(0)
        self.seed(seed)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Gives each env its own seed. SB3's `seed + i` would give seeds 0 and 1 all but one stream in common."""
        root = int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed
        self._seeds = list(training_seeds(root, self.num_envs, self._factory.spec.is_native))
        return self._seeds

    def continue_from(self, step: int) -> None:
        """Sets the count of steps, and the attributes that the curriculum has by then."""
        self.steps = step
        if values := self._curriculum.advance(step):
            self.apply(partial(set_attributes, values=values))

    def reset(self) -> VecEnvObs:
        batches, infos = zip(*self._call("reset", self._seeds, self._options), strict=True)
        self.reset_infos = [info for part in infos for info in part]
        self._reset_seeds()
        self._reset_options()
        self.awaiting_reset[:] = False
        self._require_finite_states(self.reset_infos)
        self._require_finite_batch(batch := _join_batches(batches))
        return unbatch(batch)

    def step_async(self, actions: np.ndarray) -> None:
        actions = np.asarray(actions)
        if actions.dtype.kind == "f" and np.isnan(actions).any():
            raise NaNAction("an action is NaN, so the env was not stepped")
        if self.steps >= self._curriculum.next_step:
            self.continue_from(self.steps)
        self.workers.send("step", [(actions[share.start : share.stop],) for share in self.workers.shares])

    def step_wait(self) -> VecEnvStepReturn:
        batches, rewards, dones, infos, reset_infos = zip(*self.workers.receive(), strict=True)
        batch, reward, done = _join_batches(batches), _join(rewards), _join(dones)
        all_infos, ended = [info for part in infos for info in part], done.nonzero()[0].tolist()
        self.steps += self.num_envs
        if self.has_reset_steps:
            self._note_endings(ended)
        for share, part in zip(self.workers.shares, reset_infos, strict=True):
            for row, info in part.items():
                self.reset_infos[share[row]] = info
        self.require_finite(batch, reward, {row: all_infos[row] for row in ended})
        self._require_finite_states(all_infos, self.reset_infos)
        self.ranges.add_step(batch)
        return unbatch(batch), reward, done, all_infos

    def new_batch(self) -> Batch:
        return self._adapter.new_batch(self.num_envs)

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        """Steps the envs as `EnvGroup.step_into` does. The caller must check that the values are finite."""
        if self.steps >= self._curriculum.next_step:
            self.continue_from(self.steps)
        self.steps += self.num_envs
        infos = self.workers.step_into(actions, arrays)
        self.ranges.add_step(arrays.batch)
        if self.has_reset_steps:
            self._note_endings([row for row, info in infos.items() if "terminal_observation" in info])
        return infos

    def _note_endings(self, rows: list[int]) -> None:
        self.reset_steps[:], self.awaiting_reset[:] = self.awaiting_reset, False
        self.awaiting_reset[rows] = True
        self.steps -= int(np.count_nonzero(self.reset_steps))

    def require_finite(self, batch: Batch, rewards: np.ndarray, endings: Mapping[int, Info]) -> None:
        """Raises if the latest step gave a NaN or an inf. `endings` has the info of each env whose episode ended."""
        self._require_finite_rows(rewards, "its reward")
        self._require_finite_batch(batch)
        for row, info in endings.items():
            self._require_finite(info["terminal_observation"], "the last observation of an episode", row)
            if "episode" in info:  # a wrapper may have clipped the reward
                self._require_finite(info["episode"]["r"], "a reward of the episode that ended", row)

    def _require_finite_batch(self, batch: Batch) -> None:
        for key, values in batch.items():
            self._require_finite_rows(values, f"its {self._adapter.parts[key].name}" if key else "its observation")

    def _require_finite_states(self, *infos_by_env: Sequence[Info]) -> None:
        """Raises if a multi-agent env's state, which it shares with a central critic, has a NaN or an inf."""
        for infos in infos_by_env if isinstance(self.action_space, JointSpace) and STATE in infos_by_env[0][0] else ():
            for row, info in enumerate(infos):
                self._require_finite(info.get(STATE), "its state()", row)

    def _require_finite_rows(self, values: np.ndarray, what: str) -> None:
        for row, own in enumerate(values) if not_finite(values) else ():
            self._require_finite(own, what, row)

    def _require_finite(self, values: Any, what: str, row: int) -> None:
        if value := not_finite(values):
            fault = f"the env returned {value} in {what} at step {self.steps} of training (env {row})"
            raise NotFinite(f"{self._factory.spec.id}: {fault}. The fault is in the env, not in the network.")

    def dump(self) -> tuple[int, list[bytes | None]]:
        return self.steps, [state for part in self._call("dump") for state in part]

    def load(self, dumped: tuple[int, list[bytes | None]]) -> bool:
        """Restores the envs from `dump`, and returns whether it could. If it could not, they are untouched."""
        self.steps, states = dumped
        if None in states or not survives_pickling(self._factory, self.apply(own_folder, 0)[0]):
            return False
        self._call("load", states)
        if self.has_reset_steps:
            self.awaiting_reset[:] = self._call("awaiting_reset")[0]
        self._curriculum.advance(self.steps - self.num_envs)  # those values are in the states
        self._reset_seeds()
        return True

    def learned_by_wrappers(self) -> Learned:
        return self._call("learned_by_wrappers")[0]

    def restore_wrappers(self, state: State, indices: VecEnvIndices = None) -> None:
        self.apply(partial(restore, state=state), indices)

    def close(self) -> None:
        if fault := self.workers.close():
            self.closing_fault = fault
            log.warning("Warning: %s", fault)

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == _MASKS or all(self.apply(lambda env: env.has_wrapper_attr(attr_name), None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        self._require(attr_name, indices)
        return self.apply(lambda env: env.get_wrapper_attr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.apply(lambda env: env.set_wrapper_attr(attr_name, value), indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name == _MASKS:
            masks = [row for part in self._call(_MASKS) for row in part]
            return [masks[index] for index in self._get_indices(indices)]
        self._require(method_name, indices)
        return self.apply(lambda env: env.get_wrapper_attr(method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        if wrapper_class.__module__ == "stable_baselines3.common.monitor":
            return [True for _ in self._get_indices(indices)]  # episodes are reported just as Monitor does
        return self.apply(lambda env: is_wrapped(env, wrapper_class), indices)

    def _call(self, method: str, *by_env: Any) -> list[Any]:
        """Calls a method on every group, with that group's rows of the arguments, and returns the results."""
        self.workers.send(method, [tuple(rows[s.start : s.stop] for rows in by_env) for s in self.workers.shares])
        return self.workers.receive()

    def _require(self, name: str, indices: VecEnvIndices) -> None:
        """Raises if an env lacks the attribute. Raised in a worker, that error would count as the worker's failure."""
        if not all(self.apply(lambda env: env.has_wrapper_attr(name), indices)):
            raise AttributeError(f"the env has no attribute {name!r}")

    def apply(self, function: Callable[[gym.Env], Any], indices: VecEnvIndices = None) -> list[Any]:
        wanted = [range(self.num_envs)[index] for index in self._get_indices(indices)]
        held = [[index for index in wanted if index in share] for share in self.workers.shares]
        rows = [[index - share.start for index in own] for own, share in zip(held, self.workers.shares, strict=True)]
        self.workers.send("apply", [(function, own) for own in rows])
        results: dict[int, Any] = {}
        for own, answers in zip(held, self.workers.receive(), strict=True):
            results.update(zip(own, answers, strict=True))
        return [results[index] for index in wanted]


def _join(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _join_batches(batches: Sequence[Batch]) -> Batch:
    return {key: _join([batch[key] for batch in batches]) for key in batches[0]}


def make_vec(factory: EnvFactory, seed: int, cores: int = 1, total_steps: int = 10**6) -> SeededVecEnv:
    return SeededVecEnv(factory, seed, processes_for(factory, cores, total_steps), cores)


def spaces_only_env(observation_space: gym.Space, action_space: gym.Space, count: int = 1) -> VecEnv:
    """Returns a vec env that has spaces and nothing else, for a model that never steps it."""

    def make() -> gym.Env:
        env: gym.Env = gym.Env()
        env.observation_space, env.action_space = observation_space, action_space
        return env

    return DummyVecEnv([make] * count)
