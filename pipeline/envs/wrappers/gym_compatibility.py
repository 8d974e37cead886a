"""Adapts a user's env from the old Gym API to Gymnasium's."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.errors import InputError, RunError


def constructed(constructor: Any, kwargs: dict[str, Any]) -> tuple[Any, str | None]:
    """Builds the env. Returns it and, for the old API, the render mode, which that API takes in `render`."""
    render = getattr(constructor, "render", None)
    is_old = callable(render) and "mode" in inspect.signature(render).parameters
    mode = kwargs.pop("render_mode", None) if is_old else None
    return constructor(**kwargs), mode


def with_gymnasium_api(env: Any, old_render_mode: str | None, name: str) -> gym.Env:
    if missing := [part for part in ("reset", "step") if not hasattr(env, part)]:
        raise InputError.of("env.id", f"{name} gave a {type(env).__name__}. It must give a gymnasium.Env.")
    if missing := [part for part in ("observation_space", "action_space") if getattr(env, part, None) is None]:
        raise InputError.of("env.id", f"{name} has no {missing[0]}. Set self.{missing[0]} in its __init__.")
    return GymCompatibility(env if isinstance(env, gym.Env) else _NonGymnasiumEnv(env), old_render_mode)


class GymCompatibility(gym.Wrapper):
    """Takes the old Gym API's `seed()`, bare `reset()` and four-part `step()`, and NumPy's rewards and flags."""

    def __init__(self, env: gym.Env, old_render_mode: str | None) -> None:
        super().__init__(env)
        self._old_render_mode = old_render_mode
        self.observation_space, self.action_space = converted(env.observation_space), converted(env.action_space)
        self._reset = env.inner.reset if isinstance(env, _NonGymnasiumEnv) else env.reset
        parameters = inspect.signature(self._reset).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._names_seed = "seed" in parameters
        self._takes = {name for name in ("seed", "options") if takes_any or name in parameters}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and not self._names_seed:
            gym.Env.reset(self.env.unwrapped, seed=seed)
            if callable(old_way := getattr(self.env, "seed", None)):
                old_way(seed)
        given: dict[str, Any] = {"seed": seed, "options": options}
        result = self._reset(**{name: given[name] for name in self._takes})
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)
        if is_pair and not (isinstance(self.observation_space, spaces.Tuple) and result in self.observation_space):
            return result[0], result[1] or {}
        return result, {}

    def step(self, action: Any) -> Any:
        match result := self.env.step(action):
            case observation, reward, terminated, truncated, info:
                pass
            case observation, reward, done, info:
                truncated = bool(done and info and info.get("TimeLimit.truncated"))
                terminated = done and not truncated
            case _:
                fix = "It must return observation, reward, terminated, truncated, info."
                raise RunError(f"the env's step() returned {type(result).__name__} {result!r:.80}. {fix}")
        if type(reward) is not float:
            reward = one_number(reward)
        if self._old_render_mode == "human":
            self.render()
        return observation, reward, bool(terminated), bool(truncated), info or {}

    def render(self) -> Any:
        env: Any = self.env
        return env.render(mode=self._old_render_mode) if self._old_render_mode else env.render()


def one_number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        fix = " If the env has several agents, list them in self.possible_agents." if isinstance(reward, dict) else ""
        if isinstance(reward, list | tuple):
            fix = " If there is one for each part of Tuple spaces, set self.n_agents."
        raise RunError(f"the env's step() returned the reward {reward!r:.80}. It must be one number.{fix}") from None


class _NonGymnasiumEnv(gym.Env):
    """An env that does not derive from Gymnasium's class, such as one of the old `gym` package."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.metadata = dict(getattr(inner, "metadata", {}))
        self.render_mode = getattr(inner, "render_mode", None)

    def __getattr__(self, name: str) -> Any:
        if name == "inner":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.inner, name)

    def step(self, action: Any) -> Any:
        return self.inner.step(action)

    def render(self, **old: Any) -> Any:
        return self.inner.render(**old)

    def close(self) -> None:
        if hasattr(self.inner, "close"):
            self.inner.close()


def converted(space: Any) -> spaces.Space:
    """Returns the space as a Gymnasium space. The old `gym` package's have the same names and fields."""
    if isinstance(space, spaces.Space):
        return space
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, dtype=space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple([converted(part) for part in space.spaces])
        case "Dict":
            return spaces.Dict([(key, converted(part)) for key, part in space.spaces.items()])
    raise InputError.of("env", f"{space!r:.80} is not a space. Use one from gymnasium.spaces.")
