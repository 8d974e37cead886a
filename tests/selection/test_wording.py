from dataclasses import replace

import pytest

from pipeline.records import Aggregate, Basis, Selection
from pipeline.selection.entries import Config
from pipeline.selection.ranking import Run, rank_configs
from pipeline.selection.wording.labels import config_labels, method_labels
from pipeline.selection.wording.numbers import number
from pipeline.selection.wording.suite import overall
from pipeline.selection.wording.verdict import verdict
from tests.support.scores import result_of, run_of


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


@pytest.mark.parametrize(
    ("one", "other", "labels"),
    [
        ({"env.wrappers": ["envs.py:Delay"]}, {"env.wrappers": []}, ["wrappers=[Delay]", "wrappers=[]"]),
        ({"env.wrappers": ["a.py:W"]}, {"env.wrappers": ["b.py:W"]}, ['wrappers=["a.py:W"]', 'wrappers=["b.py:W"]']),
        (
            {"env.normalize.norm_obs": True, "env.normalize.clip_obs": 10},
            {"env.normalize": False},
            ["normalize=true", "normalize=false"],
        ),
        (
            {"algo.use_sde": True, "train.engine": "sb3"},
            {"algo.use_sde": False, "train.engine": "fused"},
            ["use_sde=true", "use_sde=false"],
        ),
        ({"algo.net_arch": [8]}, {"algo.net_arch.pi": [4]}, ["net_arch=[8]", 'net_arch={"pi":[4]}']),
        ({"train.engine": "sb3"}, {"train.engine": "fused"}, ["engine=sb3", "engine=fused"]),
    ],
)
def test_a_label_names_the_cause_of_a_difference(one, other, labels):
    assert list(config_labels([config("a", **one), config("b", **other)]).values()) == [f"ppo {x}" for x in labels]


def test_a_method_has_one_label_on_every_task_and_another_for_each_version_of_its_code():
    def variant(key, n_steps, version, **settings):
        return replace(config(key, **{"algo.n_steps": n_steps}, **settings), code={"method.py": version})

    tasks = [[variant("a", 32, "old")], [variant("b", 2048, "old")]]  # a preset gives each env its own n_steps
    assert method_labels(tasks) == {"a": "ppo", "b": "ppo"}
    tasks[1] = [variant("b", 2048, "new")]
    assert method_labels(tasks) == {"a": "ppo method.py@old", "b": "ppo method.py@new"}


def test_a_gap_that_chance_could_explain_is_not_called_a_tie():
    assert verdict(ranked(a=[5, 9], b=[4, 8])).endswith("but chance could explain its lead over b (6).")
    assert verdict(ranked(a=[5, 9], b=[9, 5])).endswith("a has a test mean of 7 over 2 seeds, and so does b.")


def test_a_method_is_what_the_user_set_and_not_what_each_envs_preset_did():
    def variant(key, gamma, *given):
        return replace(config(key, **{"algo.gamma": gamma}), given=given)

    own = "algo.gamma"
    tasks = [[variant("a", 0.98), variant("b", 0.5, own)], [variant("c", 0.99), variant("d", 0.5, own)]]
    assert method_labels(tasks) == {"a": "ppo", "b": "ppo gamma=0.5", "c": "ppo", "d": "ppo gamma=0.5"}
    assert method_labels([[variant("b", 0.5, own)], [variant("c", 0.99)]]) == {"b": "ppo gamma=0.5", "c": "ppo"}


@pytest.mark.parametrize(
    ("width", "words"), [(0, "the lead may be luck"), (0.1, "is clear"), (0.3, "intervals overlap")]
)
def test_a_suites_lead_is_clear_only_by_intervals_that_have_a_width(width, words):
    basis = Basis(task="", procedure="", data={}, reported="")
    tasks = [result_of([run_of("a", 0, 1.0)]).replace(name=name, basis=basis) for name in "xyz"]
    scores = [Aggregate(label=k, iqm=v, interval=(v - width, v + width)) for k, v in (("a", 1), ("b", 0.5))]
    note = "z is left out of the IQM, since no run on it beat a random policy."
    text = overall(Selection(tasks=tasks, failed=(), across_tasks=scores, notes=(note,)))
    assert text.startswith("Over 2 tasks, ") and text.endswith(f"{words}. {note}")
