"""Gives a sweep's runs their names, colours and descriptions in MLflow's UI. The report uses the same colours."""

import colorsys
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pipeline.records import Selection, TaskSelection
from pipeline.spec import JobSpec, short_id

NAME, COLOUR, DESCRIPTION = "mlflow.runName", "mlflow.runColor", "mlflow.note.content"
# After Okabe and Ito's colours, which stay distinct for colour-blind readers. These show on white and on black.
PALETTE = ("#1f86c8", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#9467bd", "#8a8a8a")
_GOLDEN_RATIO = 0.618034  # steps of it round the hues stay as far apart as any can
_SETTINGS_IN_A_NAME, _CONFIGS_DESCRIBED, _FAILURES_DESCRIBED, _LONGEST_ERROR = 3, 20, 10, 150


def colours(tasks: Sequence[TaskSelection], other_labels: Iterable[str] = ()) -> dict[str, str]:
    """Returns a colour for each config's label. They are given in alphabetical order, so rank does not change them.

    If there are more configs than the palette has colours, the ones that lead on some task have the first claim.
    """
    leading = sorted(config.label for task in tasks for config in task.configs[: len(PALETTE)])
    labels = dict.fromkeys([*leading, *sorted(c.label for task in tasks for c in task.configs), *other_labels])
    return {label: _colour(place) for place, label in enumerate(labels)}


def run_colour(config_key: str, labels: Mapping[str, str], tasks: Sequence[TaskSelection]) -> str:
    """Returns the colour of a config's runs. `labels`, by config key, stand in where `tasks` have no ranking yet."""
    labels = {**labels, **{config.key: config.label for task in tasks for config in task.configs}}
    return colours(tasks, labels.values())[labels[config_key]]


def _colour(place: int) -> str:
    if place < len(PALETTE):
        return PALETTE[place]
    channels = colorsys.hsv_to_rgb(place * _GOLDEN_RATIO % 1, 0.8, (0.8, 0.6, 0.95)[place // 5 % 3])
    return "#" + "".join(f"{round(255 * each):02x}" for each in channels)


def job_tags(spec: JobSpec, label: str, colour: str, command: Sequence[str]) -> dict[str, str]:
    """Returns a run's name, colour and group. The tag `config` is the same only for runs that differ in seed alone."""
    name = " ".join([label, f"seed={spec.seed}", *list(_typed_settings(command, label))[:_SETTINGS_IN_A_NAME]])
    return {NAME: name[:240], COLOUR: colour, "config": f"{label} on {short_id(spec.env.id)} ({spec.config_key[:8]})"}


def _typed_settings(command: Sequence[str], label: str) -> Iterator[str]:
    """Yields the typed settings that all this sweep's jobs share, which may tell them from another sweep's."""
    for word in command:
        found = re.fullmatch(r"\+*(?:(?:algo|env)\.(?:\w+\.)*|(?=env=|experiment=))(\w+)=([^,$()]{1,30})", word)
        if found and f" {found[1]}=" not in label and found[1] != "name":
            yield short_id(found[2]) if found[1] in ("id", "env") else f"{found[1]}={found[2]}"


def description(selection: Selection, overall: str, report: str) -> str:
    """Returns the parent run's description in Markdown. `report` is the link to the report among its artifacts.

    The winners and the failures come before the tables, since a long description is cut off.
    """
    lines = [as_text(overall), "", f"[Open the report]({report})", ""]
    for task in selection.tasks:
        best = task.best
        winner = f"{best.label}, after {best.step:,} steps, with a test score of {best.test_mean:.6g} ({best.source})"
        lines += [f"**Best agent on {as_text(task.name)}:** {as_text(winner)}.", ""]
    if selection.failed:
        lines += [f"**Failures: {len(selection.failed)}.**", ""]
    for each in selection.failed[:_FAILURES_DESCRIBED]:
        lines.append("- " + as_text(f"{each.label or each.source}: {each.error[:_LONGEST_ERROR]}"))
    for task in selection.tasks:
        lines += ["", f"**{as_text(task.heading)}.** {as_text(task.verdict)}", ""]
        lines += [f"{as_text(note)}\n" for note in task.notes if note.startswith("Warning:")]
        lines += ["| Rank | Config | Test score | Interval | Seeds | Failed seeds |", "|---" * 6 + "|"]
        for rank, config in enumerate(task.configs[:_CONFIGS_DESCRIBED], 1):
            interval = " to ".join(f"{end:.6g}" for end in config.interval or ())
            seeds = f"{len(config.scores)} | {len(config.failed_seeds)}"
            lines.append(f"| {rank} | {as_text(config.label)} | {config.mean:.6g} | {interval} | {seeds} |")
    return "\n".join(lines).lstrip()


def as_text(text: str) -> str:
    """Escapes punctuation as character references, which no Markdown reader takes for markup or for a link."""
    return re.sub(r"[][\\`*_<>|&~!#:@$\n]", lambda match: f"&#{ord(match[0])};", text)
