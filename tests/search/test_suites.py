"""A search over several envs and algorithms, on chosen validation scores."""

import json

import pytest

from pipeline.config.stored import write_best_of_suite
from pipeline.search import rungs
from pipeline.search.record import Study, Trial
from pipeline.search.space import make_space
from tests.support.config import job, resolved
from tests.support.methods import METHODS

SEARCH = "-m", "search.trials=3", "env.id=CartPole-v1,Acrobot-v1", "algo.gamma=0.9,0.95,0.99"


def study_of(*words):
    found = resolved(*SEARCH, *words)
    return Study(
        settings=found.sweep.search, space=make_space(found, *found.jobs), start_key="a", other_start_keys=["b"]
    )


@pytest.mark.parametrize(
    ("words", "survivor"),
    [([], 2), (["eval.reference={CartPole-v1:[0,500],Acrobot-v1:[-500,-100]}"], 1)],
    ids=["by rank", "by reference"],
)
def test_each_env_has_the_same_weight_and_its_own_budget(words, survivor, workdir):
    study, trials = study_of(*words), [Trial(number=n, point={}, key="k", other_keys=["l"]) for n in (1, 2, 3)]
    for trial, means in zip(trials, [(500, -103), (30, -101), (20, -102)], strict=True):
        for (own,), spec, mean in zip(study.jobs_by_env(trial, workdir), study.space.starts, means, strict=True):
            own.write_config(spec)
            steps = spec.train.total_timesteps // 5
            lines = [
                {"step": steps * part, "time": 0, "validation/mean": score} for part, score in ((1, mean), (2, 1e9))
            ]
            own.metrics_file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    judged = rungs.judged(study.with_trials(*trials), trials, workdir, rungs.rungs(study)[0])
    assert [trial.number for trial in judged.trials if trial.status == "running"] == [survivor]


def test_the_best_values_of_a_suite_go_over_each_envs_own_preset(workdir):
    specs = study_of("algo.policy_kwargs.net_arch=[8]", "eval.checkpoint=last").space.specs({"algo.gamma": 0.95})
    write_best_of_suite(specs, "a trial", workdir / "best.yaml")
    for spec in specs:
        again = job("experiment=best.yaml", f"env.id={spec.env.id}")
        assert (again.config_key, again.task.key, again.algo.arguments["gamma"]) == (
            spec.config_key,
            spec.task.key,
            0.95,
        )


def test_a_method_has_its_parents_space_and_its_own_keys():
    found = resolved("-m", "search=default", f"algo=ppo,{METHODS}:SPO", "algo.power=interval(1,4)")
    parent, own = ({d.key: str(d) for d in make_space(found, each).dimensions} for each in found.jobs)
    assert own == parent | {"algo.power": "1 to 4, whole numbers"}
