import pytest

from pipeline.config.hydra.overrides import KeyOverride
from pipeline.config.stored import laid_over
from pipeline.errors import InputError
from pipeline.records import Job
from pipeline.spec import Source, SweepSpec
from pipeline.sweep.folders import new_record
from pipeline.sweep.planning.labels import with_labels
from tests.support.config import job, problem, resolved, write

RATES = "algo.learning_rate=0.1,0.2"


def labels(*words):
    return [spec.label for spec in with_labels(resolved("-m", *words).jobs, SweepSpec())]


def test_a_label_is_no_part_of_the_identity_and_stays_with_a_stored_config():
    found = resolved("label=off")
    assert (found.jobs[0].label, found.jobs[0].name, found.notes) == ("off", job().name, [])
    assert laid_over(job("label=3"), [KeyOverride("seed", 1)], [])[1].label == "3"


def test_labels_come_from_interpolation_and_from_files(tmp_path):
    assert labels(RATES, "label=lr-${algo.learning_rate}", "seed=0,1") == ["lr-0.1"] * 2 + ["lr-0.2"] * 2
    file = write(tmp_path / "mine.yaml", "label: my method\n")
    assert labels(f"experiment={file}", "env=cartpole,acrobot") == ["my method"] * 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((RATES, "label=mine"), "'mine' names two different configs on CartPole-v1"),
        (("label=a,b",), "'a' and 'b' name the same config"),
        (("label=s${seed}", "seed=0,1"), "'s0' and 's1' name the same config"),
    ],
)
def test_an_ambiguous_label_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        labels(*words)


@pytest.mark.parametrize("word", ["label=mine", "label=a,b"])
def test_a_search_takes_no_label(word):
    assert "a search names its configs itself" in problem("-m", "search=default", word)


def test_jobs_that_join_a_sweep_follow_its_labels(workdir):
    first, sweep = job("label=mine"), SweepSpec(name="sweep")
    Job(sweep.root / "sweep/jobs" / first.name).write_config(first)
    new_record(sweep, (), "labels").replace(jobs={first.name: (first.eval,)}).write(sweep.root / "sweep")
    assert with_labels([job("seed=1")], sweep)[0].label == "mine"
    for spec in (job("label=other"), job("label=mine", "algo.gamma=0.5")):
        with pytest.raises(InputError, match="label: 'mine' "):
            with_labels([spec], sweep)
    edited = job("label=mine", "algo=own.py:Mine").replace(sources={"own.py:Mine": Source(path="own.py", sha256="1")})
    assert with_labels([edited], sweep) == [edited]  # the unfinished job had other code
