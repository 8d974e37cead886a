"""Finds out whether an env can draw itself, without building it."""

import inspect

from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator

from pipeline.envs.ids import is_from_known_library, resolve
from pipeline.usercode import UserCode


def can_record_video(env_id: str, code: UserCode) -> bool:
    """Returns False where only building the env would tell, as with a user's function that makes it."""
    maker = resolve(env_id, code)
    if isinstance(maker, Registration):
        maker = load_env_creator(maker.entry_point) if isinstance(maker.entry_point, str) else maker.entry_point
    if not inspect.isclass(maker):
        return is_from_known_library(maker)
    takes_mode = any(
        p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in inspect.signature(maker).parameters.values()
    )
    return takes_mode and "rgb_array" in getattr(maker, "metadata", {}).get("render_modes", ())
