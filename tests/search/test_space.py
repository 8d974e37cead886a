"""From the words of a command to a space, and from there to trials."""

import pytest

from pipeline.errors import InputError
from pipeline.search import sampler
from pipeline.search.record import Score, SearchRecord, Trial
from pipeline.search.space import make_space
from pipeline.spec.traits import ALGORITHMS
from tests.support.config import job, problem, resolved, write

RATE = "algo.learning_rate=tag(log,interval(1e-5,1e-2))"


def record_of(*words):
    found = resolved("-m", "search.trials=30", *words)
    return SearchRecord(settings=found.sweep.search, space=make_space(found, found.jobs[0]), start_key="")


def ranges(*words):
    return {dimension.key: str(dimension) for dimension in record_of(*words).space.dimensions}


def test_everything_swept_is_searched_but_the_seed():
    words = [RATE, "algo.n_steps=choice(512,32,128)", "algo.n_epochs=interval(1,9)", "algo.vf_coef=interval(0,1)"]
    words += ["algo.policy_kwargs.net_arch=[8],[8,8]", "seed=3,1", "algo.learning_rate=0.5"]
    assert ranges(*words) == {
        "algo.learning_rate": "1e-05 to 0.01, on a log scale",
        "algo.n_steps": "32, 128, 512",
        "algo.n_epochs": "1 to 9, whole numbers",
        "algo.vf_coef": "0 to 1",
        "algo.policy_kwargs.net_arch": "[8], [8,8]",
    }
    record = record_of(*words)
    assert record.space.seeds == (3, 1) and list(record.fresh_seeds) == [4, 5, 6, 7, 8]
    assert record.space.start.algo.arguments["learning_rate"] == 0.5


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_has_a_default_space(algo):
    assert len(ranges("search=default", f"algo={algo}")) >= 4


def test_the_command_pins_or_replaces_a_key_of_the_default_space():
    space = ranges("search=default", "algo.gamma=0.5", "algo.n_steps=8,16")
    assert "algo.gamma" not in space and space["algo.n_steps"] == "8, 16" and "algo.learning_rate" in space


def test_the_command_pins_a_key_of_an_experiments_space(workdir):
    space = "{algo.gamma: 'choice(0.9,0.99)', algo.n_steps: '8,16'}"
    write(workdir / "e.yaml", f"hydra: {{sweeper: {{params: {space}}}}}")
    assert ranges("experiment=e.yaml", "algo.gamma=0.5") == {"algo.n_steps": "8, 16"}


def test_a_key_that_refers_to_a_searched_one_follows_it():
    space = record_of("algo.n_steps=16,32", "algo.batch_size=${algo.n_steps}", "algo.n_epochs=${.batch_size}").space
    arguments = space.specs({"algo.n_steps": 16})[0].algo.arguments
    assert (arguments["batch_size"], arguments["n_epochs"]) == (16, 16)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to search for ppo"),
        (["preset=none,auto"], "preset: a search takes one value of it"),
        (["algo.lerning_rate=interval(0.1,0.2)"], "Did you mean learning_rate?"),
        (["algo.gamma=interval(0.9,1.1)"], "algo.gamma: must be at most 1"),
        (["algo.gamma=interval(0.9,0.1)"], "from a lower number to a higher one"),
        (["algo.ent_coef=tag(log,interval(0,1))"], "must start above 0"),
        (["algo.ent_coef=tag(lag,interval(1,2))"], "there is no tag lag"),
        (["env.kwargs.g=interval(1,9)"], "eval.env_kwargs.g=VALUE"),
        (["train.total_timesteps=100,200"], "one budget"),
        (["env.vec=dummy,subproc"], "no effect on the weights"),
        (["search.batch=2,3"], "takes one value"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(words, message):
    with pytest.raises(InputError, match=message.replace("?", r"\?")):
        record_of(*words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([RATE], "add search.trials=30"),
        (["seed=interval(0,9)", "search.trials=3"], "seed: every trial is trained on each"),
        ([RATE, "search.trials=0"], "search.trials: must be at least 1"),
        (["search.batch=2"], "Add search.trials"),
        (["search=defualt"], "Did you mean default?"),
        (["experiment=gone/best.yaml"], "there is no file gone/best.yaml"),
    ],
)
def test_a_mistake_in_asking_for_a_search_is_named(words, message):
    assert message in problem("-m", *words)


def test_an_experiment_can_be_given_by_its_path(workdir):
    write(workdir / "ré sultats/1.5.yml", "algo: sac\nenv: {id: Pendulum-v1}\ntrain: {total_timesteps: 7}")
    spec = job("experiment=ré sultats/1.5.yml")
    assert (spec.algo.name, spec.env.id, spec.train.total_timesteps) == ("sac", "Pendulum-v1", 7)


def searched(record, score):
    while points := sampler.propose(record, min(6, 30 - len(record.trials))):
        numbered = enumerate(points, len(record.trials) + 1)
        new = (Trial(number=n, point=p, status="finished", scores=(Score(score(p), 0),)) for n, p in numbered)
        record = record.with_trials(*new)
    return record


def test_proposals_close_in_on_the_best_value_and_its_key_matters_most():
    def score(point):
        return -abs(point["algo.gamma"] - 0.8)

    record = searched(record_of("algo.gamma=interval(0.0,1.0)", RATE, "algo.normalize_advantage=true,false"), score)
    first, last = (sorted(trial.scores[0].best for trial in part) for part in (record.trials[:12], record.trials[18:]))
    assert last[6] > first[6] / 2
    importance = sampler.importance(record)
    assert max(importance, key=importance.get) == "algo.gamma"


def test_no_point_is_tried_twice_and_a_small_space_runs_out():
    record = searched(record_of("algo.n_steps=8,16,32", "algo.use_sde=true,false"), lambda point: 1)
    assert len({repr(trial.point) for trial in record.trials}) == len(record.trials) == 6
    assert sampler.importance(record) == {}
