"""ALE's vector env, playing whole games with unclipped rewards. Clipping and lost lives are for training alone."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.atari_wrappers import AtariWrapper

from pipeline.envs.batched.base import BatchStep, row_of
from pipeline.envs.batched.vector_env import SAME_STEP, VectorEnvAdapter
from pipeline.errors import InputError

_WRAPPER_DEFAULTS = {name: each.default for name, each in inspect.signature(AtariWrapper).parameters.items()}


class AtariAdapter(VectorEnvAdapter):
    """Adapts `AtariVectorEnv`, with its kwargs. It handles `episodic_life` itself, as ALE would restart the game."""

    def __init__(self, constructor: Any, kwargs: dict[str, Any]) -> None:
        for key in kwargs.keys() & {"autoreset_mode", "batch_size", "life_loss_info"}:
            raise InputError.of(f"env.kwargs.{key}", "all the games are stepped and reset together here. Remove it.")
        self._clips, self._ends_at_lost_life = kwargs.get("reward_clipping", True), kwargs.get("episodic_life", False)
        whole_games = {"reward_clipping": False, "episodic_life": False, "autoreset_mode": SAME_STEP}
        super().__init__(constructor(**kwargs | whole_games))
        self.is_resizable = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations = super().reset(seed=seed, options=options)
        self._lives = self._infos["lives"].copy()
        return observations

    def for_training(self, step: BatchStep) -> BatchStep:
        before, self._lives = self._lives, self._infos["lives"].copy()
        has_lost_life = self._ends_at_lost_life & ~self._ended & (self._lives > 0) & (self._lives < before)
        rewards = np.sign(step.rewards) if self._clips else step.rewards
        return step._replace(rewards=rewards, terminated=step.terminated | has_lost_life)

    def _reported_final_observation(self, row: int) -> Any:
        return row_of(self._infos["final_obs"] if self._ended[row] else self.observations, row)


class AtariWrapperAdapter(AtariAdapter):
    """Stands in for an Atari id under SB3's `AtariWrapper`, which is what the agent then plays."""

    def __init__(
        self, constructor: Any, kwargs: dict[str, Any], wrappers: list[tuple[str, Any, dict[str, Any]]]
    ) -> None:
        if [wrapper for _, wrapper, _ in wrappers] != [AtariWrapper] or kwargs.pop("obs_type", "rgb") != "rgb":
            fix = "It needs pixels and env.wrappers=[AtariWrapper]. Otherwise set env.vec=auto."
            raise InputError.of("env.vec", f"ALE's native vector env does just what AtariWrapper does. {fix}")
        settings = _WRAPPER_DEFAULTS | wrappers[0][2]
        if kwargs.pop("frameskip", 4) != 1:
            raise InputError.of("env.kwargs.frameskip", "AtariWrapper skips frames itself. Set it to 1.")
        if settings["action_repeat_probability"]:
            fix = "Use env.kwargs.repeat_action_probability."
            raise InputError.of("env.wrappers", f"env.vec=native lacks AtariWrapper's action_repeat_probability. {fix}")
        kwargs.pop("render_mode", None)  # nobody watches training
        for key in kwargs.keys() - inspect.signature(constructor).parameters.keys():
            fix = "Remove it, or set env.vec=auto."
            raise InputError.of(f"env.kwargs.{key}", f"ALE's native vector env lacks it. {fix}")
        size = settings["screen_size"]
        kwargs |= {"stack_num": 1, "img_height": size, "img_width": size, "noop_max": settings["noop_max"]}
        kwargs |= {"frameskip": settings["frame_skip"], "maxpool": settings["frame_skip"] > 1}
        kwargs |= {"reward_clipping": settings["clip_reward"], "episodic_life": settings["terminal_on_life_loss"]}
        super().__init__(constructor, kwargs)
        self.observation_space = spaces.Box(0, 255, (size, size, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.observations = super().reset(seed=seed, options=options).transpose(0, 2, 3, 1)
        return self.observations

    def checked_step(self, observations: Any, *columns: Any) -> BatchStep:
        if "final_obs" in self._infos:
            self._infos["final_obs"] = self._infos["final_obs"].transpose(0, 2, 3, 1)
        return super().checked_step(observations.transpose(0, 2, 3, 1), *columns)
