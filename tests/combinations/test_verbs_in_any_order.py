"""Applies the verbs to small sweeps in random order, and checks after each that nothing was lost or swapped.

The machine knows only the command line and the stored files. A new verb or feature gets a rule here.
"""

import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import pipeline
from pipeline.cli import main
from pipeline.records import Job
from pipeline.seeds import env_seed
from pipeline.storage import locks
from tests.support.close_calls import CLOSE_CALLS, Jagged
from tests.support.kills import run_until_killed
from tests.support.sweeps import mlflow_client, wait_until

VALIDATION_EPISODES = 18
SETTINGS = (
    *(f"env.id={CLOSE_CALLS}:Jagged", "algo=a2c", "preset=none", "algo.n_steps=8", "algo.policy_kwargs.net_arch=[4]"),
    *("train.total_timesteps=64", "train.checkpoint_every=16", "n_jobs=1"),
    *("eval.episodes=2", f"eval.max_episodes={VALIDATION_EPISODES}", "eval.test_episodes=3"),
)
choices = st.integers(0, 99)
kills = st.sampled_from([None, None, None, *range(0, 45, 4)])


@dataclass
class Known:
    """What a sweep's folder must hold. `winner` is None until it has a result, and again while it gets new seeds."""

    seeds: int
    configs: int
    steps: int = 64
    finished: dict = field(default_factory=dict)
    winner: tuple | None = None
    is_cleaned: bool = False
    is_done: bool = False


class Project(RuleBasedStateMachine):
    def __init__(self, home, server, capsys, applied):
        super().__init__()
        self.server, self.capsys, self.applied = server, capsys, applied
        self.sweeps, self.names, self.champion = {}, (f"s{number}" for number in itertools.count()), -np.inf
        self.folder = home / f"project-{len(applied)}"
        self.folder.mkdir()
        os.chdir(self.folder)

    def command(self, *words, kill=None):
        """Returns whether the command ran to its end."""
        self.applied.append("kill" if kill is not None else "run" if words[0] == "-m" else words[0])
        if kill is not None:
            was_killed = run_until_killed(self.server, words, kill)
            wait_until(lambda: not any(map(locks.is_claimed, Path("outputs").glob("*/jobs/*"))))
            return not was_killed
        status, printed = main([str(word) for word in words]), self.capsys.readouterr()
        assert status == 0, printed.out + printed.err
        return True

    def pick(self, choice, condition=lambda known: True):
        names = [name for name, known in self.sweeps.items() if condition(known)]
        return (names[choice % len(names)], self.sweeps[names[choice % len(names)]]) if names else (None, None)

    def begin(self, known, *words, kill):
        name = next(self.names)
        known.is_done = self.command(*words, f"name={name}", kill=kill)
        if Path("outputs", name).exists():
            self.sweeps[name] = known

    @initialize(first_seed=choices)
    def start(self, first_seed):
        self.run(first_seed, 2, None)

    @rule(rate=choices, configs=st.integers(1, 2), kill=kills)
    def run(self, rate, configs, kill):
        rates = ",".join(str((rate + 1 + each) / 1e4) for each in range(configs))
        self.begin(Known(2, configs), "-m", *SETTINGS, f"algo.learning_rate={rates}", "seed=0,1", kill=kill)

    @rule(choice=choices, kill=kills)
    def add_seeds(self, choice, kill):
        name, known = self.pick(choice, lambda known: known.is_done and known.steps == 64 and known.seeds < 4)
        if known:
            known.is_done = self.command("resume", f"outputs/{name}", f"seed={known.seeds}", kill=kill)
            if len(stored(name, "sweep.json")["jobs"]) > known.seeds * known.configs:
                known.seeds, known.winner = known.seeds + 1, None

    @rule(choice=choices, kill=kills)
    def extend(self, choice, kill):
        name, known = self.pick(choice, lambda known: known.is_done and not known.is_cleaned)
        if known:
            longer = Known(known.seeds, 1, known.steps + 32)
            self.begin(longer, "extend", f"outputs/{name}", f"train.total_timesteps={longer.steps}", kill=kill)

    @rule(choice=choices, keeps_best=st.booleans(), kill=kills)
    def clean(self, choice, keeps_best, kill):
        name, known = self.pick(choice, lambda known: known.is_done)
        if known:
            self.command("clean", f"outputs/{name}", *["--keep", "best"] * keeps_best, "--yes", kill=kill)
            known.is_cleaned |= keeps_best

    @rule(choice=choices, checkpoint=choices, kill=kills)
    def evaluate(self, choice, checkpoint, kill):
        name, _ = self.pick(choice, lambda known: known.is_done)
        if name:
            agents = sorted(Path("outputs", name).glob("jobs/*/checkpoints/[0-9]*"))
            self.command("evaluate", agents[checkpoint % len(agents)], "n_jobs=1", kill=kill)

    @rule(choice=choices, kill=kills)
    def resume(self, choice, kill):
        name, known = self.pick(choice, lambda known: not known.is_done)
        name, known = (name, known) if known else self.pick(choice)
        known.is_done = self.command("resume", f"outputs/{name}", kill=kill)

    @rule()
    def move(self):
        self.applied.append("move")
        self.folder = self.folder.rename(self.folder.with_name(f"moved-{len(self.applied)}"))
        os.chdir(self.folder)

    @invariant()
    def no_finished_job_is_lost(self):
        for name, known in self.sweeps.items():
            jobs = [Job(Path("outputs", name, "jobs", job)) for job in stored(name, "sweep.json")["jobs"]]
            finished = {job.name: job.result.weights_sha256 for job in jobs if job.has_finished}
            assert len(jobs) == known.seeds * known.configs and known.finished.items() <= finished.items()
            assert len(finished) == len(jobs) or not known.is_done
            known.finished = finished

    @invariant()
    def the_winner_changes_only_for_new_seeds(self):
        for name, known in self.sweeps.items():
            if known.winner or known.is_done:
                (task,) = stored(name, "selection.json")["tasks"]
                agent = pipeline.load_agent(Path("outputs", name, task["best"]["agent"]))
                winner = (task["best"]["source"], task["best"]["test_mean"], validation_mean(agent))
                assert winner == (known.winner or winner)
                assert winner[2] == validation_mean(pipeline.load_agent(Path("outputs", name, winner[0])))
                known.winner = winner

    @invariant()
    def the_champion_is_no_worse(self):
        (model,) = mlflow_client(self.folder / "outputs").search_registered_models()
        score = validation_mean(pipeline.load_agent(f"models:/{model.name}@champion"))
        winners = [known.winner[2] for known in self.sweeps.values() if known.is_done and known.winner]
        assert score >= max([self.champion, *winners]) - 1e-3
        self.champion = score


def stored(name, file):
    return json.loads(Path("outputs", name, file).read_text())


def validation_mean(agent):
    env, total = Jagged(), 0.0
    for episode in range(VALIDATION_EPISODES):
        (observation, _), is_over = env.reset(seed=env_seed("validation", 0, episode)), False
        while not is_over:
            observation, reward, is_over, _, _ = env.step(agent.act(observation))
            total += reward
    return total / VALIDATION_EPISODES


@pytest.mark.parametrize("least_steps", [12, pytest.param(500, marks=pytest.mark.long)])
def test_no_order_of_verbs_loses_a_job_or_swaps_a_winner(runner, workdir, warm_server, capsys, least_steps):
    applied, options = [], settings(max_examples=2, derandomize=False, suppress_health_check=list(HealthCheck))
    options = settings(options, stateful_step_count=min(25, least_steps // 2))
    for number in itertools.count():
        machine = seed(number)(lambda: Project(workdir, warm_server, capsys, applied))
        run_state_machine_as_test(machine, settings=options)
        if len(applied) >= least_steps:
            break
    verbs = {"run", "resume", "extend", "clean", "evaluate", "move", "kill"}
    assert set(applied) == verbs if least_steps > 100 else len(set(applied)) > 3
