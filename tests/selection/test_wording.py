import pytest

from pipeline.selection.entries import Config
from pipeline.selection.ranking import Run, rank_configs
from pipeline.selection.wording.labels import config_labels
from pipeline.selection.wording.verdict import number, verdict


def config(key, **settings):
    return Config(key, {"algo.name": "ppo", "train.total_timesteps": 1} | settings)


def ranked(**scores):
    runs = [Run(f"{k}{seed}", config(k), seed, s) for k, own in scores.items() for seed, s in enumerate(own)]
    return rank_configs(runs, {key: key for key in scores})


def test_a_label_holds_only_what_tells_configs_apart():
    configs = [config(key, **{"algo.gamma": gamma, "env.n_envs": 8}) for key, gamma in (("a", 0.9), ("b", 0.99))]
    labels = config_labels([*configs, config("c", **{"algo.name": "dqn"})])
    assert labels == {"a": "ppo gamma=0.9", "b": "ppo gamma=0.99", "c": "dqn"}


def test_constant_scores_get_no_p_value_and_no_winner():
    configs = ranked(a=[500] * 3, b=[499.9] * 3)
    assert (configs[1].p_value, configs[1].tied_with_leader) == (None, True)
    assert verdict(configs).startswith("No clear winner")


def test_one_seed_is_never_compared():
    configs = ranked(a=[500], b=[10])
    assert [(c.interval, c.tied_with_leader) for c in configs] == [(None, None)] * 2
    assert "single seed" in verdict(configs)


def test_a_failed_seed_is_shown_but_not_averaged():
    (only,) = ranked(a=[1, None, 3])
    assert (only.seeds, only.failed_seeds, only.mean) == ((0, 2), (1,), 2)


@pytest.mark.parametrize(("value", "text"), [(500.0, "500"), (-0.0, "0"), (-141.26, "-141.3"), (2e-7, "2e-07")])
def test_numbers_are_brief(value, text):
    assert number(value) == text
