"""What a config needs of its env and of this machine: masks, goals, attributes, instances and memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline import errors
from pipeline.agent.preprocessing import parts_of
from pipeline.algos.registry import names_with
from pipeline.checks.rollout import RandomRollout, StepCount
from pipeline.engines.callbacks import unsupported_uses
from pipeline.engines.devices import GPU_FIX, gpu_fault, visible_gpus
from pipeline.envs.actions import MixedSpace, choices, is_composite
from pipeline.envs.mask_formats import categorical_parts
from pipeline.envs.masks import NO_MASKS, action_masks, random_action
from pipeline.envs.spaces import JointSpace, is_image
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.envs.wrappers.wrapper_state import learnable_state
from pipeline.errors import InputError, Problem, RunError
from pipeline.learners.frame_buffer import stores_frames_once
from pipeline.processes.memory import total_memory
from pipeline.spec import JobSpec, calls

_HER_SECONDS = 0.5
_GOALS = 3
_TURNS_TO_FIND_MASKS = 50  # since a game may begin with moves that need none
_JOINT_MODEL_HAS = ("model.learners", "model.policy", "model.gamma", "model.gae_lambda", "model.normalize_advantage")


def settle_masks(spec: JobSpec, envs: SeededVecEnv) -> tuple[JobSpec, list[str]]:
    """Returns the spec with `algo.use_masks` settled, and a warning if the env's masks go unused.

    `auto` uses masks in games, and where SB3's algorithm could not act at all.
    """
    algo, key = spec.algo, "algo.use_masks"
    is_own, can_use = algo.traits.masks == "always", algo.traits.masks == "optional"
    if is_own and algo.use_masks is False:
        raise InputError.of(key, f"{algo.name} always uses them. Use algo=ppo.")
    joint = envs.own_spaces[1] if isinstance(envs.action_space, JointSpace) else None
    has_choices = any(map(categorical_parts, joint.values())) if joint else choices(envs.action_space)  # type: ignore[attr-defined]
    if algo.adds_masks and not can_use:
        able = names_with(lambda traits: traits.masks == "optional")
        raise InputError.of(key, f"{algo.name} cannot use masks. Use one of {able}.")
    if algo.adds_masks and not has_choices:
        raise InputError.of(key, f"masks need discrete actions, and the env's are {envs.own_spaces[1]}. Remove it.")
    if algo.use_masks is False or algo.traits.masks == "own" or not has_choices:
        return spec, []
    (has_masks,) = envs.apply(_has_masks)
    if has_masks is False and (is_own or algo.adds_masks):
        raise InputError.of("algo" if is_own else key, NO_MASKS)
    if not has_masks or is_own or algo.adds_masks:
        return spec, []
    takes_them_unasked = joint and (spec.selfplay.is_on or envs.apply(lambda env: env.unwrapped.is_adapted)[0])  # type: ignore[attr-defined]
    # Masks would change the identity of a user's class on the envs where earlier releases trained it without them.
    keeps_identity = algo.is_plain_subclass and not (joint or isinstance(envs.action_space, MixedSpace))
    keeps_identity |= algo.traits.has_replay_buffer  # and likewise DQN's
    if can_use and not keeps_identity and (takes_them_unasked or is_composite(envs.own_spaces[1])):
        return spec.replace(algo=algo.replace(use_masks=True)), []
    fix = f"Add {key}=true" if can_use else f"Use algo=ppo {key}=true"
    return spec, [
        f"{spec.env.id} has action masks, which {algo.name} will not use. {fix}, or {key}=false for no warning."
    ]


def _has_masks(env: gym.Env) -> bool | None:
    """Tells whether the env has masks, or returns None if it fails, which the probe reports.

    Masks that do not fit also give None, except among several agents, where they count as masks.
    """
    with suppress(Exception):
        env.reset(seed=0)
        if isinstance(env.action_space, JointSpace):
            game: Any = env.unwrapped
            for _ in range(_TURNS_TO_FIND_MASKS):
                try:
                    if any(game.masks_of(agent) is not None for agent in game.inner.agents):
                        return True
                except RunError:
                    return True
                StepCount.total += game.is_adapted
                if not game.is_adapted or any(env.step(random_action(env))[2:4]):
                    break
            return False
        return action_masks(env) is not None
    return None


def update_ratio_warnings(spec: JobSpec) -> Iterator[str]:
    """SB3 counts `gradient_steps` for each step of all the envs together. A value that the user chose is left alone."""
    arguments, n_envs, meant = spec.algo.all_arguments, spec.env.n_envs, spec.algo.traits.updates_per_step
    is_default = arguments.get("gradient_steps", meant) == meant and arguments.get("train_freq", 1) == 1
    if meant and is_default and n_envs > 1:
        fault = f"with env.n_envs={n_envs}, {spec.algo.name} makes {meant / n_envs:.3g} updates for each env step"
        yield f"{fault}, where it is designed for {meant}. Set algo.gradient_steps={meant * n_envs} to keep that ratio."


def callback_warnings(callbacks: Sequence[Any]) -> Iterator[str]:
    """Warns of callbacks that need SB3's collector, which no engine has on an env with several agents."""
    for callback in callbacks:
        if use := next((each for each in unsupported_uses(callback) if each not in _JOINT_MODEL_HAS), None):
            fault = f"{type(callback).__name__} uses {use}, which may fail or have no effect with several agents"
            yield f"train.callbacks: {fault}. Each policy's own SB3 model is model.learners[NAME].model."


def instance_problems(spec: JobSpec, envs: SeededVecEnv) -> Iterator[Problem]:
    env = spec.env
    if env.instances == "one":
        for key, count in {"env.n_envs": 1 if env.is_native else env.n_envs, "algo.workers": spec.workers}.items():
            if count > 1:
                yield Problem(key, f"{env.id} can have only one instance (env.instances=one). Set it to 1.")
        if spec.train.can_stop_early:
            key = "train.patience" if spec.train.patience else "train.stop_at"
            yield Problem(key, f"{env.id} has one instance, so nothing is validated until training ends. Remove it.")
    if env.vec == "dummy" and (env.instances == "one" or (env.needs_own_process and env.n_envs > 1)):
        yield Problem("env.vec", f"{env.id} needs subprocesses (env.instances={env.instances}). Set it to auto.")
    if spec.workers > 1 and (means := [path for path in envs.apply(learnable_state)[0] if "mean" in path]):
        fault = f"asynchronous workers cannot share the statistics of {means[0].partition('#')[0]}"
        yield Problem("algo.workers", f"{fault}. Use env.normalize=true in its place, or set algo.workers=1.")


def uses_her(spec: JobSpec) -> bool:
    return errors.folded(str(spec.algo.arguments.get("replay_buffer_class"))).endswith("herreplaybuffer")


def her_problems(spec: JobSpec, envs: SeededVecEnv, warnings: list[str]) -> Iterator[Problem]:
    if not uses_her(spec):
        return
    if spec.env.frame_stack > 1:
        yield Problem("env.frame_stack", "HER would relabel stacked goals. Set it to 1.")
    parts = getattr(envs.observation_space, "spaces", {})
    if not (parts.keys() >= {"achieved_goal", "desired_goal"} and envs.has_attr("compute_reward")):
        needs = "achieved_goal and desired_goal, and a compute_reward(achieved_goal, desired_goal, info) method"
        yield Problem(
            "algo.replay_buffer_class", f"HER needs a goal env: Dict observations with {needs} that takes batches."
        )
        return
    first_update = spec.algo.arguments.get("learning_starts", 100) // spec.env.n_envs + 1
    with suppress(RunError):  # which the probe reports
        if envs.apply(lambda env: _outlasts(env, first_update))[0]:
            fault = f"HER needs a whole episode first, and one under random actions took over {first_update:,} steps"
            warnings.append(f"algo.learning_starts: {fault}. Raise it above env.n_envs times the longest episode.")
    yield from _reward_problems(spec, envs, warnings)


def _outlasts(env: gym.Env, steps: int) -> bool:
    (rollout := RandomRollout(env, seed=0)).play_for(_HER_SECONDS, steps)
    return rollout.steps >= steps and not rollout.ends


class _EmptyInfo(dict[Any, Any]):
    """The info that HER passes without `copy_info_dict`. It notes whether a key was looked for."""

    was_read = False

    def __contains__(self, key: object) -> bool:
        self.was_read = True
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _reward_problems(spec: JobSpec, envs: SeededVecEnv, warnings: list[str]) -> Iterator[Problem]:
    """Calls `compute_reward` as HER will: on a batch of goals, with the steps' own infos or with empty ones."""
    try:
        envs.reset()
        steps: list[Any] = [envs.step(np.array([envs.action_space.sample()])) for _ in range(_GOALS)]
    except Exception:  # which the probe reports
        return
    StepCount.total += _GOALS
    goals = [np.concatenate([step[0][key] for step in steps]) for key in ("achieved_goal", "desired_goal")]
    if fault := _batch_fault(envs, goals, np.array([step[3][0] for step in steps])):
        fix = "It gets a row for each goal and must return a reward for each, as np.linalg.norm(..., axis=-1) would."
        message = f"HER calls the env's compute_reward with batches, and {fault}. {fix}"
        yield Problem("algo.replay_buffer_class", message)
    elif not (spec.algo.arguments.get("replay_buffer_kwargs") or {}).get("copy_info_dict"):
        key, infos = "algo.replay_buffer_kwargs.copy_info_dict", [_EmptyInfo() for _ in steps]
        cause = "without it, HER calls the env's compute_reward with empty infos"
        if fault := _batch_fault(envs, goals, infos):
            yield Problem(key, f"{cause}, and {fault}. Set it to true.")
        elif any(info.was_read for info in infos):
            warnings.append(f"{key}: {cause}. That method reads them, so its rewards may be wrong. Set it to true.")


def _batch_fault(envs: SeededVecEnv, goals: list[np.ndarray], infos: Any) -> str | None:
    try:
        (rewards,) = envs.env_method("compute_reward", *goals, infos)
    except Exception as error:
        return f"it raised {errors.describe(error)}"
    return None if np.shape(rewards) == (_GOALS,) else f"for {_GOALS} goals it returned {rewards!r:.80}"


def buffer_key(spec: JobSpec) -> str:
    """Returns the argument that sizes the buffer. Beside a replay buffer, `n_steps` is the length of a return."""
    return "buffer_size" if spec.algo.traits.has_replay_buffer else "n_steps"


def buffer_bytes(spec: JobSpec, observation_space: spaces.Space) -> int:
    """Returns the bytes that the observations in the replay or rollout buffer will come to."""
    arguments = spec.algo.all_arguments
    size = given if isinstance(given := arguments.get(buffer_key(spec)), int | float) else 1
    parts = parts_of(observation_space).values()
    observation = spec.env.frame_stack * sum(part.sample().nbytes for part in parts)
    if spec.algo.traits.has_replay_buffer:
        transition = observation * (1 if arguments.get("optimize_memory_usage") else 2)
        if stores_frames_once(spec, observation_space):
            transition -= (2 * spec.env.frame_stack - 1) * sum(part.sample().nbytes for part in parts if is_image(part))
        return transition * min(int(size), spec.train.total_timesteps)
    return observation * int(size) * spec.env.n_envs


def memory_problems(spec: JobSpec, needed: int) -> Iterator[Problem]:
    if needed > (memory := total_memory()):
        key = buffer_key(spec)
        fault = (
            f"the buffer would grow to {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory"
        )
        yield Problem(f"algo.{key}", f"{fault}. Lower it, or make the observations smaller.", code="this_machine")


def rescale_action_warnings(spec: JobSpec) -> list[str]:
    fault = "under RescaleAction, `act` and the registry give its units, but ONNX and C exports give the env's own"
    has_it = any(name.endswith("RescaleAction") for name, _ in calls(spec.env.wrappers))
    return [f"env.wrappers: {fault}. Use env.rescale_actions=true in its place, and they all agree."] * has_it


def gpu_problems(spec: JobSpec) -> Iterator[Problem]:
    if spec.train.device != "cuda":
        return
    if not (gpus := visible_gpus()):
        yield Problem("train.device", "torch sees no GPU here. Use auto or cpu.", code="this_machine")
    elif all(map(gpu_fault, gpus)):
        yield Problem("train.device", f"{gpu_fault(gpus[0])}. {GPU_FIX}", code="this_machine")
