"""From entries to a selection. Validation episodes make every choice, and test episodes only measure it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from pipeline import stats, store
from pipeline.agent.manifest import damage_in
from pipeline.evaluation.score_cache import Candidate, Evaluate, ScoreCache, info_means
from pipeline.evaluation.successive_halving import pick_each, rank_by_halving
from pipeline.records import Best, CandidateScore, Failure, Selection, TaskSelection
from pipeline.selection import verdict
from pipeline.selection.entries import RunEntry
from pipeline.selection.labels import config_labels, task_names
from pipeline.selection.leaderboard import write_leaderboard
from pipeline.selection.opponents import draw_opponents
from pipeline.selection.ranking import Run, across_tasks, rank_configs
from pipeline.selection.replay import why_unreliable
from pipeline.spec import REWARDS_CANCEL, TEAM, Instances, Order, Task


def select(
    entries: Sequence[RunEntry], evaluate: Evaluate, failures: Sequence[Failure] = (), notes: Sequence[str] = ()
) -> Selection:
    """The result does not depend on the order of `entries`, nor on how `evaluate` shares out the work."""
    by_task: dict[str, list[RunEntry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        by_task.setdefault(entry.task.key, []).append(entry)
    tasks = {key: _strictest([entry.task for entry in own]) for key, own in by_task.items()}
    failed = list(failures)
    selections: list[TaskSelection] = []
    for key, name in sorted(task_names(tasks.values()).items(), key=lambda pair: pair[1]):
        own = by_task[key]
        cache = ScoreCache(tasks[key], evaluate, draw_opponents(own, evaluate))
        selections += filter(None, [_select_task(name, own, cache)])
        failed += [Failure(source=c.source, error=error) for c, error in cache.failed.items()]
    aggregates, left_out = across_tasks(selections)
    return Selection(
        tasks=tuple(selections),
        failed=tuple(sorted(set(failed), key=lambda failure: (failure.source, failure.error))),
        across_tasks=aggregates,
        notes=(*notes, *verdict.several_tasks(list(tasks.values())), *left_out),
    )


def _strictest(tasks: Sequence[Task]) -> Task:
    """Runs that were checked at different times may disagree on how their env must be run. All are scored alike."""
    return tasks[0].replace(
        instances=max((task.instances for task in tasks), key=get_args(Instances).index),
        eval=max((task.eval for task in tasks), key=lambda settings: get_args(Order).index(settings.order)),
        variables={name: value for task in tasks for name, value in task.variables.items()},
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


def _select_task(name: str, entries: Sequence[RunEntry], cache: ScoreCache) -> TaskSelection | None:
    for entry in entries:
        if entry.played:
            cache.adopt(entry.played, entry.candidates)
    owners = {candidate: entry for entry in entries for candidate in entry.candidates}
    while True:  # an agent that is damaged or cannot play its test episodes has failed, and the next is chosen
        picks = pick_each([entry.candidates for entry in entries], cache)
        ranking = rank_by_halving(list(owners), cache)
        chosen = {*filter(None, picks), *ranking[:1]}
        cache.failed |= {each: damage for each in chosen if (damage := damage_in(each.folder))}  # scores are cached
        if len(cache.play(list(chosen), "test", cache.task.eval.test_episodes)) == len(chosen):
            break
    if not ranking:
        return None
    labels = config_labels(entry.config for entry in entries)
    tested = [cache.mean(pick, "test") if pick else None for pick in picks]
    runs = [Run(e.name, e.config, e.seed, score) for e, score in zip(entries, tested, strict=True)]
    configs = rank_configs(runs, labels)
    winner, owner = ranking[0], owners[ranking[0]]
    best = _best(ranking, cache, f"best/{name}", owner.name, labels[owner.config.key])
    random_mean = cache.random_mean(winner)
    best = best.replace(unreliable=why_unreliable(winner, cache))
    return TaskSelection(
        name=name,
        model=cache.task.model_name,
        env=cache.task.id,
        env_kwargs=cache.task.kwargs,
        max_episode_steps=cache.task.max_episode_steps,
        eval=cache.task.eval,
        verdict=verdict.verdict(configs),
        notes=(
            *verdict.caveats(configs, best, random_mean, cache.task.eval),
            *verdict.unlike_variables([entry.task for entry in entries], cache.task),
            *_capped(list(owners), cache),
            *_multi_agent_notes(winner, cache),
        ),
        random_mean=random_mean,
        opponents=tuple(opponent.source for opponent in cache.opponents),
        best=best,
        configs=configs,
        candidates=tuple(_candidate_score(each, owners[each].name, cache) for each in ranking),
    )


def _candidate_score(candidate: Candidate, job: str, cache: ScoreCache) -> CandidateScore:
    mean, count = cache.mean(candidate, "validation"), len(cache.results(candidate, "validation"))
    return CandidateScore(source=candidate.source, job=job, step=candidate.step, validation_mean=mean, episodes=count)


def _best(ranking: Sequence[Candidate], cache: ScoreCache, agent: str, job: str, label: str) -> Best:
    def record(candidate: Candidate) -> tuple[int, float]:
        return len(cache.results(candidate, "validation")), cache.mean(candidate, "validation")

    winner, *others = ranking
    scores = cache.scores(winner, "test")
    return Best(
        agent=agent,
        source=winner.source,
        label=label,
        job=job,
        step=winner.step,
        validation_mean=cache.mean(winner, "validation"),
        test_mean=stats.mean(scores),
        test_interval=stats.t_interval(scores),
        test_worst=min(scores),
        test_info=info_means(cache.results(winner, "test")),
        ties=tuple(other.source for other in others if record(other) == record(winner)),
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
    if not results[0].returns:
        return
    score = cache.task.eval.score
    yield f"Scores are the mean return per agent, of {'the team' if score == TEAM else f'the policy {score}'}."
    if cache.opponents:
        pool = verdict.counted(len(cache.opponents), "run")
        yield f"Every candidate met the same opponents: the last checkpoints of {pool}. Scores hold for them alone."
    elif stats.cancel([result.returns for result in results]):
        yield f"Warning: {REWARDS_CANCEL}"
