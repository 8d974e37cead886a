"""Notes on how a selection's scores came about, and on what the user can do about it."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline import stats
from pipeline.evaluation.score_cache import EpisodeResult
from pipeline.records import Best, Diagnosis, Job, TaskSelection
from pipeline.selection.entries import Config, RunEntry
from pipeline.selection.wording.numbers import counted, listed, number, percent
from pipeline.spec import REWARDS_CANCEL, TEAM, Task

PARTIAL_CURVES = "Warning: some checkpoints are gone, so the figures on learning speed use only those that are left."


def capped_episodes(results: Sequence[EpisodeResult]) -> Iterator[str]:
    if capped := sum(result.capped for result in results):
        count = f"{capped:,} of {len(results):,} episodes had not ended at the cap on their length"
        yield f"{count}, and count with their score so far. eval.max_episode_steps sets the cap."


def lost_last_checkpoints(entries: Sequence[RunEntry]) -> Iterator[str]:
    def has_lost(entry: RunEntry) -> bool:
        settings, last = entry.config.settings, max(each.step for each in entry.candidates)
        may_stop_early = entry.played or any(
            settings.get(f"train.{key}") is not None for key in ("stop_at", "patience")
        )
        return last < max(entry.removed_steps, default=0 if may_stop_early else settings["train.total_timesteps"])

    if names := [
        each.name for each in entries if each.task.eval.checkpoint == "last" and each.candidates and has_lost(each)
    ]:
        fault = f"there is no checkpoint from the end of training for {listed(names, 'and')}"
        yield f"Warning: eval.checkpoint is last, but {fault}. The latest that is left stands for each."


def diagnoses(titles: Mapping[Job, str]) -> Iterator[str]:
    """Says why jobs have not learned, once for all the jobs on an env that have the same fault and the same fix."""
    alike: dict[tuple[str, ...], list[tuple[str, Diagnosis]]] = {}
    for job, title in titles.items():
        if (result := job.result) and (found := result.diagnosis):
            alike.setdefault((job.spec.env.id, found.kind, found.fix), []).append((title, found))
    for (title, found), *others in alike.values():
        also = f" The same goes for {listed([title for title, _ in others], 'and')}." if others else ""
        yield f"{'' if found.kind == 'still_rising' else 'Warning: '}{title}: {found.finding}{also} {found.fix}"


def on_the_clone(job: Job, best: Best) -> Iterator[str]:
    """Says how well the winner's job imitated its demonstrations, and what RL added to that."""
    lines, fits = job.metrics()[0], {"r2": "of the variance of the actions", "accuracy": "of the choices"}
    for name, what in fits.items():
        values = [(line["step"], line[key]) for line in lines if (key := f"demonstrations/held_out_{name}") in line]
        if values:
            _, value = min(values, key=lambda pair: abs(pair[0] - best.step))
            who = "The best agent" if job.spec.algo.traits.is_offline else "The clone"
            yield f"{who} predicts {percent(max(0, value))} {what} in the demonstrations that were held out."
    curve = dict(job.validation_curve)
    if best.step == 0:
        yield "The best agent is the clone of the demonstrations: RL has not improved on it."
    elif curve.keys() >= {0, best.step}:
        yield f"On validation episodes, RL took the clone's score of {number(curve[0])} to {number(curve[best.step])}."


def several_agents(task: TaskSelection, results: Sequence[EpisodeResult]) -> Iterator[str]:
    """Says what a score means where there are several agents. `results` are the winner's."""
    settings, pool = task.eval, len(task.opponents)
    if settings.opponents:
        field = " and ".join([*settings.opponents, *([f"{counted(pool, 'checkpoint')} of this sweep"] * bool(pool))])
        yield f"A score is the mean return on every side against {field}. Other opponents would give other scores."
    if not results[0].returns:
        return
    if settings.metric == "return":
        whose = "the team" if settings.score == TEAM else f"the policy {settings.score}"
        yield f"Scores are the mean return per agent, of {whose}."
    if pool:
        opponents = f"the last checkpoints of {counted(pool, 'run')}"
        yield f"Every candidate met the same opponents: {opponents}. Other opponents would give other scores."
    elif stats.cancel([result.returns for result in results]):
        yield f"Warning: {REWARDS_CANCEL}"


def unlike_variables(tasks: Sequence[Task], scored: Task) -> Iterator[str]:
    for name, value in scored.variables.items():
        if any(task.variables.get(name, value) != value for task in tasks):
            fix = f"To choose, evaluate with +hydra.job.env_set.{name}=VALUE."
            yield f"Warning: the agents were trained with different values of {name}, and scored with {value}. {fix}"


def several_tasks(tasks: Sequence[Task]) -> Iterator[str]:
    """Says how tasks on the same env could be ranked together."""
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


def edited_code(configs: Sequence[Config]) -> Iterator[str]:
    """Names each of the user's files that the jobs ran in several versions, and says which version is current."""
    for file in dict.fromkeys(file for config in configs for file in config.code):
        versions = {config.code[file]: file not in config.edited for config in configs if file in config.code}
        if len(versions) > 1:
            yield f"{file} changed between jobs, so its {len(versions)} versions are ranked apart."
            if len(current := [each for each, is_current in versions.items() if is_current]) == 1:
                yield f"The current version is {file}@{current[0]}."
            elif not current:
                yield f"{file} has been edited again since, so none of those versions is current."
