"""What the terminal says before a launch, and after the selection."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import secrets
from pipeline.agent.roles import sides_of
from pipeline.auto.record import AutoRecord
from pipeline.console.terminal import Terminal
from pipeline.records import Effect, Failure, Job, Selection, TaskSelection
from pipeline.search import outcome
from pipeline.search.record import Study
from pipeline.selection.wording import grid, tables
from pipeline.selection.wording.labels import job_labels
from pipeline.selection.wording.numbers import counted
from pipeline.selection.wording.suite import overall
from pipeline.selection.wording.verdict import best_agent, paragraphs
from pipeline.spec import AutoSpec
from pipeline.storage.store import shown

if TYPE_CHECKING:
    from pipeline.sweep.planning.plan import Plan

_MOST_CONFIGS = 20


def show_plan(plan: "Plan", terminal: Terminal) -> None:
    by_label: dict[str, list[str]] = {}
    for name, label in job_labels(plan.jobs, {}).items():
        by_label.setdefault(label, []).append(name)
    for label, names in list(by_label.items())[:_MOST_CONFIGS]:
        spec = plan.jobs[names[0]]
        seeds = counted(len(plan.search.space.seeds if plan.search else names), "seed")
        trials = f"{counted(plan.search.settings.trials or 0, 'trial')}, each " if plan.search else ""
        work = f"{trials}{seeds} of {spec.train.total_timesteps:,} steps"
        what = f"{label.partition(' id=')[0]} on {spec.env.id}"
        terminal.say(f"{what}: {work}, preset {spec.preset}, engine {spec.train.engine}")
        if policy_agents := plan.policy_agents.get(spec.config_key):
            terminal.say("  policies: " + "; ".join(f"{name} for {ids!r:.200}" for name, ids in policy_agents.items()))
            if spec.eval.opponents:
                sides = sides_of(agent for ids in policy_agents.values() for agent in ids)
                terminal.say("  sides: " + " against ".join(f"{side!r:.200}" for side in sides))
        if spec.selfplay.is_on:
            terminal.say(f"  self-play, scored on every side against {' and '.join(spec.eval.opponents)}")
    if len(by_label) > _MOST_CONFIGS:
        terminal.say(f"and {counted(len(by_label) - _MOST_CONFIGS, 'more config')}")
    for reason in plan.why_engines:
        terminal.say(f"The sb3 engine is used, since {reason}.")
    for study in plan.search.studies if plan.search else ():
        for dimension in study.space.dimensions:
            terminal.say(f"  {dimension.key}{f' of {study.method}' if study.method else ''}: {dimension}")
    if plan.auto:
        _show_recipes(plan.auto, plan.sweep.auto, terminal)
    specs = plan.specs
    for what, paths in {
        "Training data": sorted({path for spec in specs for path in spec.data.training}),
        "Evaluation data": sorted({path for spec in specs for path in spec.data.evaluation}),
        "Written by the env, so not data": sorted({path for spec in specs for path in spec.env.outputs}),
    }.items():
        if paths:
            terminal.say(f"{what}: {', '.join(paths[:_MOST_CONFIGS])}{', ...' * (len(paths) > _MOST_CONFIGS)}")
    if names := secrets.names_in([spec.plain() for spec in specs]):
        fix = "For an ordinary value, write ${plain:NAME}."
        terminal.say(f"Secrets, which are not stored and do not tell configs apart: {', '.join(names)}. {fix}")
    for warning in plan.warnings:
        terminal.warn(warning)


def _show_recipes(auto: AutoRecord, limits: AutoSpec, terminal: Terminal) -> None:
    spec, recipes = auto.trials[0].spec, {trial.recipe: trial.description for trial in auto.trials}
    budget = " or ".join(filter(None, [limits.time, f"{limits.steps:,} env steps" if limits.steps else None]))
    terminal.say(f"auto on {spec.env.id}: {budget}, shared among {counted(len(recipes), 'recipe')}")
    for name, description in recipes.items():
        terminal.say(f"  {name}: {description}", "dim")
    validation, test = spec.task.eval.episodes, spec.task.eval.test_episodes
    terminal.say(f"Each checkpoint plays {counted(validation, 'validation episode')}, and the final test has {test:,}.")


def show_trials(header: Sequence[str], rows: Sequence[Sequence[str]], terminal: Terminal) -> None:
    terminal.say()
    terminal.table(header[:-1], (row[:-1] for row in rows))  # the descriptions have been shown
    terminal.say("The budget for training is used up. The best checkpoints now play more episodes, and are tested.")


def show_finalists(search: Study, terminal: Terminal) -> None:
    terminal.say()
    terminal.say(" ".join(outcome.tally(search)))
    if search.finalists:
        terminal.table(*outcome.trials_table(search, len(search.finalists)))


def show_fresh_seeds(studies: Sequence[Study], terminal: Terminal) -> None:
    seeds, has_finalists = studies[0].fresh_seeds, any(study.finalists for study in studies)
    who = "The finalists and the untuned config now train" if has_finalists else "The untuned config now trains"
    terminal.say(f"{who} on fresh seeds, {seeds[0]} to {seeds[-1]}.")


def show_selection(selection: Selection, folder: Path, terminal: Terminal) -> None:
    if selection.grid and selection.tasks:
        _show_grid(selection, terminal)
    for task, legend in () if selection.grid else tables.with_legends(selection):
        _show_task(task, legend, folder, terminal)
    if len(selection.across_tasks) > bool(selection.grid):
        terminal.say()
        terminal.say("All tasks", "bold")
        terminal.table(*tables.across_tasks(selection))
        terminal.say(tables.across_tasks_legend(selection), "dim")
        _show_effects(selection.effects, terminal)
    if sentences := overall(selection):
        terminal.say()
        terminal.say(sentences, "bold")
    for note in (note for note in selection.notes if note not in sentences):
        terminal.say(note, "yellow" if note.startswith("Warning:") else "dim")
    if selection.failed:
        terminal.say()
        terminal.say(f"{counted(len(selection.failed), 'failure')}:", "bold red")
    for failure in selection.failed:
        _show_failure(failure, folder, terminal)
    if not selection.tasks:
        terminal.say("There is no winner, since nothing could be scored.", "bold red")


def _show_grid(selection: Selection, terminal: Terminal) -> None:
    terminal.say()
    terminal.table(*grid.table(selection))
    for sentence in grid.legend(selection):
        terminal.say(sentence, "yellow" if sentence.startswith("Warning:") else "dim")
    terminal.say()
    for sentence in grid.summary(selection):
        terminal.say(sentence, "bold")


def _show_task(task: TaskSelection, legend: Sequence[str], folder: Path, terminal: Terminal) -> None:
    terminal.say()
    terminal.say(task.heading, "bold")
    if not AutoRecord.file(folder).exists():  # algo=auto has shown its own table
        header, rows = tables.leaderboard(task)
        terminal.table(header, rows[:_MOST_CONFIGS])
        if len(rows) > _MOST_CONFIGS:
            terminal.say(f"All {len(rows)} configs are in {shown(folder / 'leaderboard.csv')}.")
        for sentence in legend:
            terminal.say(sentence, "dim")
    _show_effects(task.effects, terminal)
    if task.tournament:
        terminal.say()
        terminal.table(*tables.tournament(task))
        terminal.say(tables.TOURNAMENT_LEGEND, "dim")
    if task.baselines:
        terminal.say()
        terminal.table(*tables.baselines(task))
    if task.games:
        terminal.say()
        terminal.table(*tables.games(task))
    terminal.say()
    terminal.say(best_agent(task), "bold red" if task.best.breaks_limits else "bold green")
    for paragraph in paragraphs(task):
        terminal.say(paragraph, "bold")
    for note in task.notes:
        terminal.say(note, "yellow" if note.startswith("Warning:") else "dim")
    terminal.say(f"The best agent is saved in {shown(folder / task.best.agent)}")


def _show_effects(effects: Sequence[Effect], terminal: Terminal) -> None:
    if effects:
        terminal.say()
        terminal.table(*tables.effects(effects))
        terminal.say(tables.EFFECTS_LEGEND, "dim")


def _show_failure(failure: Failure, folder: Path, terminal: Terminal) -> None:
    source = shown((folder / failure.source).resolve()) if failure.source.startswith("..") else failure.source
    terminal.say(f"  {failure.label or source}: {failure.error}".replace("\n", "\n    "))
    if (log := Job(folder / failure.source).log_file).exists():
        terminal.say(f"    See {shown(log)}", "dim")
