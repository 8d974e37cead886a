"""Says in words what the numbers of a selection do and do not show."""

import math
from collections.abc import Iterator, Mapping, Sequence

from pipeline import stats
from pipeline.evaluation.baseline import RANDOM
from pipeline.evaluation.limits import PREFIX
from pipeline.records import ConfigScore, Gap, TaskSelection, baseline_of, outcome_of
from pipeline.selection.ranking import sample_of
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.statistics.significance import MOST_SEEDS, needs_more_episodes, seeds_to_settle
from pipeline.selection.wording import limits
from pipeline.selection.wording.numbers import counted, listed, number, percent, signed, span
from pipeline.spec import EvalSpec

ENOUGH_SEEDS = 5
_PER_AGENT = "mean_per_agent/"


def in_words(task: TaskSelection, *notes: str) -> TaskSelection:
    """Returns the task with its verdict, the caveats that its numbers call for, and then `notes`."""
    sentences = [verdict(task.configs), *unequal_presets(task.configs), *about_the_best_agent(task)]
    return task.replace(verdict=" ".join(sentences), notes=(*_measure(task.eval), *caveats(task), *notes))


def paragraphs(task: TaskSelection) -> list[str]:
    """Returns the verdict in two parts: how the best agent does against any rivals, and how the configs compare."""
    against = " ".join(about_the_best_agent(task))
    return [against, task.verdict.removesuffix(f" {against}")] if against else [task.verdict]


def reworded(task: TaskSelection, configs: tuple[ConfigScore, ...], sentence: str) -> TaskSelection:
    """Returns a task that is in words already, with other tests between its configs and another verdict on them."""
    outdated = {*_measure(task.eval), *caveats(task)}
    task = in_words(task.replace(configs=configs), *(note for note in task.notes if note not in outdated))
    return task.replace(
        verdict=" ".join([sentence, *unequal_presets(configs), *about_the_best_agent(task)]), effects=()
    )


def without_comparison(task: TaskSelection, sentence: str) -> TaskSelection:
    """Returns a task whose configs only compete to supply the best agent, with `sentence` in place of their verdict."""
    idle = set(_caveats_on_configs(task))
    notes = tuple(note for note in task.notes if note not in idle)
    return task.replace(verdict=" ".join([sentence, *about_the_best_agent(task)]), notes=notes, effects=())


def verdict(configs: Sequence[ConfigScore]) -> str:
    """Says how the configs compare. A config's score is the mean over its seeds, and not that of its best agent."""
    breaking = listed([config.label for config in configs if config.breaks_limits] or [""], "and")
    if configs[0].breaks_limits:
        return f"On average over its seeds, no config keeps the limits. {configs[0].label} comes closest."
    sentence = _comparison([config for config in configs if config.is_baseline or not config.breaks_limits])
    return f"{sentence} The limits are broken by {breaking}, whatever the score." if breaking else sentence


def _comparison(configs: Sequence[ConfigScore]) -> str:
    leader, *rivals = configs
    score = f"a test mean of {number(leader.mean)} over {counted(len(leader.scores), 'seed')}"
    match outcome_of(configs):
        case "one_config":
            return f"{leader.label} has {score}."
        case "against_baseline":
            baseline, gaps = baseline_of(configs), {c.label: c.against_baseline for c in configs if c.against_baseline}
            within = [config.label for config in configs if config.within_margin]
            score = f"a test mean of {number(baseline.mean)} over {counted(len(baseline.scores), 'seed')}"
            return f"The baseline {baseline.label} has {score}. {against_baseline(gaps, within)}"
        case "clear_winner":
            second = f"{rivals[0].label} follows with {number(rivals[0].mean)}"
            return (
                f"{leader.label} is the best config, with {score}. {second}, and the gap is more than chance explains."
            )
        case "within_margin":
            close = listed([rival.label for rival in rivals if rival.within_margin])
            gap = f"differs from {close} by less than compare.margin"
            sentence = f"No difference that matters: {leader.label} has {score}, and {gap}."
        case "no_clear_winner":
            if all(rival.mean == leader.mean for rival in rivals if rival.tied_with_leader):
                tied = [rival.label for rival in rivals if rival.tied_with_leader]
                gap = f"and so {'does' if len(tied) == 1 else 'do'} {listed(tied, 'and')}"
            else:
                tied = [f"{rival.label} ({number(rival.mean)})" for rival in rivals if rival.tied_with_leader]
                gap = f"but chance could explain its lead over {listed(tied, 'and')}"
            sentence = f"No clear winner: {leader.label} has {score}, {gap}."
        case "untested":
            doubt = "but a config that has a single seed may just have been lucky or unlucky"
            sentence = f"No clear winner: {leader.label} leads with {score}, {doubt}."
    return sentence + _quicker(leader, rivals[0])


def against_baseline(gaps: Mapping[str, Gap], within_margin: Sequence[str] = ()) -> str:
    """Says how each config, given by its label, compares with the baseline that the sentence before has named."""
    findings = {
        "better": "Clearly better than it",
        "worse": "Clearly worse than it",
        "margin": "Within compare.margin of it",
        "tied": "Not clearly different from it",
        "untested": "Not tested, for lack of seeds that differ",
    }
    groups: dict[str, list[str]] = {outcome: [] for outcome in findings}
    for label, gap in gaps.items():
        groups["margin" if label in within_margin else gap.outcome].append(f"{label} ({signed(gap.difference)})")
    return " ".join(f"{findings[outcome]}: {listed(own, 'and')}." for outcome, own in groups.items() if own)


def _unchosen_presets(configs: Sequence[ConfigScore]) -> dict[str, list[str]]:
    """Returns the algorithms under each preset, if the configs differ in one that the user did not choose."""
    presets: dict[str, dict[str, None]] = {}
    for config in (each for each in configs if "preset" in each.settings):
        presets.setdefault(config.settings["preset"], {})[config.settings["algo.name"]] = None
    differ = len(presets) > 1 and not all(config.chose_preset for config in configs)
    return {name: list(algorithms) for name, algorithms in presets.items()} if differ else {}


def is_uneven(configs: Sequence[ConfigScore]) -> bool:
    """Whether a config had no preset, though the user did not ask for that, and another had one."""
    lacks_one = any(config.settings.get("preset") == "none" and not config.chose_preset for config in configs)
    return lacks_one and bool(_unchosen_presets(configs))


def unequal_presets(configs: Sequence[ConfigScore]) -> Iterator[str]:
    presets = _unchosen_presets(configs)
    untuned = presets.pop("none", None)
    tuned = listed([name for own in presets.values() for name in own] or [""], "and")
    if untuned and not is_uneven(configs):  # it may have tuned values of its own, as a search's best.yaml does
        yield f"{tuned} had a tuned preset by default, and {listed(untuned, 'and')} had preset=none."
    elif untuned:
        yield f"The comparison is uneven: {tuned} had a tuned preset, and {listed(untuned, 'and')} had none."
        yield "Add preset=none, or give a subclass its parent's preset, as with preset=ppo."
    elif presets:
        yield "Each algorithm had its own tuned preset."


def _quicker(leader: ConfigScore, second: ConfigScore) -> str:
    is_tie = (leader.mean, leader.total_timesteps) == (second.mean, second.total_timesteps)
    if not is_tie or leader.curve_mean is None or second.curve_mean in (None, leader.curve_mean):
        return ""
    if leader.steps_to_reach and second.steps_to_reach and leader.steps_to_reach < second.steps_to_reach:
        steps = f"in {leader.steps_to_reach:,} steps on average, against {second.steps_to_reach:,}"
        return f" {leader.label} is listed first since it learns sooner: it nears that score {steps}."
    curves = f"{number(leader.curve_mean)} against {number(second.curve_mean or 0)}"
    return f" {leader.label} is listed first as the quicker learner: its checkpoints average {curves}."


def about_the_best_agent(task: TaskSelection) -> Iterator[str]:
    yield from limits.sentences(task)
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
    yield from _against_baselines(task)


def _against_baselines(task: TaskSelection) -> Iterator[str]:
    for each in task.baselines:
        is_tied, ends = each.outcome == "tied", each.interval or (0, 0)
        low, high = ends if is_tied else sorted(map(abs, ends))
        spread = f"95% interval {span((low, high))}" if each.interval else "on a single episode, so with no interval"
        rival = f"{each.name}, which scores {number(each.test_mean)}"
        if is_tied and each.difference:
            difference = f"The difference is {number(each.difference)} ({spread})."
            yield f"There is no clear difference between the best agent and {rival}. {difference}"
        elif is_tied:
            yield f"The best agent is tied with {rival}."
        elif task.best.breaks_limits and each.outcome == "better":
            yield f"The best agent's score is better than that of {rival}, but only with the limits broken."
            continue
        else:
            verb = "beats" if each.outcome == "better" else "is worse than"
            yield f"The best agent {verb} {each.name} by {number(abs(each.difference))} ({spread})."
            yield f"That baseline scores {number(each.test_mean)}."
        if len(task.scenarios) > 1 and each.difference:
            wins = sum(task.eval.sign * (own.score - own.baselines[each.name]) > 0 for own in task.scenarios)
            what = "scenarios" if task.eval.scenarios_of("test") else "episodes"
            yield f"The agent does better than {each.name} in {wins:,} of the {len(task.scenarios):,} test {what}."


def _measure(settings: EvalSpec) -> Iterator[str]:
    if settings.checkpoint == "last":
        yield "Each run is scored at its last checkpoint, and the best agent is the best of those."
    if settings.metric != "return" or settings.direction != "max":
        of_info = f"the {settings.reduce} of info[{settings.metric!r}] in"
        what = of_info if settings.info_metric else f"the {settings.metric} of"
        yield f"A score is {what} an episode, and {'higher' if settings.direction == 'max' else 'lower'} is better."


def best_agent(task: TaskSelection) -> str:
    """Says which agent has won, and how good it is."""
    best = task.best
    info = {key: value for key, value in best.test_info.items() if key.partition("/")[2] not in task.eval.opponents}
    info = {key: value for key, value in info.items() if not key.startswith(PREFIX)}
    info.pop("return", None)  # beside a score in other units, it would be taken for that score
    if sum(_PER_AGENT in key for key in info) == 2:  # the team and its one policy: the score again
        info = {key: value for key, value in info.items() if _PER_AGENT not in key}
    extras = "".join(f" Mean {key.replace(_PER_AGENT, 'return per agent, ')}: {number(info[key])}." for key in info)
    episodes = counted(task.eval.test_episodes, "test episode")
    if scenarios := task.eval.scenarios_of("test"):
        each = f", {task.eval.repeats} times each" if task.eval.repeats > 1 else ""
        episodes = counted(len(scenarios), "test scenario") + each
    floor = "" if task.random_mean is None else f" Random play scores {number(task.random_mean)}."
    seeds = {job: seed for config in task.configs for job, seed in zip(config.jobs, config.seeds, strict=True)}
    who = best.source if seeds.get(best.job) is None else f"{best.label}, seed {seeds[best.job]}"
    spread = [f"95% interval {span(best.test_interval)}"] if best.test_interval else []
    spread = [] if best.test_worst == best.test_mean else [*spread, f"worst episode {number(best.test_worst)}"]
    return limits.warning(task) + (
        f"Best agent: {who}, after {best.step:,} steps. It scores {number(best.test_mean)} on average "
        f"over {episodes}{f' ({joined})' if (joined := ', '.join(spread)) else ''}."
        f"{' That score is unreliable: see the warning.' if best.unreliable else ''}{extras}{floor}"
    )


def lacks_seeds(task: TaskSelection) -> bool:
    """Whether too few seeds were compared. More would show nothing where several seeds all got the very same score."""
    fewest, scores = min(len(c.scores) for c in task.configs), {score for c in task.configs for score in c.scores}
    return len(task.configs) > 1 and fewest < ENOUGH_SEEDS and (len(scores) > 1 or fewest == 1)


def caveats(task: TaskSelection) -> Iterator[str]:
    if task.best.unreliable:
        yield f"Warning: the scores are unreliable: {task.best.unreliable}"
    yield from _caveats_on_configs(task)
    yield from _caveats_on_the_winner(task)


def _caveats_on_configs(task: TaskSelection) -> Iterator[str]:
    configs, best, settings = task.configs, task.best, task.eval
    if best.job not in configs[0].jobs and not task.tournament:
        why = "The best agent is the best single run, whereas configs are ranked by the mean of all their runs"
        yield f"{why}. That is why the best agent is not from the config that is listed first."
    if task.compare.against and not any(config.is_baseline for config in configs):
        yield f"Warning: compare.against={task.compare.against} names no scored config, so all pairs were tested."
    if lacks_seeds(task):
        yield f"With fewer than {ENOUGH_SEEDS} seeds each, the configs' order is only a first hint. {_advice(task)}"
    elif (rival := _closest_tie(task)) and _lacks_episodes(task, rival):
        yield _advice(task)
    if len(configs) > 1 and settings.test_episodes == 1:
        yield "There is a single test episode, so the comparison of the configs holds for that episode alone."
    if not all(config.episode_scores for config in configs):
        doubt = "some seeds were stored without their episodes' scores, so the intervals may be too narrow"
        yield f"Warning: {doubt}. Resume each sweep once to bring it up to date."
    if (alpha := alpha_per_look(task.compare.max_seeds)) < stats.ALPHA:
        rounds = f"Seeds are added in rounds, up to {task.compare.max_seeds}"
        yield f"{rounds}. To keep the chance of a false winner at 5% over all rounds, each tests at {alpha:.2%}."
    budgets = sorted({config.total_timesteps for config in configs})
    if len(budgets) > 1:
        fix = "Set train.total_timesteps to compare like with like."
        yield f"Budgets differ, from {budgets[0]:,} to {budgets[-1]:,} steps, which favours the longer runs. {fix}"
    if any(config.failed_seeds for config in configs):
        yield "The means leave out failed seeds, which favours the configs that have them."


def _caveats_on_the_winner(task: TaskSelection) -> Iterator[str]:
    best, settings = task.best, task.eval
    if task.tournament and task.tournament.cycles:
        a, b, c = (f"#{rank}" for rank in task.tournament.cycles[0])
        circle = f"{a} beats {b}, {b} beats {c}, and {c} beats {a}"
        yield f"Warning: the tournament's results go in a circle: {circle}. Ratings cannot show that; the pairings do."
    if (random := task.against_random) and random.outcome == "worse" and random.keeps_limits:
        scores = f"{number(best.test_mean)} against {number(random.test_mean)}"
        yield f"Warning: the best agent is worse than random play, with {scores}."
    elif random and random.outcome == "tied" and RANDOM not in settings.baselines.values():  # or the verdict has it
        yield "The best agent is not clearly better than a random policy."


def _closest_tie(task: TaskSelection) -> ConfigScore | None:
    def is_tied(config: ConfigScore) -> bool | None:
        return config.against_baseline.outcome == "tied" if config.against_baseline else config.tied_with_leader

    rivals = (config for config in task.configs if config is not baseline_of(task.configs))
    return next((rival for rival in rivals if is_tied(rival) and not rival.within_margin), None)


def _tests(task: TaskSelection) -> int:
    """Returns the number of pairs that the test between the configs corrects for."""
    count = len(task.configs)
    return count - 1 if outcome_of(task.configs) == "against_baseline" else math.comb(count, 2)


def _lacks_episodes(task: TaskSelection, rival: ConfigScore) -> bool:
    samples = (sample_of(each, task.episode_clusters) for each in (baseline_of(task.configs), rival))
    return needs_more_episodes(next(samples), next(samples), _tests(task))


def _advice(task: TaskSelection) -> str:
    """Says what would tell the leader, or the baseline, from the first config that is tied with it."""
    if (rival := _closest_tie(task)) is None:
        return f"Train {ENOUGH_SEEDS} seeds or more to confirm it."
    leader, clusters = baseline_of(task.configs), task.episode_clusters
    if _lacks_episodes(task, rival):
        fix = "Add test scenarios." if task.eval.scenarios_of("test") else "Raise eval.test_episodes."
        fix = "Test on more varied episodes." if 2 * len(set(clusters)) <= len(clusters) / task.eval.repeats else fix
        doubt = f"The luck of the test episodes could explain the gap between {leader.label} and {rival.label}"
        return f"{doubt}, so more seeds alone would not tell them apart. {fix}"
    needed = seeds_to_settle(sample_of(leader, clusters), sample_of(rival, clusters), _tests(task))
    if needed is None:
        return f"{leader.label} and {rival.label} are so close that {MOST_SEEDS} seeds might not tell them apart."
    return f"About {max(needed, ENOUGH_SEEDS)} seeds each would tell {leader.label} from {rival.label}."
