"""`trace` plays test episodes with an agent and its baselines, and writes their logs and one page of plots."""

import os
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from typing import Any

import yaml

from pipeline.agent.agent import Agent
from pipeline.config.command import Command
from pipeline.config.conditions import Conditions, resolve_conditions
from pipeline.errors import InputError, PipelineError, RunError, suggest
from pipeline.evaluation.isolation import IsolatingEvaluator
from pipeline.evaluation.score_cache import Request
from pipeline.evaluation.traces import Trace
from pipeline.records import TaskSelection
from pipeline.report.trace import PAGE, write_log, write_page
from pipeline.selection.baselines import baseline_request
from pipeline.selection.entries import RunEntry
from pipeline.selection.episode_plots import AGENT, episode_title, player_name
from pipeline.selection.wording.numbers import number
from pipeline.sources import agent_folder, task_won_by
from pipeline.spec import EvalSpec
from pipeline.storage import store
from pipeline.sweep.stored_runs import StoredRuns
from pipeline.usercode import find_sources

_EPISODES_PRINTED = 20


def run(arguments: Namespace) -> int:
    sweep, (conditions,) = resolve_conditions(Command(tuple(arguments.overrides)))
    agent, folder = Agent.load(agent_folder(arguments.agent, sweep, arguments.task)), arguments.out
    if agent.is_multi_agent:
        raise InputError("trace is for an env with one agent. Use play to watch several.")
    if key := next(iter(conditions.only_for_zips), None):
        raise InputError.of(key, "an agent always plays with its own. Remove it.")
    entry = _entry(agent, _as_reported(conditions, won := task_won_by(agent.folder)))
    settings, numbers = _chosen(entry.task.eval, arguments.scenario, arguments.episodes)
    names = [AGENT, *map(player_name, settings.baselines)]
    files = [folder / f"{name.replace('/', '_')}.csv" for name in names]
    if folder.exists() and not folder.is_dir():
        raise InputError.of("--out", f"{folder} is a file. Name a folder.")
    if not (folder / PAGE).exists() and (taken := next(filter(os.path.exists, files), None)):
        raise InputError.of("--out", f"{taken} exists, and is no earlier trace. Choose another folder.")
    variables = (
        entry.task.variables | (won.basis.variables if won and won.basis else {}) | conditions.launcher.variables
    )
    own = Request(
        entry.candidates[0], entry.task.replace(eval=settings, variables=variables), "test", range(0), is_traced=True
    )
    traces = {AGENT: _traces(own, numbers)}
    for name, reference in zip(names[1:], settings.baselines.values(), strict=True):
        try:
            traces[name] = _traces(baseline_request(reference, own, sweep), numbers)
        except PipelineError as error:
            raise RunError(f"the baseline {name} cannot play: {error} Add eval.baselines.{name}=null.") from error
    for file, each in zip(files, traces.values(), strict=True):
        write_log(file, each, agent.manifest.env)
    write_page(folder / PAGE, agent, traces, settings)
    for at in numbers[:_EPISODES_PRINTED]:
        scores = ", ".join(f"{name} {number(each[at].score)}" for name, each in traces.items())
        print(f"Scores in {episode_title(settings, at)}: {scores}")
    print(f"Wrote {', '.join(map(str, [folder / PAGE, *files]))}")
    return 0


def _as_reported(typed: Conditions, task: TaskSelection | None) -> Conditions:
    """Lays the user's settings over those under which the agent has won, which `evaluate` may have changed."""
    if task is None or "id" in typed.env:
        return typed
    env = {"id": task.env, "max_episode_steps": task.max_episode_steps} | typed.env
    env["kwargs"] = task.env_kwargs | typed.env.get("kwargs", {})
    settings = typed.eval_for([task.eval])
    baselines = typed.eval.get("baselines", {}) | settings.baselines  # with the nulls that remove stored ones
    return typed._replace(env=env, eval=settings.plain() | {"baselines": baselines})


def _entry(agent: Agent, conditions: Conditions) -> RunEntry:
    (runs := StoredRuns()).add_agents({agent.folder: store.shown(agent.folder)})
    env_id = conditions.env.get("id", agent.manifest.env.id)
    is_new_file = ":" in env_id and env_id != agent.manifest.env.id
    (entry,) = runs.entries([conditions], find_sources([env_id]) if is_new_file else {})
    return entry


def _chosen(settings: EvalSpec, words: Sequence[str], episodes: int) -> tuple[EvalSpec, list[int]]:
    """Returns the numbers of the test episodes that have those options. If none has, they become a new scenario."""
    known, options = settings.scenarios_of("test"), dict[str, Any]()
    keys = {key for scenario in known for key in scenario}
    for key, sign, text in (word.partition("=") for word in words):
        if not (key and sign):
            raise InputError.of("--scenario", f"{key} is not of the form KEY=VALUE.")
        if known and key not in keys:
            raise InputError.of("--scenario", f"the test scenarios have no {key}. {suggest(key, keys)}")
        options[key] = _value(text)
    matching = [at for at, own in enumerate(known) if options.items() <= {k: own.get(k) for k in options}.items()]
    if options and not matching:
        print(f"No test scenario has {', '.join(words)}, so reset() gets just those options.")
        return EvalSpec.model_validate(settings.plain() | {"test_scenarios": [options]}), list(range(episodes))
    return settings, list(islice((at for at in count() if not known or at % len(known) in matching), episodes))


def _value(text: str) -> Any:
    """Reads a number, a flag or a list. Anything else, such as a date, stays text."""
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError:
        return text
    return (
        value
        if isinstance(value, list) or str(value).casefold() == text.casefold() or isinstance(value, float)
        else text
    )


def _traces(request: Request, numbers: Sequence[int]) -> dict[int, Trace]:
    """A sequential env plays every episode up to the last that is wanted, in a process of its own."""
    is_sequential, found = request.task.eval.is_sequential, dict[int, Any]()
    with closing(IsolatingEvaluator()) as evaluator:
        for episodes in [range(numbers[0], numbers[-1] + 1)] if is_sequential else [range(n, n + 1) for n in numbers]:
            found |= zip(episodes, evaluator(replace(request, episodes=episodes)), strict=True)
    return {at: found[at] for at in numbers}
