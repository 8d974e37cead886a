"""`eval.constraints` governs every choice, and `train.constrained` trains for it."""

from statistics import fmean

import numpy as np
import pytest

import pipeline
from pipeline.evaluation.limits import excess, limit_key
from pipeline.spec import EvalSpec
from tests.support.plants import PLANTS, Pump
from tests.support.sweeps import mlflow_client, only_task

PUMP = f"env.id={PLANTS}:Pump"
CLONES = "algo=bc", "train.total_timesteps=200", "algo.learning_rate=0.01", "algo.policy_kwargs.net_arch=[16]"
CLONES += ("train.demonstration_steps=200", "train.cloning_steps=4", "eval.max_episodes=10", "eval.test_episodes=10")


def champions(workdir):
    return [model for model in mlflow_client(workdir / "outputs").search_registered_models() if model.aliases]


def test_the_agent_that_keeps_the_limit_wins_against_a_higher_score(runner, workdir):
    teachers = f"train.demonstrations={PLANTS}:best_pump,{PLANTS}:greedy_pump"
    baseline, limit = f"eval.baselines.greedy={PLANTS}:greedy_pump", "eval.constraints.water.max=0.7"
    out = " ".join(runner("-m", PUMP, *CLONES, teachers, baseline, limit, "n_jobs=1", "name=both").out.split())
    task = only_task(runner.folder("both"))
    assert "best_pump" in task.configs[0].label and task.best.test_mean < task.baselines[0].test_mean
    (water,) = task.best.limits
    assert water.interval[0] < water.mean < water.worst <= 0.7 and champions(workdir)
    assert "The best agent keeps the limit of at most 0.7" in out and "The baseline greedy breaks the limit" in out

    runner("evaluate", "outputs/both", "eval.constraints.water.max=2", "name=loose")
    assert "greedy_pump" in only_task(runner.folder("loose")).best.label


@pytest.mark.long
def test_a_champion_that_is_safe_stays_and_a_stored_baseline_has_the_sensors(runner):
    words = PUMP, *CLONES, "eval.checkpoint=last", "eval.constraints.water.max=1.07", "env.kwargs.steps=5"
    runner(*words, f"train.demonstrations={PLANTS}:best_pump", "name=safe")
    runner(*words, f"train.demonstrations={PLANTS}:greedy_pump", "name=near")
    safe, near = (only_task(runner.folder(name)) for name in ("safe", "near"))
    assert (
        safe.best.validation_excess == 0 < near.best.validation_excess < 1 and near.best.test_mean > safe.best.test_mean
    )
    assert (near.promotion.reason, near.promotion.champion) == ("not_better", 1)

    runner(
        *words,
        "env.wrappers=[{SensorNoise:{std:0.3}}]",
        "eval.baselines.old=outputs/near",
        f"train.demonstrations={PLANTS}:best_pump",
        "name=noisy",
    )
    assert only_task(runner.folder("noisy")).baselines[0].test_mean < 0.97 * near.best.test_mean


def test_if_none_keeps_the_limit_that_is_said_first_and_none_is_promoted(runner, workdir):
    words = f"train.demonstrations={PLANTS}:greedy_pump", "eval.constraints.total={max:1,reduce:last}"
    out = " ".join(runner(PUMP, *CLONES, *words).out.split())
    assert out.index("No agent keeps the limits") < out.index("It scores") and not champions(workdir)


@pytest.mark.long
def test_a_search_prefers_the_trials_that_keep_the_limit(runner):
    words = f"train.demonstrations={PLANTS}:greedy_pump", "eval.constraints.water.max=0.7", "search.trials=2"
    untrained = "algo.learning_rate=1e-9", "train.cloning_steps=1", "train.total_timesteps=1"
    runner("-m", PUMP, *CLONES, *words, *untrained, "env.rescale_actions=true,false", "n_jobs=1", "name=search")
    best, *_, last = only_task(
        runner.folder("search")
    ).configs  # with rescaled actions it pumps at 1, and otherwise at 0
    assert best.mean < last.mean and (best.breaks_limits, last.breaks_limits) == (False, True)


def test_a_limit_on_a_key_that_the_env_lacks_is_refused(runner):
    assert "water" in runner("check", PUMP, "eval.constraints.watter.max=1", expect=2).err


@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential"])
def test_an_agent_that_is_safe_on_validation_nearly_always_keeps_the_limit_on_the_test(draw):
    generator, settings = np.random.default_rng(0), EvalSpec(constraints={"heat": {"max": 1}}, max_episodes=20)
    noise = getattr(generator, draw)((2000, 20 + settings.test_episodes))
    episodes = noise - noise.mean() + generator.uniform(0, 2, (2000, 1))
    is_safe = np.array([not excess([{limit_key("heat"): v} for v in own[:20]], settings) for own in episodes])
    assert is_safe.mean() > 0.2 and (episodes[is_safe, 20:].mean(axis=1) <= 1).mean() > 0.97


def test_it_usually_does_so_for_rare_events_and_ten_episodes():
    """Under half of all these agents keep the limit, and 79% of those that a plain t-interval calls safe."""
    generator = np.random.default_rng(0)
    settings = EvalSpec(constraints={"cold": {"max": 0.01}}, max_episodes=10, test_episodes=20)
    has_event = generator.random((10_000, 30)) < generator.uniform(0, 0.6, (10_000, 1))
    episodes = has_event * generator.exponential(0.04, has_event.shape)
    is_safe = np.array([not excess([{limit_key("cold"): v} for v in own[:10]], settings) for own in episodes])
    assert is_safe.mean() > 0.2 and (episodes[is_safe, 10:].mean(axis=1) <= 0.01).mean() > 0.82


def test_algo_auto_keeps_the_limits_by_choice_alone_where_it_cannot_train_for_them(runner):
    words = "env.wrappers=[{MaxAndSkipObservation:{skip:2}}]", "eval.constraints.water.max=0.7"
    out = " ".join(runner("check", PUMP, "algo=auto", "auto.steps=50000", *words).out.split())
    assert "the limits only choose the winner" in out and "left out" not in out


@pytest.mark.long
@pytest.mark.parametrize("units", [{}, {"money": 1000.0, "litres": 0.001}], ids=["plain", "scaled"])
@pytest.mark.parametrize(("algo", "steps"), [("ppo", 1_000_000), ("sac", 40_000)])
def test_constrained_training_comes_within_5_percent_of_the_known_optimum(runner, algo, steps, units):
    env, words = Pump(**units), [f"env.kwargs.{key}={value}" for key, value in units.items()]
    words += [f"algo={algo}", f"train.total_timesteps={steps}", f"eval.constraints.water.max={0.5 * env.litres}"]
    words += ["env.normalize=true", "env.rescale_actions=true", "algo.policy_kwargs.net_arch=[64,64]", "algo.gamma=0.9"]
    runner(PUMP, *words, "train.constrained=true", "seed=8", "name=pump")
    agent, steps = pipeline.load_agent(runner.folder("pump")), []
    for episode in range(1000):
        observation, is_over = env.reset(seed=episode)[0], False
        while not is_over:
            observation, reward, is_over, _, info = env.step(agent.act(observation))
            steps.append((reward / env.money, info["water"] / env.litres))
    reward, water = map(fmean, zip(*steps, strict=True))
    print(f"{algo} {units}: {reward * 12 / 5:.1%} of the optimum, with {water:.4f} of water")
    assert reward >= 0.95 * 5 / 12 and water <= 0.5
