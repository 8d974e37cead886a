"""Finds observations, rewards and actions on a scale at which a network learns badly."""

from collections.abc import Iterator

from pipeline.spec import EnvProfile, JobSpec, env_family

_OBSERVATIONS, _REWARDS = (0.01, 50), (0.001, 100)  # the magnitudes that need no scaling
_NARROWEST_ACTION, _LARGEST_ACTION = 0.2, 20
_SCALES_ACTIONS = {"squash_output", "log_std_init"}


def scale_advice(spec: JobSpec, profile: EnvProfile) -> tuple[tuple[str, ...], list[str]]:
    """Returns the settings that would mend the env's scales, and a warning that gives them, if any are needed."""
    # A stored agent is tied to its own scaling, and the presets of a family of envs see to theirs.
    if spec.train.init_from or env_family(spec.env.id) or not (faults := dict(_faults(spec, profile))):
        return (), []
    settings = tuple(dict.fromkeys(faults.values()))
    fault = f"{spec.env.id}: {', and '.join(faults)}. A network learns badly, or not at all, on values far from 1."
    return settings, [f"{fault} Add {' '.join(settings)}, or use algo=auto, which scales everything itself."]


def _faults(spec: JobSpec, profile: EnvProfile) -> Iterator[tuple[str, str]]:
    """Yields each fault that the config does not handle, with the setting that would."""
    normalize = spec.env.normalize
    for what, size, (low, high), flag in (
        ("its largest observation is about", profile.observation_peak, _OBSERVATIONS, "norm_obs"),
        ("its rewards have a size of about", profile.reward_size, _REWARDS, "norm_reward"),
    ):
        is_tiny, fault = 0 < size < low, f"{what} {float(f'{size:.2g}'):,g}"
        if normalize and not getattr(normalize, flag):
            yield from [(fault, f"env.normalize.{flag}=true")] if is_tiny or size > high else []
        elif (is_tiny and not (normalize and normalize.unit_free)) or (size > high and not normalize):
            yield fault, "env.normalize.unit_free=true"
    is_scaled = spec.env.rescale_actions or spec.algo.policy_kwargs.keys() & _SCALES_ACTIONS
    for least, most in profile.action_bounds if spec.algo.traits.family == "on_policy" and not is_scaled else ():
        if 0 < most - least < _NARROWEST_ACTION or max(-least, most) > _LARGEST_ACTION or max(least, -most) > 1:
            yield f"an action ranges from {least:g} to {most:g}", "env.rescale_actions=true"
            return
