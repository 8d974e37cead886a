"""Says in words what the numbers of a selection do and do not show."""

import math
from collections.abc import Iterator, Sequence

from pipeline import stats
from pipeline.evaluation.baseline import RANDOM
from pipeline.evaluation.successive_halving import TIE_RULE
from pipeline.records import BaselineScore, ConfigScore, Interval, Selection, TaskSelection
from pipeline.selection.ranking import sample_of
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.statistics.significance import MOST_SEEDS, needs_more_episodes, seeds_to_settle
from pipeline.spec import EvalSpec, Task

ENOUGH_SEEDS = 5


def number(value: float) -> str:
    """Four significant digits or so, with an exponent only where plain digits would be unreadable."""
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value + 0.0:.4g}"
    decimals = max(0, 3 - math.floor(math.log10(abs(value))))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:.0f}"


def span(interval: Interval | None) -> str:
    return "" if interval is None else f"{number(interval[0])} to {number(interval[1])}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_words(task: TaskSelection, *notes: str) -> TaskSelection:
    """With the verdict and the caveats that its numbers call for, and then `notes`."""
    sentences = [verdict(task.configs), *about_the_best_agent(task)]
    return task.replace(verdict=" ".join(sentences), notes=(*_measure(task.eval), *caveats(task), *notes))


def reworded(task: TaskSelection, configs: tuple[ConfigScore, ...], sentence: str) -> TaskSelection:
    """Returns a task that is in words already, with other tests between its configs and another verdict on them."""
    outdated = {*_measure(task.eval), *caveats(task)}
    task = in_words(task.replace(configs=configs), *(note for note in task.notes if note not in outdated))
    return task.replace(verdict=" ".join([sentence, *about_the_best_agent(task)]))


def verdict(configs: Sequence[ConfigScore]) -> str:
    leader, *rivals = configs
    score = f"a test mean of {number(leader.mean)} over {counted(len(leader.scores), 'seed')}"
    if not rivals:
        return f"{leader.label} has {score}."
    close = [rival for rival in rivals if rival.tied_with_leader is not False or rival.within_margin]
    if not close:
        return f"{leader.label} is the best config, with {score}: its lead is more than chance explains."
    if all(rival.within_margin for rival in close):
        gap = f"differs from {_listed([rival.label for rival in close])} by less than compare.margin"
        sentence = f"No difference that matters: {leader.label} has {score}, and {gap}."
    elif tied := [rival.label for rival in rivals if rival.tied_with_leader]:
        sentence = f"No clear winner: {leader.label} has {score}, but cannot be told from {_listed(tied)}."
    else:
        sentence = f"No clear winner: {leader.label} leads with {score}, but a single seed cannot be compared."
    return sentence + _quicker(leader, rivals[0])


def _quicker(leader: ConfigScore, second: ConfigScore) -> str:
    is_tie = (leader.mean, leader.total_timesteps) == (second.mean, second.total_timesteps)
    if not is_tie or leader.curve_mean is None or second.curve_mean in (None, leader.curve_mean):
        return ""
    curves = f"{number(leader.curve_mean)} against {number(second.curve_mean or 0)}"
    return f" It leads the tie as the quicker learner: averaged over training, its validation is {curves}."


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def about_the_best_agent(task: TaskSelection) -> Iterator[str]:
    if tournament := task.tournament:
        (first, second, *_), held = tournament.finalists, f"a tournament of {len(tournament.finalists)} checkpoints"
        lead = f"{first.rating - second.rating:.0f} rating points"
        if tournament.winner > 1:
            yield f"The best agent is #{tournament.winner} in {held}: it trained longest of those tied with #1."
        else:
            how = f"{lead} clear" if tournament.lead_interval[0] > 0 else f"by {lead}, which could be chance"
            yield f"The best agent won {held}, {how}."
    for each in task.games:
        wins, draws, losses = (percent(each.shares[outcome]) for outcome in ("wins", "draws", "losses"))
        spread = " to ".join(map(percent, each.intervals["wins"]))
        yield f"Against {each.name} it wins {wins} (95% interval {spread}), draws {draws} and loses {losses}."
    yield from _against_baselines(task.baselines)


def _against_baselines(baselines: Sequence[BaselineScore]) -> Iterator[str]:
    for each in baselines:
        is_tied, ends = each.outcome == "tied", each.interval or (0, 0)
        low, high = ends if is_tied else sorted(map(abs, ends))
        spread = f"95% interval {span((low, high))}" if each.interval else "on a single episode, so with no interval"
        if is_tied:
            yield f"The best agent is tied with {each.name}: the difference is {number(each.difference)} ({spread})."
        else:
            verb = "beats" if each.outcome == "better" else "is worse than"
            yield f"The best agent {verb} {each.name} by {number(abs(each.difference))} ({spread})."


def _measure(settings: EvalSpec) -> Iterator[str]:
    if settings.metric != "return" or settings.direction != "max":
        what = (
            f"the {settings.reduce} of info[{settings.metric!r}] in"
            if settings.info_metric
            else f"the {settings.metric} of"
        )
        yield f"A score is {what} an episode, and {'higher' if settings.direction == 'max' else 'lower'} is better."


def overall(selection: Selection) -> str:
    return ""


def best_agent(task: TaskSelection) -> str:
    best = task.best
    interval = f"95% interval {span(best.test_interval)}, " if best.test_interval else ""
    names = {key: key.replace("mean_per_agent/", "return per agent, ") for key in best.test_info}
    names = {key: name for key, name in names.items() if key.partition("/")[2] not in task.eval.opponents}
    is_lone = sum(key != name for key, name in names.items()) == 2  # the team and its one policy: the score again
    shown = {
        names[key]: value
        for key, value in best.test_info.items()
        if key in names and (key == names[key] or not is_lone)
    }
    extras = "".join(f" Mean {name}: {number(value)}." for name, value in shown.items())
    episodes = counted(task.eval.test_episodes, "test episode")
    if scenarios := task.eval.scenarios_of("test"):
        each = f", {task.eval.repeats} times each" if task.eval.repeats > 1 else ""
        episodes = counted(len(scenarios), "test scenario") + each
    floor = "" if task.random_mean is None else f" A random policy scores {number(task.random_mean)}."
    return (
        f"It is {best.source} ({best.label}), and scores {number(best.test_mean)} over "
        f"{episodes} ({interval}worst {number(best.test_worst)})."
        f"{' That score is unreliable: see the warning above.' if best.unreliable else ''}{floor}{extras}"
    )


def caveats(task: TaskSelection) -> Iterator[str]:
    configs, best, settings = task.configs, task.best, task.eval
    if best.unreliable:
        yield f"Warning: the scores are unreliable: {best.unreliable}"
    if min(len(config.scores) for config in configs) < ENOUGH_SEEDS:
        yield f"With fewer than {ENOUGH_SEEDS} seeds a config, the result is exploratory. {_advice(task)}"
    elif (rival := _closest_tie(task)) and _lacks_episodes(task, rival):
        yield _advice(task)
    if len(configs) > 1 and settings.test_episodes == 1:
        yield "There is a single test episode, so the comparison of the configs holds for that episode alone."
    if not all(config.episode_scores for config in configs):
        doubt = "some seeds were stored without their episodes' scores, so the intervals may be too narrow"
        yield f"Warning: {doubt}. Resume each sweep once to bring it up to date."
    if (alpha := alpha_per_look(task.compare.max_seeds)) < stats.ALPHA:
        rounds = f"Seeds are added in rounds, up to {task.compare.max_seeds}"
        yield f"{rounds}. For 5% over all of them, the configs' tests and intervals are at {alpha:.2%}."
    budgets = sorted({config.total_timesteps for config in configs})
    if len(budgets) > 1:
        fix = "Set train.total_timesteps to compare like with like."
        yield f"Budgets differ, from {budgets[0]:,} to {budgets[-1]:,} steps, which favours the longer runs. {fix}"
    if any(config.failed_seeds for config in configs):
        yield "Means leave out failed seeds, which favours the configs that have them."
    if task.tournament and task.tournament.cycles:
        a, b, c = (f"#{rank}" for rank in task.tournament.cycles[0])
        circle = f"{a} beats {b}, {b} beats {c}, and {c} beats {a}"
        yield f"Warning: the tournament's results go in a circle: {circle}. Ratings cannot show that; the pairings do."
    if best.ties:
        yield f"The best agent tied on validation with {counted(len(best.ties), 'other')}: {TIE_RULE}."
    if (random := task.against_random) and random.outcome == "worse":
        scores = f"{number(best.test_mean)} against {number(random.test_mean)}"
        hint = " If it must vary its actions, try eval.deterministic=false." if settings.deterministic else ""
        yield f"Warning: the best agent is worse than random play, with {scores}.{hint}"
    elif random and random.outcome == "tied" and RANDOM not in settings.baselines.values():  # or the verdict has it
        yield "The best agent is not clearly better than a random policy."


def unlike_variables(tasks: Sequence[Task], scored: Task) -> Iterator[str]:
    for name, value in scored.variables.items():
        if any(task.variables.get(name, value) != value for task in tasks):
            fix = f"To choose, evaluate with +hydra.job.env_set.{name}=VALUE."
            yield f"Warning: the agents were trained with different values of {name}, and scored with {value}. {fix}"


def several_tasks(tasks: Sequence[Task]) -> Iterator[str]:
    """Advice for tasks that could have been one."""
    for env_id in dict.fromkeys(task.id for task in tasks):
        kwargs = [task.kwargs for task in tasks if task.id == env_id]
        keys = [k for own in kwargs for k in own if any(other.get(k) != own[k] for other in kwargs)]
        if len({task.sources[env_id].digest for task in tasks if task.id == env_id and env_id in task.sources}) > 1:
            yield f"{env_id} was edited between jobs. To rank them on today's code, evaluate with env.id={env_id}."
        if len({task.max_episode_steps for task in tasks if task.id == env_id}) > 1:
            yield f"{env_id} had several time limits. To rank under one, evaluate with env.max_episode_steps=N."
        if keys:
            settings = " ".join(f"eval.env_kwargs.{key}=VALUE" for key in dict.fromkeys(keys))
            fix = f"To rank them under common conditions, add {settings}."
            yield f"{env_id} was scored under different kwargs, so its tasks are ranked apart. {fix}"


def _closest_tie(task: TaskSelection) -> ConfigScore | None:
    return next((rival for rival in task.configs[1:] if rival.tied_with_leader and not rival.within_margin), None)


def _lacks_episodes(task: TaskSelection, rival: ConfigScore) -> bool:
    samples = (sample_of(each, task.episode_clusters) for each in (task.configs[0], rival))
    return needs_more_episodes(next(samples), next(samples), len(task.configs))


def _advice(task: TaskSelection) -> str:
    """Says what would tell the leader from the first config that is tied with it."""
    if (rival := _closest_tie(task)) is None:
        return f"Run {ENOUGH_SEEDS} or more to confirm it."
    leader, clusters = task.configs[0], task.episode_clusters
    if _lacks_episodes(task, rival):
        fix = "Add test scenarios." if task.eval.scenarios_of("test") else "Raise eval.test_episodes."
        fix = "Test on more varied episodes." if 2 * len(set(clusters)) <= len(clusters) / task.eval.repeats else fix
        doubt = f"The luck of the test episodes could explain the gap between {leader.label} and {rival.label}"
        return f"{doubt}, so more seeds alone would not tell them apart. {fix}"
    needed = seeds_to_settle(sample_of(leader, clusters), sample_of(rival, clusters), len(task.configs))
    if needed is None:
        return f"{leader.label} and {rival.label} are so close that {MOST_SEEDS} seeds might not tell them apart."
    return f"About {max(needed, ENOUGH_SEEDS)} seeds each would tell {leader.label} from {rival.label}."


def _listed(labels: Sequence[str]) -> str:
    if len(labels) > 3:
        labels = [*labels[:2], f"{len(labels) - 2} others"]
    return " or ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
