"""How a sweep's runs look in MLflow's UI: their names, colours and groups, and the parent's description."""

import colorsys
import re
from collections.abc import Iterator, Sequence

from pipeline.records import Selection
from pipeline.spec import JobSpec, short_id

NAME, COLOUR, DESCRIPTION = "mlflow.runName", "mlflow.runColor", "mlflow.note.content"
_GOLDEN_RATIO = 0.618034  # steps of it round the hues stay as far apart as any can
_SETTINGS_IN_A_NAME, _CONFIGS_DESCRIBED = 3, 20


def job_tags(spec: JobSpec, label: str, place: int, command: Sequence[str]) -> dict[str, str]:
    """`place` is that of its config in the sweep. `config` is the same only for runs that differ in seed alone."""
    name = " ".join([label, f"seed={spec.seed}", *list(_typed_settings(command, label))[:_SETTINGS_IN_A_NAME]])
    channels = colorsys.hsv_to_rgb((0.57 + place * _GOLDEN_RATIO) % 1, 0.8, (0.8, 0.6, 0.95)[place // 5 % 3])
    return {
        NAME: name[:240],
        COLOUR: "#" + "".join(f"{round(255 * each):02x}" for each in channels),
        "config": f"{label} on {short_id(spec.env.id)} ({spec.config_key[:8]})",
    }


def _typed_settings(command: Sequence[str], label: str) -> Iterator[str]:
    """What all the sweep's jobs have, and those of another sweep may not."""
    for word in command:
        found = re.fullmatch(r"\+*(?:(?:algo|env)\.(?:\w+\.)*|(?=env=|experiment=))(\w+)=([^,$()]{1,30})", word)
        if found and f" {found[1]}=" not in label and found[1] != "name":
            yield short_id(found[2]) if found[1] in ("id", "env") else f"{found[1]}={found[2]}"


def description(selection: Selection, report: str) -> str:
    """Markdown. `report` is the link to the report among the run's artifacts."""
    lines = [f"[Open the report]({report})"]
    for task in selection.tasks:
        lines += ["", f"**{as_text(task.heading)}.** {as_text(task.verdict)}", ""]
        lines += [f"{as_text(note)}\n" for note in task.notes if note.startswith("Warning:")]
        lines += ["| Rank | Config | Test mean | Interval | Seeds |", "|---|---|---|---|---|"]
        for rank, config in enumerate(task.configs[:_CONFIGS_DESCRIBED], 1):
            interval = " to ".join(f"{end:.4g}" for end in config.interval or ())
            lines.append(
                f"| {rank} | {as_text(config.label)} | {config.mean:.4g} | {interval} | {len(config.scores)} |"
            )
    return "\n".join(lines)


def as_text(text: str) -> str:
    """As character references, which no Markdown reader takes for markup or for a link."""
    return re.sub(r"[][\\`*_<>|&~!#:@$\n]", lambda match: f"&#{ord(match[0])};", text)
