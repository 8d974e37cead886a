"""The settings that `evaluate` takes. Only those that the user gives replace what an agent was stored with."""

import copy
import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pipeline.config.command import Command
from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.config.resolve import Resolver
from pipeline.errors import Problem, raise_if_any
from pipeline.spec import EnvSpec, EvalSpec, SweepSpec

_FOR_ZIPS = {"env.wrappers", "env.normalize", "env.frame_stack", "algo.policy_kwargs"}
_OF_THE_SCORE = {"metric", "reduce", "direction", "score"}
_FOR_ALL = {"env.id", "env.kwargs", "env.max_episode_steps", "env.instances", "env.info_keys", "env.data"}


class Conditions(NamedTuple):
    """Holds values for `EnvSpec` and `EvalSpec`, the policy kwargs that zips cannot supply, and Hydra's settings."""

    env: dict[str, Any]
    eval: dict[str, Any]
    policy_kwargs: dict[str, Any]
    launcher: LauncherConfig

    def keeps(self, own: EnvSpec) -> bool:
        """Tells whether this is the agent's own env, wherever its file now is."""
        return self.env.get("id", own.id).rpartition(":")[2] == own.id.rpartition(":")[2]

    @property
    def only_for_zips(self) -> list[str]:
        keys = [*(f"env.{key}" for key in self.env), *(["algo.policy_kwargs"] if self.policy_kwargs else [])]
        return sorted(_FOR_ZIPS.intersection(keys))

    def env_for(self, own: EnvSpec) -> EnvSpec:
        """An env's own kwargs and time limit do not carry over to another env."""
        base = own if self.keeps(own) else EnvSpec()
        limit = self.env.get("max_episode_steps", base.max_episode_steps)
        kwargs = base.kwargs | self.env.get("kwargs", {})
        instances = self.env.get("instances", base.instances)
        base = base.replace(**{key: tuple(self.env[key]) for key in ("info_keys", "data") if key in self.env})
        return base.replace(id=self.env.get("id", own.id), kwargs=kwargs, max_episode_steps=limit, instances=instances)

    @property
    def change_the_env(self) -> bool:
        return bool(
            self.env.keys() & {"id", "kwargs", "max_episode_steps"}
            or self.eval.keys() & {"env_kwargs", "test_env_kwargs"}
            or self.launcher.variables
        )

    def eval_for(self, stored: Sequence[EvalSpec]) -> EvalSpec:
        """A setting that all the agents were stored with is kept. Where they differ, the default holds."""
        first, *others = stored or [EvalSpec()]
        keys = {key for key in EvalSpec.model_fields if all(getattr(s, key) == getattr(first, key) for s in others)}
        is_other_metric = self.eval.get("metric", first.metric) != first.metric
        shared = first.plain(include=keys - ({"reduce", "direction"} if is_other_metric else set()))
        is_other_score = any(self.eval.get(key, own) != own for key, own in first.plain(include=_OF_THE_SCORE).items())
        for key in ("reference", "constraints"):  # `eval.reference=null` removes all entries
            if self.eval.get(key) == {} or (key == "reference" and is_other_score):
                shared.pop(key, None)
        maps = {
            key: shared.get(key, {}) | self.eval.get(key, {})
            for key in ("env_kwargs", "test_env_kwargs", "baselines", "opponents", "reference", "constraints")
        }
        return EvalSpec.model_validate(shared | self.eval | maps)


def swept_kwargs(grid: Sequence[Conditions]) -> tuple[dict[str, list[str]], Conditions | None]:
    """Returns the values of each kwarg that differs over the grid, and the conditions without those kwargs.

    The conditions are None if no kwarg differs, or if anything else does.
    """
    swept, rests = dict[str, list[str]](), copy.deepcopy([{"env": each.env, "eval": each.eval} for each in grid])
    for section, name in (("env", "kwargs"), ("eval", "env_kwargs"), ("eval", "test_env_kwargs")):
        maps = [rest[section].get(name, {}) for rest in rests]
        for key in [key for key in maps[0] if any(own.get(key) != maps[0][key] for own in maps)]:
            swept[f"{name}.{key}" if key in swept else key] = [str(own.pop(key, None)) for own in maps]
    is_grid = swept and all(rest == rests[0] for rest in rests) and all(e.launcher == grid[0].launcher for e in grid)
    return swept, grid[0]._replace(**rests[0]) if is_grid else None  # type: ignore[arg-type]


def resolve_conditions(command: Command) -> tuple[SweepSpec, list[Conditions]]:
    """With `-m`, each point of the grid is a set of conditions."""
    resolved = Resolver(dataclasses.replace(command, overrides=(*command.overrides, "preset=none"))).resolve()
    free = {"eval", "preset", *SweepSpec.model_fields} - {"search"}
    typed = {word.lstrip("+~").partition("=")[0] for word in command.overrides} | {"algo.name"} & resolved.given
    ignored = typed & (resolved.given | {"search"}) - _FOR_ZIPS - _FOR_ALL
    message = "has no effect on stored agents. evaluate takes env.id, env.kwargs and eval.*."
    problems = [
        Problem(key, message)
        for key in sorted(ignored)
        if key.partition(".")[0] not in free or key == "compare.max_seeds"
    ]
    raise_if_any(resolved.problems or problems)

    def given(section: str, values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if f"{section}.{key}" in resolved.given}

    jobs = [(job.env.plain(), job.eval.plain(), job.algo.policy_kwargs) for job in resolved.jobs]
    for word in command.overrides:  # the spec has dropped these, but they are to remove what an agent was stored with
        if removed := re.fullmatch(r"\+*eval\.(opponents|baselines|constraints)\.([^=]+)=(null)?", word):
            for _, own, _ in jobs:
                own[removed[1]][removed[2]] = None
    assert resolved.launcher is not None
    grid = [Conditions(given("env", env), given("eval", own), kwargs, resolved.launcher) for env, own, kwargs in jobs]
    return resolved.sweep, grid
