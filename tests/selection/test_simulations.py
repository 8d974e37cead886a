"""Seeded simulations through the real selection code. Scores are drawn, so the truth is known."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from pipeline.errors import NotFinite
from pipeline.evaluation.score_cache import Candidate, EpisodeResult, RandomRequest
from pipeline.selection.entries import Config, RunEntry
from pipeline.selection.select import select
from pipeline.spec import EnvSpec, EvalSpec, Task


class World:
    """Each episode scores its candidate's true mean, plus noise with a standard deviation of one."""

    def __init__(self, seed, **settings):
        self.generator = np.random.default_rng(seed)
        self.task = Task.of(EnvSpec(), EvalSpec(**settings), {})
        self.truth, self.entries, self.validation_episodes = {}, [], 0
        self.noise = cache(lambda source, split: self.generator.standard_normal(100))

    def add_run(self, config, seed, means):
        name = f"{config}-{seed}"
        candidates = [Candidate(Path(), f"{name}/{step}", step, "") for step in range(len(means))]
        self.truth |= {candidate.source: mean for candidate, mean in zip(candidates, means, strict=True)}
        settings = {"algo.name": config, "train.total_timesteps": 1}
        self.entries.append(RunEntry(name, Config(config, settings), seed, self.task, tuple(candidates)))

    def play(self, requests):
        for request in (each for each in requests if not each.is_traced):  # these episodes have no steps
            source, episodes = request.candidate.source, request.episodes
            scores = self.truth[source] + self.noise(source, request.split)[episodes.start : episodes.stop]
            self.validation_episodes += len(episodes) * (request.split == "validation")
            yield request, [EpisodeResult(score, False, {}) for score in scores.tolist()]

    def select(self):
        return select(self.entries, self.play).tasks[0]


TRIALS = [200, pytest.param(1000, marks=pytest.mark.long)]


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize(("configs", "seeds"), [(2, 3), (2, 10), (4, 3), (4, 10)])
def test_identical_configs_seldom_yield_a_declared_winner(configs, seeds, trials):
    declared = 0
    for trial in range(trials):
        world = World(trial, episodes=1, max_episodes=1, test_episodes=1)
        for config in "abcd"[:configs]:
            for seed in range(seeds):
                world.add_run(config, seed, [world.generator.normal()])
        declared += "No clear winner" not in world.select().verdict
    print(f"{configs} configs, {seeds} seeds: {declared / trials:.1%}")
    assert declared / trials <= 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5


def test_a_nan_that_only_random_play_meets_is_a_failure():
    world = World(0)
    world.add_run("a", 0, [0.0])

    def play(requests):
        return (
            (each, NotFinite("NaN at step 3") if isinstance(each, RandomRequest) else own)
            for each, own in world.play(requests)
        )

    assert [failure.error for failure in select(world.entries, play).failed] == ["NaN at step 3"]


@pytest.fixture(autouse=True)
def no_files(monkeypatch):
    """A simulated checkpoint has none to verify."""
    monkeypatch.setattr("pipeline.selection.choice.damage_in", lambda folder: None)
    monkeypatch.setattr("pipeline.selection.select.why_unreliable", lambda *_: None)


def test_a_config_that_is_truly_better_is_declared():
    world = World(0)
    for seed in range(5):
        world.add_run("good", seed, [5 + world.generator.normal()])
        world.add_run("poor", seed, [world.generator.normal()])
    assert world.select().verdict.startswith("good is the best config")


def sixty_checkpoints(trial, spread):
    world = World(trial)
    for run in range(6):
        world.add_run("ab"[run % 2], run // 2, world.generator.normal(0, spread, 10).tolist())
    return world


@pytest.mark.parametrize("trials", TRIALS)
def test_the_winners_test_interval_covers_the_truth_though_its_validation_score_flatters(trials):
    covered, flattery, noise = [], [], (1000 / trials) ** 0.5
    for trial in range(trials):
        world = sixty_checkpoints(trial, 0.05)
        best = world.select().best
        truth = world.truth[best.source]
        covered.append(best.test_interval[0] <= truth <= best.test_interval[1])
        flattery.append((best.validation_mean - truth, best.test_mean - truth))
    validation, test = np.mean(flattery, axis=0)
    print(f"coverage {np.mean(covered):.1%}, bias {validation:.3f} on validation and {test:.3f} on test")
    assert abs(np.mean(covered) - 0.95) <= 0.02 * noise
    assert abs(test) < 0.01 * noise < validation


@pytest.mark.parametrize("spread", [0.2, *(pytest.param(each, marks=pytest.mark.long) for each in (0.05, 0.1, 0.5, 1))])
def test_racing_spends_little_and_loses_little(spread):
    shares, regrets = [], []
    for trial in range(300):
        world = sixty_checkpoints(trial, spread)
        raced = world.truth[world.select().best.source]
        exhaustive = max(world.truth, key=lambda s: world.truth[s] + world.noise(s, "validation").mean())
        shares.append(world.validation_episodes / (60 * 100))
        regrets.append(world.truth[exhaustive] - raced)
    print(f"spread {spread}: at most {max(shares):.1%} of the episodes, extra regret {np.mean(regrets):.3f}")
    assert max(shares) <= 0.3
    assert np.mean(regrets) <= 0.03


@pytest.mark.parametrize("direction", ["max", "min"])
def test_the_quicker_learner_leads_a_tie(direction):
    world, sign = World(0, direction=direction), 1 if direction == "max" else -1
    world.noise = lambda source, split: np.zeros(100)
    for seed in range(2):
        world.add_run("early", seed, [0, sign * 10, sign * 10])
        world.add_run("dawdler", seed, [0, sign * 4, sign * 10])
    task = world.select()
    facts = [(c.label, sign * c.curve_mean, sign * c.final_mean, c.steps_to_reach) for c in task.configs]
    assert facts == [("early", 10, 10, 1), ("dawdler", 7, 10, 2)]  # the checkpoint at step 0 has no weight
    assert "is listed first since it learns sooner" in task.verdict and task.threshold == sign * 9.5
