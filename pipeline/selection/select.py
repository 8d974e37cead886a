"""From entries to a selection. Validation episodes make every choice, and test episodes only measure it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import stats, store
from pipeline.agent.manifest import damage_in
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import Candidate, Evaluate, ScoreCache, info_means
from pipeline.evaluation.successive_halving import pick_each, rank_by_halving
from pipeline.records import Best, CandidateScore, ConfigScore, Failure, Selection, TaskSelection
from pipeline.selection import baselines, curves, repeats, tournament, verdict
from pipeline.selection.entries import RunEntry
from pipeline.selection.labels import config_labels, task_names
from pipeline.selection.leaderboard import write_leaderboard
from pipeline.selection.opponents import draw_opponents
from pipeline.selection.ranking import Run, across_tasks, rank_configs
from pipeline.selection.replay import why_unreliable
from pipeline.spec import REWARDS_CANCEL, TEAM, CompareSpec, Instances, Order, SweepSpec, Task, strictest

_DEFAULTS = SweepSpec()
_PARTIAL_CURVES = "Warning: some checkpoints are gone, so the curve means and steps are of those that are left."


def select(
    entries: Sequence[RunEntry],
    evaluate: Evaluate,
    failures: Sequence[Failure] = (),
    notes: Sequence[str] = (),
    sweep: SweepSpec = _DEFAULTS,
) -> Selection:
    """The result does not depend on the order of `entries`, nor on how `evaluate` shares out the work."""
    failed, tasks, selections = list(failures), [], list[TaskSelection]()
    for name, own, cache in _by_task(entries, evaluate):
        tasks.append(cache.task)
        selections += filter(None, [_select_task(name, own, cache, sweep, failed)])
        failed += [Failure(source=c.source, error=error) for c, error in cache.failed.items()]
    aggregates, left_out = across_tasks(selections)
    return Selection(
        tasks=tuple(selections),
        failed=tuple(sorted(set(failed), key=lambda failure: (failure.source, failure.error))),
        across_tasks=aggregates,
        notes=(*notes, *verdict.several_tasks(tasks), *left_out),
    )


def standings(entries: Sequence[RunEntry], evaluate: Evaluate, compare: CompareSpec) -> Iterator[Sequence[ConfigScore]]:
    """Each task's configs as a selection would rank them, with no race for the best agent."""
    for _, own, cache in _by_task(entries, evaluate):
        picks = pick_each([entry.candidates for entry in own], cache)
        tested = cache.play(list(filter(None, picks)), "test", cache.task.eval.test_episodes)
        scores = (cache.mean(pick, "test") if pick and pick in tested else None for pick in picks)
        runs = [Run(entry.name, entry.config, entry.seed, score) for entry, score in zip(own, scores, strict=True)]
        random_mean = _random_mean(tested[0], cache) if tested and compare.margin else None
        yield rank_configs(runs, config_labels(e.config for e in own), cache.task.eval.sign, compare, random_mean)


def _random_mean(candidate: Candidate, cache: ScoreCache) -> float | None:
    """Under that candidate's wrappers. None if the env cannot take random actions."""
    results = cache.test_baseline(candidate, at_random=True)
    return None if isinstance(results, PipelineError) else stats.mean([each.score for each in results])


def _by_task(entries: Sequence[RunEntry], evaluate: Evaluate) -> Iterator[tuple[str, list[RunEntry], ScoreCache]]:
    """Each task's name and entries, and the scores that their jobs have left."""
    by_key: dict[str, list[RunEntry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        by_key.setdefault(entry.task.key, []).append(entry)
    for key, name in sorted(task_names(own[0].task for own in by_key.values()).items(), key=lambda pair: pair[1]):
        task = common_task([entry.task for entry in by_key[key]])
        cache = ScoreCache(task, evaluate, draw_opponents([replace(e, task=task) for e in by_key[key]], evaluate))
        for entry in by_key[key]:
            if entry.played:
                cache.adopt(entry.played, entry.candidates)
        yield name, by_key[key], cache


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


def save_selection(selection: Selection, entries: Sequence[RunEntry], folder: Path) -> None:
    """`selection.json` comes last, so that it never names a winner that is not there."""
    folders = {candidate.source: candidate.folder for entry in entries for candidate in entry.candidates}
    for task in selection.tasks:
        store.copy_folder(folders[task.best.source], folder / task.best.agent)
    write_leaderboard(selection, folder)
    selection.write(folder)
    for stale in set(folder.glob("best/*")) - {folder / task.best.agent for task in selection.tasks}:
        shutil.rmtree(stale)


def _select_task(
    name: str, entries: Sequence[RunEntry], cache: ScoreCache, sweep: SweepSpec, failed: list[Failure]
) -> TaskSelection | None:
    """Baselines that cannot play are added to `failed`."""
    owners = {candidate: entry for entry in entries for candidate in entry.candidates}
    labels, settings = config_labels(entry.config for entry in entries), cache.task.eval
    while True:  # an agent that is damaged or cannot play its test episodes has failed, and the next is chosen
        picks = pick_each([entry.candidates for entry in entries], cache)
        ranking = rank_by_halving(list(owners), cache)
        failures_before, final = len(cache.failed), None
        if settings.opponents and ranking:
            names = {each: _checkpoint_label(each, entry, labels) for each, entry in owners.items()}
            lasts = [max(entry.candidates, key=lambda each: each.step) for entry in entries if entry.candidates]
            final = tournament.hold(tournament.finalists_of(ranking, lasts), names, cache)
            ranking = list(dict.fromkeys([final.winner if final else ranking[0], *ranking]))
        chosen = {*filter(None, picks), *ranking[:1]}
        cache.failed |= {each: damage for each in chosen if (damage := damage_in(each.folder))}  # scores are cached
        cache.play(list(chosen), "test", settings.test_episodes)
        if len(cache.failed) == failures_before:
            break
    if not ranking:
        return None
    runs, threshold = _runs(entries, picks, cache)
    winner, owner = ranking[0], owners[ranking[0]]
    tested, random_mean = cache.results(winner, "test"), _random_mean(winner, cache)
    played, failures = baselines.play_baselines(winner, cache, sweep)
    failed += failures
    task = TaskSelection(
        name=name,
        model=cache.task.model_name,
        env=cache.task.id,
        env_kwargs=cache.task.kwargs,
        max_episode_steps=cache.task.max_episode_steps,
        eval=settings,
        verdict="",
        notes=(),
        random_mean=random_mean,
        opponents=tuple(opponent.source for opponent in cache.opponents),
        best=_best(ranking, cache, f"best/{name}", owner.name, labels[owner.config.key]),
        configs=rank_configs(runs, labels, settings.sign, sweep.compare, random_mean),
        candidates=tuple(_candidate_score(each, owners[each].name, cache, final) for each in ranking),
        games=tuple(tournament.opponent_scores(tested, cache)),
        tournament=final.record if final else None,
        baselines=tuple(baselines.compared(each, tested, own, settings) for each, own in played.items()),
        scenarios=baselines.scenario_scores(tested, played, settings),
        threshold=threshold,
        compare=sweep.compare,
    )
    return verdict.in_words(
        task,
        *verdict.unlike_variables([entry.task for entry in entries], cache.task),
        *repeats.warnings(settings, cache.results(winner, "validation"), tested),
        *_capped(list(owners), cache),
        *([] if all(curves.is_whole(entry, cache) for entry in entries) else [_PARTIAL_CURVES]),
        *_multi_agent_notes(winner, cache),
    )


def _runs(entries: Sequence[RunEntry], picks: Sequence[Candidate | None], cache: ScoreCache) -> tuple[list[Run], float]:
    """With the validation score that `steps_to_reach` is about."""
    found, sign = [curves.validation_curve(entry, cache) for entry in entries], cache.task.eval.sign
    threshold, runs = curves.threshold(entries, found, cache.task), []
    for entry, pick, curve in zip(entries, picks, found, strict=True):
        run = Run(entry.name, entry.config, entry.seed, None)
        if pick:
            learning, info = curves.learning(entry, curve, threshold, sign), info_means(cache.results(pick, "test"))
            run = run._replace(score=cache.mean(pick, "test"), learning=learning, info=info)
        runs.append(run)
    return runs, threshold


def _checkpoint_label(candidate: Candidate, entry: RunEntry, labels: Mapping[str, str]) -> str:
    seed = "" if entry.seed is None else f" seed={entry.seed}"
    return f"{labels[entry.config.key]}{seed}, step {candidate.step:,}"


def _candidate_score(
    candidate: Candidate, job: str, cache: ScoreCache, final: tournament.Outcome | None
) -> CandidateScore:
    mean, count = cache.mean(candidate, "validation"), len(cache.results(candidate, "validation"))
    rating = final.ratings.get(candidate) if final else None
    return CandidateScore(
        source=candidate.source, job=job, step=candidate.step, validation_mean=mean, episodes=count, rating=rating
    )


def _best(ranking: Sequence[Candidate], cache: ScoreCache, agent: str, job: str, label: str) -> Best:
    def record(candidate: Candidate) -> tuple[int, float]:
        return len(cache.results(candidate, "validation")), cache.mean(candidate, "validation")

    winner, *others = ranking
    scores, settings = cache.scores(winner, "test"), cache.task.eval
    return Best(
        agent=agent,
        source=winner.source,
        label=label,
        job=job,
        step=winner.step,
        validation_mean=cache.mean(winner, "validation"),
        test_mean=stats.mean(scores),
        test_interval=stats.clustered_interval(scores, repeats.clusters(settings, cache.results(winner, "test"))),
        test_worst=min(scores, key=lambda score: settings.sign * score),
        test_info=info_means(cache.results(winner, "test")),
        ties=tuple(other.source for other in others if record(other) == record(winner) and not settings.opponents),
        unreliable=why_unreliable(winner, cache),
    )


def _capped(candidates: Sequence[Candidate], cache: ScoreCache) -> list[str]:
    results = [o for c in candidates for o in (*cache.results(c, "validation"), *cache.results(c, "test"))]
    if not (capped := sum(result.capped for result in results)):
        return []
    count = f"{capped:,} of {len(results):,} episodes had not ended at the cap on their length"
    return [f"{count}, and count with their score so far. eval.max_episode_steps sets the cap."]


def _multi_agent_notes(winner: Candidate, cache: ScoreCache) -> Iterator[str]:
    """What a score means where there are several agents."""
    results = [*cache.results(winner, "validation"), *cache.results(winner, "test")]
    if named := cache.task.eval.opponents:
        field = (
            [*named, f"{verdict.counted(len(cache.opponents), 'checkpoint')} of this sweep"]
            if cache.opponents
            else named
        )
        yield f"A score is the mean return on every side against {' and '.join(field)}. It holds for these alone."
    if not results[0].returns:
        return
    score = cache.task.eval.score
    if cache.task.eval.metric == "return":
        yield f"Scores are the mean return per agent, of {'the team' if score == TEAM else f'the policy {score}'}."
    if cache.opponents:
        pool = verdict.counted(len(cache.opponents), "run")
        yield f"Every candidate met the same opponents: the last checkpoints of {pool}. Scores hold for them alone."
    elif stats.cancel([result.returns for result in results]):
        yield f"Warning: {REWARDS_CANCEL}"
