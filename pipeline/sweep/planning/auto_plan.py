"""Plans `algo=auto`. The check tries the env with a stand-in, and then the recipes are picked and checked."""

from dataclasses import replace
from functools import partial
from itertools import count, islice

from pipeline.auto import budget, recipes
from pipeline.auto.budget import Cost
from pipeline.auto.record import AutoRecord, Trial
from pipeline.checks.preflight import check_each
from pipeline.config.resolve import Resolved
from pipeline.errors import InputError, raise_if_any
from pipeline.records import SweepRecord
from pipeline.spec import EnvProfile, JobSpec
from pipeline.storage import store
from pipeline.sweep.planning.plan import Plan

_SEED_SPACING = 100  # between the seeds of one recipe, so that commands with neighbouring seeds share none
_ABOUT_THE_STAND_IN = ("algo.use_masks", "env.n_envs is 1")  # these warnings are on what every recipe sets
_TRIALS_ON_A_CLUSTER = 8  # unless `n_jobs` is set


def with_stand_in(resolved: Resolved) -> Resolved:
    """Returns what the check is to try. For `algo=auto` that is a stand-in, and `asked` keeps what the user set."""
    if not (resolved.sweep.auto.is_on and resolved.jobs and (as_games := resolved.as_games)):
        return resolved
    asked = resolved.jobs[0]
    return replace(
        resolved, jobs=[recipes.stand_in(asked)], asked=asked, as_games=lambda games: with_stand_in(as_games(games))
    )


def refuse_to_share(resolved: Resolved) -> None:
    """`algo=auto` shares its folder with nothing else, since its verdict is on all the jobs there."""
    folder = resolved.sweep.root / (resolved.sweep.name or "")
    if resolved.sweep.name and AutoRecord.file(folder).exists():
        fix = f"Choose another name. To continue that run, use resume {store.shown(folder)}, perhaps with auto.time=5m."
        raise InputError.of("name", f"{store.shown(folder)} holds a run of algo=auto. {fix}")
    if resolved.sweep.name and resolved.sweep.auto.is_on and SweepRecord.file(folder).exists():
        raise InputError.of(
            "name", f"{store.shown(folder)} holds a sweep, which algo=auto cannot join. Choose another."
        )


def slots(plan: Plan, spec: JobSpec) -> int:
    """Returns how many trials can train at once."""
    if spec.env.instances == "one":
        return 1
    if not (kind := plan.launcher.kind).is_remote:
        return plan.capacity.at_once()
    return plan.sweep.n_jobs or kind.slots(plan.launcher.settings) or _TRIALS_ON_A_CLUSTER


def with_trials(plan: Plan, resolved: Resolved, address: str) -> Plan:
    """Returns the plan with trials in place of the stand-in's job."""
    if (asked := resolved.asked) is None:
        return plan
    ((name, checked),) = plan.jobs.items()
    profile, limits = plan.profiles[name], Cost.limits(plan.sweep.auto.seconds, plan.sweep.auto.steps)
    at_once = slots(plan, checked)
    settings, finalists = budget.sized_evaluation(checked, profile, limits, at_once)
    env = asked.env.replace(instances=checked.env.instances, vec=checked.env.vec, outputs=checked.env.outputs)
    asked = asked.replace(env=env, eval=settings, sources=checked.sources, data=checked.data)
    asked = asked.replace(train=asked.train.replace(demonstrations=checked.train.demonstrations))
    trials, memory, warnings = _checked_trials(asked, profile, limits, plan, address)
    most = budget.most_trials(limits, profile, at_once)
    if limits.seconds < float("inf"):  # cores that would be idle train the first recipes on further seeds
        most = min(most, -(-len(trials) // at_once) * at_once)
        seeds = count(asked.seed, _SEED_SPACING)
        trials = list(islice((t.replace(spec=t.spec.replace(seed=seed)) for seed in seeds for t in trials), most))
    record = AutoRecord(
        seconds=plan.sweep.auto.seconds,
        steps=plan.sweep.auto.steps,
        profile=profile,
        trials=tuple(trials[:most]),
        finalists=finalists,
        other_steps=profile.steps,
    )
    _refuse_too_small(record, limits, at_once)
    kept = [warning for warning in plan.warnings if not any(text in warning for text in _ABOUT_THE_STAND_IN)]
    return replace(plan, jobs={}, evaluations={}, auto=record, buffer_bytes=memory, warnings=(*kept, *warnings))


def _checked_trials(
    asked: JobSpec, profile: EnvProfile, limits: Cost, plan: Plan, address: str
) -> tuple[list[Trial], int, list[str]]:
    """Returns a trial for each recipe that passes the check, their largest buffer, and a warning for each other."""
    steps = budget.affordable_steps(limits, profile)
    suited = list(recipes.portfolio(profile, asked.selfplay.is_on, steps))
    specs = [recipes.spec_of(recipe, asked, profile, steps) for recipe in suited]
    check = partial(check_each, address=address, workers=plan.capacity.at_once(), kept=None)
    results, warnings = list(check(specs)), []
    if any(problem.key == "train.constrained" for found in results for problem in found.problems):
        results = list(check([spec.replace(train=spec.train.replace(constrained=False)) for spec in specs]))
        warnings.append("train.constrained does not work with this env, so the limits only choose the winner.")
    trials, memory, faults = dict[str, Trial](), 0, {}
    for recipe, found in zip(suited, results, strict=True):
        if problems := plan.launcher.blocking(found.problems):
            faults[recipe.name] = problems[0]
        else:  # the user's own settings can make two recipes the same
            spec = found.spec.replace(data=asked.data)
            trials.setdefault(spec.config_key, Trial(spec=spec, description=recipe.description))
            memory = max(memory, found.memory)
    raise_if_any([] if trials else list(dict.fromkeys(faults.values())))
    warnings += [f"the recipe {name} is left out. {fault}" for name, fault in faults.items()]
    return list(trials.values()), memory, warnings


def _refuse_too_small(record: AutoRecord, limits: Cost, at_once: int) -> None:
    """Refuses a budget of which the check and the fewest episodes that evaluation can play would take most."""
    settings = record.trials[0].spec.task.eval
    episodes = budget.finalist_episodes(settings, 1) + budget.selection_episodes(settings, 1)
    episodes += settings.episodes * len(record.trials)
    seconds, steps = budget.episode_cost(record.profile, settings).times(episodes)
    fix = "or play fewer or shorter episodes, with eval.episodes, eval.test_episodes or env.max_episode_steps"
    if (steps := round(steps + record.other_steps)) > 0.7 * limits.steps:
        cause = f"the check and the evaluation alone would take about {steps:,} steps"
        raise InputError.of("auto.steps", f"{cause}. Give at least {2 * steps}, {fix}.")
    if (seconds := round(seconds / at_once)) > 0.7 * limits.seconds:
        cause = f"the evaluation alone would take about {seconds:,} seconds"
        raise InputError.of("auto.time", f"{cause}. Give at least {2 * seconds}s, {fix}.")
