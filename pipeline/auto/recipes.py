"""Picks the recipes of `conf/recipes.yaml` that suit an env and a budget, and makes a job's spec of each."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from pipeline.config.command import CONF
from pipeline.config.files.yaml_files import read_yaml
from pipeline.config.hydra.overrides import KeyOverride
from pipeline.config.layers import Values, merged
from pipeline.config.stored import laid_over, library_defaults
from pipeline.errors import Problem, raise_if_any
from pipeline.spec import AlgoSpec, EnvProfile, JobSpec

UNLIMITED = 10**12  # a trial's `train.total_timesteps`; no recipe has a schedule that follows it
_CLONING_STEPS = 1200  # fewer than usual, since every trial takes them from its first turn
_MOST_ENVS = {"one": 1, "per_process": 4}  # by `env.instances`
_FEWEST_ROLLOUTS, _LONGEST_WARM_UP, _TEACHER = 50, 0.05, 0.02  # in the steps that a trial can afford


class Recipe(NamedTuple):
    """`when` has the allowed values of a fact or, for a number, its range. `values` are as in an experiment file."""

    name: str
    description: str
    when: Mapping[str, list[Any]]
    values: Values

    def suits(self, facts: Mapping[str, Any]) -> bool:
        return all(
            facts[key] in allowed if isinstance(facts[key], str | bool) else allowed[0] <= facts[key] < allowed[1]
            for key, allowed in self.when.items()
        )


@cache
def _book() -> Values:
    return read_yaml(CONF / "recipes.yaml")


def portfolio(profile: EnvProfile, is_game: bool, affordable_steps: float) -> Iterator[Recipe]:
    """Yields the recipes that suit, in the file's order. `affordable_steps` is what the whole budget buys on a core."""
    facts = profile.plain() | {"is_game": is_game, "affordable_steps": affordable_steps}
    for name, entry in _book()["recipes"].items():
        values = {key: value for key, value in entry.items() if key not in ("description", "when")}
        if (recipe := Recipe(name, entry["description"], entry["when"], values)).suits(facts):
            yield recipe


def stand_in(asked: JobSpec) -> JobSpec:
    """Returns the config that the check tries the env with, before there is a recipe. PPO can act in any env."""
    return _with_values(asked, merged(_book()["common"], {"algo": {"name": "ppo"}}))


def spec_of(recipe: Recipe, asked: JobSpec, profile: EnvProfile, affordable_steps: float) -> JobSpec:
    """Returns the recipe as a config for this env. What the user has set in `asked` takes precedence."""
    values = merged(_book()["common"], recipe.values, {"train": {"total_timesteps": UNLIMITED}})
    algo, env = values["algo"], values["env"]
    own_envs, given = env["n_envs"], asked.given or ()
    limit = own_envs if asked.env.is_native else _MOST_ENVS.get(asked.env.instances, own_envs)
    n_envs = env["n_envs"] = asked.env.n_envs if "env.n_envs" in given else profile.batch_size or min(own_envs, limit)
    if "gradient_steps" in algo:  # the updates for each env step stay as the recipe has them
        updates = algo["gradient_steps"] / algo["train_freq"] * n_envs / own_envs
        algo["train_freq"], algo["gradient_steps"] = max(1, round(1 / updates)), max(1, round(updates))
        algo["learning_starts"] = min(algo["learning_starts"], int(_LONGEST_WARM_UP * affordable_steps))
    else:  # and so does the size of a rollout, if the budget allows
        rollout = min(algo["n_steps"] * own_envs, affordable_steps / _FEWEST_ROLLOUTS)
        n_steps = algo["n_steps"] = _power_of_two(max(8, rollout / n_envs))
        minibatches = min(n_steps, _power_of_two(max(1, n_steps * n_envs / algo["batch_size"])))
        algo["batch_size"] = n_steps * n_envs // minibatches  # so that none is cut short
    if asked.eval.constraints:
        values["train"]["constrained"] = True
    if asked.train.demonstrations:
        values["train"]["cloning_steps"] = _CLONING_STEPS
    if asked.train.demonstrations and not asked.train.log_path:
        values["train"]["demonstration_steps"] = int(
            min(asked.train.demonstration_steps, 10 + _TEACHER * affordable_steps)
        )
    if profile.has_masks:
        algo["use_masks"] = True
    if (asked.env.frame_stack if "env.frame_stack" in given else env.get("frame_stack", 1)) > 1:
        env["frame_stack_padding"] = "reset"
    return _with_values(asked, values).replace(label=recipe.name)


def _power_of_two(near: float) -> int:
    return 2 ** round(math.log2(near))


def _with_values(asked: JobSpec, values: Values) -> JobSpec:
    name, problems = values["algo"]["name"], list[Problem]()
    spec = asked.replace(algo=AlgoSpec.model_validate(asked.algo.plain() | library_defaults(name) | {"name": name}))
    settings = [
        KeyOverride(f"{section}.{key}", value)
        for section, own in values.items()
        for key, value in own.items()
        if f"{section}.{key}" not in (asked.given or ())
    ]
    # Within these maps, only the entries that the user has set replace the recipe's.
    if own_kwargs := asked.algo.policy_kwargs:
        settings.append(KeyOverride("algo.policy_kwargs", values["algo"].get("policy_kwargs", {}) | own_kwargs))
    if normalize := asked.env.normalize:
        settings.append(KeyOverride("env.normalize", values["env"]["normalize"] | normalize.plain(exclude_unset=True)))
    _, spec = laid_over(spec, settings, problems)
    raise_if_any(problems)
    return spec.replace(given=asked.given)
