"""Makes a selection from entries. Validation episodes make every choice, and test episodes only measure it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from pipeline import stats
from pipeline.agent.manifest import damage_in
from pipeline.errors import NotFinite, PipelineError, RunError
from pipeline.evaluation.baseline import RANDOM
from pipeline.evaluation.score_cache import Answer, Candidate, Evaluate, RandomRequest, ScoreCache, info_means
from pipeline.records import Basis, Best, ConfigScore, Failure, Job, Selection, TaskSelection
from pipeline.seeds import Split
from pipeline.selection import baselines, changes, curves
from pipeline.selection.choice import Choice, choose, choose_as_before, picks_of
from pipeline.selection.contest import draw_opponents
from pipeline.selection.effects import suite_effects, task_effects
from pipeline.selection.entries import RunEntry
from pipeline.selection.episode_plots import typical_and_worst
from pipeline.selection.games import tournament
from pipeline.selection.ranking import Run, rank_configs
from pipeline.selection.replay import why_unreliable
from pipeline.selection.statistics import repeats
from pipeline.selection.suite import LEFT_OUT, Methods, across_tasks, methods_by_label, suite_of
from pipeline.selection.wording import notes as notes_on
from pipeline.selection.wording import verdict
from pipeline.selection.wording.labels import method_labels, task_names
from pipeline.spec import CompareSpec, Instances, Order, SweepSpec, Task, strictest
from pipeline.storage import store

_DEFAULTS = SweepSpec()


def select(
    entries: Sequence[RunEntry],
    evaluate: Evaluate,
    failures: Sequence[Failure] = (),
    notes: Sequence[str] = (),
    sweep: SweepSpec = _DEFAULTS,
    earlier: Sequence[TaskSelection] = (),
    replays_baselines: bool = False,
) -> Selection:
    """The result does not depend on the order of `entries`, nor on how `evaluate` shares out the work.

    `earlier` has the sweep's last results. Each keeps its winner unless its candidates, episodes or data have changed.
    If one of them would be lost to a failure, this raises `RunError`.
    """
    failed, groups, selections = list(failures), by_task(entries), list[TaskSelection]()
    labels = method_labels([entry.config for entry in own] for own in groups.values())
    for name, own in groups.items():
        if result := _select_task(name, own, labels, evaluate, sweep, failed, earlier, replays_baselines):
            selections.append(result)
        elif lost := changes.on_task(earlier, name, own[0].task):
            raise _would_lose(lost, failed[-1].error if failed else "it has no checkpoint left.")
    if earlier and not selections:
        raise _would_lose(earlier[0], failed[-1].error if failed else "it has no checkpoint left.")
    overall = summarised(selections, methods_by_label(selections))
    aggregates, left_out = overall.across_tasks, list(overall.notes)
    unscored = groups.keys() - {task.name for task in selections} if len(groups) > 1 and selections else ()
    left_out += [f"{name} {LEFT_OUT}results, since none of its jobs could be scored." for name in sorted(unscored)]
    current = {labels[entry.config.key] for entry in entries if not entry.config.edited}
    edits = list(notes_on.edited_code([entry.config for entry in entries]))
    return overall.replace(
        failed=tuple(sorted(set(failed), key=lambda failure: (failure.source, failure.error))),
        across_tasks=tuple(each.replace(is_current=each.label in current) if edits else each for each in aggregates),
        notes=(*notes, *edits, *notes_on.several_tasks([own[0].task for own in groups.values()]), *left_out),
    )


def summarised(tasks: Sequence[TaskSelection], methods: Methods) -> Selection:
    """Returns a selection of these tasks' results, with what they show together."""
    selection, suite = Selection(tasks=tuple(tasks), failed=()), suite_of(tasks, methods)
    if len(suite.tasks) < 2:
        return selection.replace(notes=tuple(suite.notes) if len(tasks) > 1 else ())
    aggregates, notes = across_tasks(suite)
    return selection.replace(across_tasks=aggregates, effects=suite_effects(suite), notes=(*suite.notes, *notes))


def standings(entries: Sequence[RunEntry], evaluate: Evaluate, compare: CompareSpec) -> Iterator[Sequence[ConfigScore]]:
    """Yields each task's configs as a selection would rank them, with no race for the best agent."""
    groups = by_task(entries).values()
    labels = method_labels([entry.config for entry in own] for own in groups)
    for own in groups:
        picks = picks_of(own, cache := score_cache(own, evaluate))
        tested = cache.play(list(filter(None, picks)), "test", cache.task.eval.test_episodes)
        runs = [_run(entry, pick if pick in tested else None, cache) for entry, pick in zip(own, picks, strict=True)]
        at_random = _mean(cache.test_baseline(tested[0], RandomRequest)) if tested and compare.margin else None
        yield rank_configs(runs, labels, cache.task.eval, compare, at_random, _clusters(tested, cache))


def by_task(entries: Sequence[RunEntry]) -> dict[str, list[RunEntry]]:
    """Groups the entries by their task's name, in the order of the names."""
    by_key: dict[str, list[RunEntry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        by_key.setdefault(entry.task.key, []).append(entry)
    names = task_names(own[0].task for own in by_key.values())
    return {names[key]: by_key[key] for key in sorted(names, key=names.__getitem__)}


def score_cache(entries: Sequence[RunEntry], evaluate: Evaluate) -> ScoreCache:
    """Returns a cache for one task's entries, which starts with the scores that their jobs have left."""
    task = common_task([entry.task for entry in entries])
    cache = ScoreCache(task, evaluate, draw_opponents(entries, task, evaluate))
    for entry in entries:
        if entry.played:
            cache.adopt(entry.played, entry.candidates)
    return cache


def common_task(tasks: Sequence[Task]) -> Task:
    """Runs that were checked at different times may disagree on how their env must be run. All are scored alike."""
    return tasks[0].replace(
        instances=strictest(Instances, (task.instances for task in tasks)),
        eval=tasks[0].eval.replace(order=strictest(Order, (task.eval.order for task in tasks))),
        variables={name: value for task in tasks for name, value in task.variables.items()},
        info_keys=tuple(dict.fromkeys(key for task in tasks for key in task.info_keys)),
        data={name: digest for task in tasks for name, digest in task.data.items()},
        is_data_named=any(task.is_data_named for task in tasks),
    )


def _select_task(
    name: str,
    entries: Sequence[RunEntry],
    labels: Mapping[str, str],
    evaluate: Evaluate,
    sweep: SweepSpec,
    failed: list[Failure],
    earlier: Sequence[TaskSelection],
    replays_baselines: bool,
) -> TaskSelection | None:
    """Candidates and baselines that cannot play are added to `failed`."""
    task = common_task([entry.task for entry in entries])
    candidates = [candidate for entry in entries for candidate in entry.candidates]
    names = [(entry.name, labels[entry.config.key]) for entry in entries]
    reported = [name, task.eval.baselines, task.eval.reference, sweep.compare.plain(), names]
    conditions = {"procedure": task.procedure, "data": task.data, "variables": task.variables}
    basis = Basis(task=task.key, reported=store.fingerprint(reported)[:12], **conditions)
    before = changes.on_same_episodes(earlier, task, basis, candidates)
    kept = before if before and changes.can_keep(before, candidates) else None
    if kept and kept.basis == basis and len(task.eval.baselines) == (0 if replays_baselines else len(kept.baselines)):
        return kept
    cache = score_cache(entries, evaluate)
    choice = choose_as_before(entries, cache, kept) if kept else choose(entries, labels, cache, before)
    at_random = cache.test_baseline(choice.winner, RandomRequest) if choice else PipelineError("nothing was scored.")
    failed += [Failure(source=candidate.source, error=error) for candidate, error in cache.failed.items()]
    if before and (cause := _why_no_longer_scored(before, choice, at_random, cache)):
        raise _would_lose(before, cause)
    if choice is None:
        return None
    if isinstance(at_random, NotFinite) and RANDOM not in task.eval.baselines.values():
        failed.append(Failure(source=RANDOM, error=str(at_random), label=f"random play on {name}"))
    result = _measured(name, entries, labels, choice, at_random, cache, sweep, failed)
    return result.replace(basis=basis, promotion=kept.promotion if kept else None)


def _why_no_longer_scored(
    before: TaskSelection, choice: Choice | None, at_random: Answer, cache: ScoreCache
) -> str | None:
    """Returns the error if what was played before cannot be now, as when the env does not find a file."""
    for candidate, error in cache.failed.items():
        if choice is None or (candidate.source == before.best.source and not damage_in(candidate.folder)):
            return error
    return str(at_random) if before.random_mean is not None and isinstance(at_random, PipelineError) else None


def _would_lose(before: TaskSelection, cause: str) -> RunError:
    outcome = "The earlier result and its winner stay as they are."
    return RunError(f"the agents on {before.name} could not be scored again: {cause.rstrip('.')}. {outcome}")


def _measured(
    name: str,
    entries: Sequence[RunEntry],
    labels: Mapping[str, str],
    choice: Choice,
    at_random: Answer,
    cache: ScoreCache,
    sweep: SweepSpec,
    failed: list[Failure],
) -> TaskSelection:
    settings, winner = cache.task.eval, choice.winner
    runs, threshold = _runs(entries, choice.picks, cache)
    owner = next(entry for entry in entries if winner in entry.candidates)
    tested, clusters = cache.results(winner, "test"), _clusters(list(filter(None, choice.picks)), cache)
    played, failures = baselines.play_baselines(winner, at_random, cache, sweep)
    failed += failures
    plots = tuple(typical_and_worst(winner, played, cache, sweep))  # before the replay, which closes the envs
    task = TaskSelection(
        name=name,
        model=cache.task.model_name,
        env=cache.task.id,
        env_kwargs=cache.task.kwargs,
        max_episode_steps=cache.task.max_episode_steps,
        eval=settings,
        verdict="",
        notes=(),
        random_mean=_mean(at_random),
        against_random=baselines.compared(RANDOM, tested, at_random, settings) if isinstance(at_random, list) else None,
        opponents=tuple(opponent.source for opponent in cache.opponents),
        best=_best(choice, cache, f"best/{name}", labels[owner.config.key]),
        configs=rank_configs(runs, labels, settings, sweep.compare, _mean(at_random), clusters),
        episode_clusters=clusters,
        candidates=choice.candidates,
        games=tuple(tournament.opponent_scores(tested, cache)),
        tournament=choice.tournament,
        baselines=tuple(baselines.compared(each, tested, own, settings) for each, own in played.items()),
        scenarios=baselines.scenario_scores(tested, played, settings),
        threshold=threshold,
        compare=sweep.compare,
        episode_plots=plots,
    )
    has_clone = owner.config.settings.get("train.demonstrations") and owner.played and cache.can_adopt(owner.played)
    results = [r for e in entries for c in e.candidates for split in get_args(Split) for r in cache.results(c, split)]
    return verdict.in_words(
        task.replace(effects=task_effects(task)),
        *(notes_on.on_the_clone(Job(winner.folder.parents[1]), task.best) if has_clone else ()),
        *notes_on.lost_last_checkpoints(entries),
        *notes_on.unlike_variables([entry.task for entry in entries], cache.task),
        *repeats.warnings(settings, cache.results(winner, "validation"), tested),
        *notes_on.capped_episodes(results),
        *(
            []
            if owner.is_chosen or all(curves.is_whole(entry, cache) for entry in entries)
            else [notes_on.PARTIAL_CURVES]
        ),
        *notes_on.several_agents(task, [*cache.results(winner, "validation"), *tested]),
    )


def _mean(results: Answer) -> float | None:
    return None if isinstance(results, PipelineError) else stats.mean([each.score for each in results])


def _clusters(picks: Sequence[Candidate], cache: ScoreCache) -> tuple[int, ...]:
    return repeats.shared_clusters(cache.task.eval, [cache.results(pick, "test") for pick in picks])


def _run(entry: RunEntry, pick: Candidate | None, cache: ScoreCache) -> Run:
    if pick is None:
        return Run(entry.name, entry.config, entry.seed, None)
    episodes, info = cache.scores(pick, "test"), info_means(cache.results(pick, "test"))
    return Run(entry.name, entry.config, entry.seed, stats.mean(episodes), None, info, episodes, pick.source)


def _runs(entries: Sequence[RunEntry], picks: Sequence[Candidate | None], cache: ScoreCache) -> tuple[list[Run], float]:
    """Returns the runs with how quickly each learned, and the validation score that `steps_to_reach` is about."""
    found, sign = [curves.validation_curve(entry, cache) for entry in entries], cache.task.eval.sign
    threshold = curves.threshold(entries, found, cache.task)
    return [
        _run(entry, pick, cache)._replace(learning=curves.learning(entry, curve, threshold, sign) if pick else None)
        for entry, pick, curve in zip(entries, picks, found, strict=True)
    ], threshold


def _best(choice: Choice, cache: ScoreCache, agent: str, label: str) -> Best:
    winner, (own, *others) = choice.winner, choice.candidates
    scores, settings = cache.scores(winner, "test"), cache.task.eval
    ties = (each for each in others if (each.episodes, each.validation_mean) == (own.episodes, own.validation_mean))
    return Best(
        agent=agent,
        source=winner.source,
        label=label,
        job=own.job,
        step=winner.step,
        validation_mean=own.validation_mean,
        test_mean=stats.mean(scores),
        test_interval=stats.clustered_interval(scores, repeats.clusters(settings, cache.results(winner, "test"))),
        test_worst=min(scores, key=lambda score: settings.sign * score),
        test_info=info_means(cache.results(winner, "test")),
        ties=() if choice.tournament else tuple(each.source for each in ties),
        unreliable=why_unreliable(winner, cache),
        validation_excess=cache.excess(winner),
        limits=baselines.limit_scores(cache.results(winner, "test"), settings),
    )
