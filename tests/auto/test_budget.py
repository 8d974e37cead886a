"""How the budget is shared, on simulated trials whose learning curves are known."""

from pathlib import Path

import pytest

from pipeline.auto import recipes
from pipeline.auto.budget import Cost, Ledger, sized_evaluation
from pipeline.auto.record import AutoRecord, Trial
from pipeline.auto.standings import Checkpoint, Standing, ranked
from pipeline.records import Job
from pipeline.spec import AutoSpec, EnvProfile
from tests.support.config import job

PROFILE = EnvProfile(
    **{"actions": "continuous", "action_size": 1, "observations": "vector", "observation_size": 3},
    **{"has_masks": False, "agents": 1, "is_game": False, "batch_size": None, "episode_steps": 200, "step_limit": 200},
    **{"has_sparse_rewards": False, "step_seconds": 2e-5},
)
RATE = 10_000  # steps a second


def simulate(curves, seconds, slots=2):
    """`curves` give each trial's score from its seconds of training. Returns the standings, and the time taken."""
    spec, clock = job("algo=ppo"), 0.0
    trials = {name: Trial(spec=spec.replace(label=name), description="", validation_seconds=0.1) for name in curves}
    scored = {name: [] for name in curves}
    while True:
        everyone = [Standing(trials[name], Job(Path(name)), tuple(scored[name])) for name in curves]
        record = AutoRecord(
            seconds=seconds, steps=None, profile=PROFILE, trials=tuple(trials.values()), finalists=2, seconds_used=clock
        )
        if not (turns := (ledger := Ledger(record, everyone, slots)).next_round()):
            return everyone, clock + ledger.final_cost().seconds
        for own, turn in turns.items():
            for _ in range(turn.checkpoints):
                spent = trials[own.name].seconds + turn.seconds / turn.checkpoints
                trials[own.name] = trials[own.name].replace(seconds=spent)
                scored[own.name].append(Checkpoint(round(RATE * spent), [curves[own.name](spent)], 2000))
        clock += 1 + -(-len(turns) // slots) * max(turn.seconds for turn in turns.values())


def rising(to, half_way):
    return lambda seconds: to * seconds / (seconds + half_way)


@pytest.mark.parametrize(("seconds", "slots"), [(60, 2), (120, 1), (120, 2), (600, 4), (7200, 2)])
def test_the_best_trial_gets_the_most_and_the_time_is_used_up(seconds, slots):
    everyone, taken = simulate({str(top): rising(top, 10) for top in (1, 2, 9, 3, 4, 5)}, seconds, slots)
    best, *others = sorted(everyone, key=lambda each: -each.trial.seconds)
    assert best.trial.recipe == "9" and best.trial.seconds > 0.35 * seconds and all(each.curve for each in others)
    assert 0.95 * seconds < taken < 1.02 * seconds


@pytest.mark.parametrize("slots", [1, 2])
def test_a_trial_that_shows_nothing_in_its_first_turn_overtakes_those_that_level_off(slots):
    first_turn = 0.27 * 600 * slots / 4
    curves = {name: lambda seconds, top=top: min(top, seconds) for name, top in (("a", 5), ("b", 4), ("c", 3))}
    everyone, _ = simulate(curves | {"late": lambda seconds: max(0, seconds - 1.05 * first_turn)}, 600, slots)
    assert ranked(everyone)[0].trial.recipe == "late"


def test_evaluation_shrinks_to_the_budget_but_for_what_the_user_has_set():
    spec = job("algo=ppo").replace(given=())
    assert sized_evaluation(spec, PROFILE, Cost.limits(120, None), 2) == (spec.eval, 2)
    settings, finalists = sized_evaluation(spec, PROFILE, Cost.limits(None, 20_000), 2)
    assert (settings.episodes, settings.max_episodes, settings.test_episodes, finalists) == (2, 2, 5, 1)
    slow, asked = PROFILE.replace(step_seconds=0.01), spec.replace(given=("eval.test_episodes",))
    settings, _ = sized_evaluation(asked, slow, Cost.limits(600, None), 2)
    assert (settings.episodes, settings.test_episodes) == (2, 100)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("2h", 7200), ("1h30m", 5400), ("1.5 Minutes", 90), ("5min", 300)]
)
def test_a_time_is_read_as_people_write_it(text, seconds):
    assert AutoSpec(time=text).seconds == seconds


@pytest.mark.parametrize("steps", [5e3, 1e5, 1e7])
@pytest.mark.parametrize("observations", ["vector", "discrete", "image"])
@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "continuous", "mixed"])
def test_every_kind_of_env_has_recipes_and_none_has_a_schedule(actions, observations, steps):
    for agents, is_game in ((1, False), (3, False), (2, True)):
        profile = PROFILE.replace(actions=actions, observations=observations, agents=agents)
        suited = list(recipes.portfolio(profile, is_game, steps))
        assert suited
        for spec in (recipes.spec_of(recipe, job("algo=auto"), profile, steps) for recipe in suited):
            arguments = spec.algo.arguments
            assert "lin_" not in repr(arguments) and (spec.algo.traits.is_multi_agent or agents == 1)
            assert arguments.get("exploration_initial_eps") == arguments.get("exploration_final_eps")
            assert bool(spec.selfplay.save_every) == is_game


def test_a_recipe_keeps_its_updates_for_each_step_with_the_users_own_settings():
    asked = job("algo=auto", "env.n_envs=1", "algo.policy_kwargs.net_arch=[7]")
    asked = asked.replace(given=("env.n_envs", "algo.policy_kwargs"))
    for recipe in recipes.portfolio(PROFILE, False, 1e7):
        own, usual = (recipes.spec_of(recipe, each, PROFILE, 1e7) for each in (asked, job("algo=auto")))
        assert own.env.n_envs == 1 and own.algo.policy_kwargs == {"net_arch": [7]}
        if own.algo.traits.has_replay_buffer:
            ratios = [s.algo.gradient_steps / s.algo.train_freq / s.env.n_envs for s in (own, usual)]
            assert ratios[0] == pytest.approx(ratios[1], rel=0.2)
        else:
            assert own.algo.n_steps == usual.algo.n_steps * usual.env.n_envs
