"""From entries to a selection. Validation episodes make every choice, and test episodes only measure it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline import stats, store
from pipeline.agent.manifest import damage_in
from pipeline.records import Best, CandidateScore, Failure, Selection, TaskSelection
from pipeline.selection import verdict
from pipeline.selection.entries import Entry
from pipeline.selection.labels import config_labels, task_names
from pipeline.selection.leaderboard import write_leaderboard
from pipeline.selection.opponents import draw_opponents
from pipeline.selection.ranking import Run, across_tasks, rank_configs
from pipeline.spec import TEAM
from pipeline.stages.findings import REWARDS_CANCEL
from pipeline.stages.race import pick_each, race
from pipeline.stages.scoreboard import Candidate, Play, Scoreboard, info_means


def select(
    entries: Sequence[Entry], play: Play, failures: Sequence[Failure] = (), notes: Sequence[str] = ()
) -> Selection:
    """The result does not depend on the order of `entries`, nor on how `play` shares out the work."""
    tasks = {entry.task.key: entry.task for entry in entries}
    failed = list(failures)
    selections: list[TaskSelection] = []
    for key, name in sorted(task_names(tasks.values()).items(), key=lambda pair: pair[1]):
        own = sorted((entry for entry in entries if entry.task.key == key), key=lambda entry: entry.name)
        board = Scoreboard(tasks[key], play, draw_opponents(own, play))
        selections += filter(None, [_select_task(name, own, board)])
        failed += [Failure(source=c.source, error=error) for c, error in board.failed.items()]
    aggregates, left_out = across_tasks(selections)
    return Selection(
        tasks=tuple(selections),
        failed=tuple(sorted(set(failed), key=lambda failure: (failure.source, failure.error))),
        across_tasks=aggregates,
        notes=(*notes, *verdict.several_tasks(list(tasks.values())), *left_out),
    )


def save_selection(selection: Selection, entries: Sequence[Entry], folder: Path) -> None:
    """`selection.json` comes last, so that it never names a winner that is not there."""
    folders = {candidate.source: candidate.folder for entry in entries for candidate in entry.candidates}
    for task in selection.tasks:
        store.copy_folder(folders[task.best.source], folder / task.best.agent)
    write_leaderboard(selection, folder)
    selection.write(folder)
    for stale in set(folder.glob("best/*")) - {folder / task.best.agent for task in selection.tasks}:
        shutil.rmtree(stale)


def _select_task(name: str, entries: Sequence[Entry], board: Scoreboard) -> TaskSelection | None:
    for entry in entries:
        if entry.played:
            board.adopt(entry.played, entry.candidates)
    owners = {candidate: entry for entry in entries for candidate in entry.candidates}
    while True:  # an agent that is damaged or cannot play its test episodes has failed, and the next is chosen
        picks = pick_each([entry.candidates for entry in entries], board)
        standings = race(list(owners), board)
        chosen = {*filter(None, picks), *standings[:1]}
        board.failed |= {each: damage for each in chosen if (damage := damage_in(each.folder))}  # scores are cached
        if len(board.play(list(chosen), "test", board.task.eval.test_episodes)) == len(chosen):
            break
    if not standings:
        return None
    labels = config_labels(entry.config for entry in entries)
    tested = [board.mean(pick, "test") if pick else None for pick in picks]
    runs = [Run(e.name, e.config, e.seed, score) for e, score in zip(entries, tested, strict=True)]
    configs = rank_configs(runs, labels)
    winner, owner = standings[0], owners[standings[0]]
    best = _best(standings, board, f"best/{name}", owner.name, labels[owner.config.key])
    random_mean = board.random_mean(winner)
    return TaskSelection(
        name=name,
        model=board.task.model_name,
        env=board.task.id,
        env_kwargs=board.task.kwargs,
        max_episode_steps=board.task.max_episode_steps,
        eval=board.task.eval,
        verdict=verdict.verdict(configs),
        notes=(*verdict.caveats(configs, best, random_mean), *_capped(list(owners), board), *_game(winner, board)),
        random_mean=random_mean,
        opponents=tuple(opponent.source for opponent in board.opponents),
        best=best,
        configs=configs,
        candidates=tuple(
            CandidateScore(
                source=candidate.source,
                job=owners[candidate].name,
                step=candidate.step,
                validation_mean=board.mean(candidate, "validation"),
                episodes=len(board.outcomes(candidate, "validation")),
            )
            for candidate in standings
        ),
    )


def _best(standings: Sequence[Candidate], board: Scoreboard, agent: str, job: str, label: str) -> Best:
    def record(candidate: Candidate) -> tuple[int, float]:
        return len(board.outcomes(candidate, "validation")), board.mean(candidate, "validation")

    winner, *others = standings
    scores = board.scores(winner, "test")
    return Best(
        agent=agent,
        source=winner.source,
        label=label,
        job=job,
        step=winner.step,
        validation_mean=board.mean(winner, "validation"),
        test_mean=stats.mean(scores),
        test_interval=stats.t_interval(scores),
        test_worst=min(scores),
        test_info=info_means(board.outcomes(winner, "test")),
        ties=tuple(other.source for other in others if record(other) == record(winner)),
    )


def _capped(field: Sequence[Candidate], board: Scoreboard) -> list[str]:
    outcomes = [o for c in field for o in (*board.outcomes(c, "validation"), *board.outcomes(c, "test"))]
    if not (capped := sum(outcome.capped for outcome in outcomes)):
        return []
    return [
        f"{capped:,} of {len(outcomes):,} episodes had not ended at the cap on their length, and count with "
        "their score so far. eval.max_episode_steps sets the cap."
    ]


def _game(winner: Candidate, board: Scoreboard) -> Iterator[str]:
    """What a score means where there are several agents."""
    outcomes = [*board.outcomes(winner, "validation"), *board.outcomes(winner, "test")]
    if not outcomes[0].returns:
        return
    score = board.task.eval.score
    yield f"Scores are the mean return per agent, of {'the team' if score == TEAM else f'the policy {score}'}."
    if board.opponents:
        pool = verdict.counted(len(board.opponents), "run")
        yield f"Every candidate met the same opponents: the last checkpoints of {pool}. Scores hold for them alone."
    elif stats.cancel([outcome.returns for outcome in outcomes]):
        yield f"Warning: {REWARDS_CANCEL}"
