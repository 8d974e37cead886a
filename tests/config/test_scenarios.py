import pytest

from pipeline.config.scenarios import read_scenarios
from pipeline.errors import InputError
from tests.support.config import job, problem, write

CLEAN = "day,price,site,peak\n2025-01-31,1.5,007,true\n2025-02-01,1200,012,false\n"
OPTIONS = (
    {"day": "2025-01-31", "price": 1.5, "site": "007", "peak": True},
    {"day": "2025-02-01", "price": 1200.0, "site": "012", "peak": False},
)
FILES = {
    "clean.csv": CLEAN,
    "MARK.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "gaps.csv": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title.csv": "Winter days,,,\n\n" + CLEAN.replace(",", " , "),
    "german.csv": "sep=;\nday;price;site;peak\n31.01.2025;1,5;007;TRUE\n01.02.2025;1.200;012;FALSE\n",
    "american.csv": 'day,price,site,peak\n1/31/2025,1.5,007,TRUE\n2/1/2025,"1,200",012,FALSE\n',
    "tabs.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "pandas.csv": ",day,price,site,peak\n0,2025-01-31,1.5,007,True\n1,2025-02-01,1200.0,012,False\n",
    "lines.jsonl": "".join(f"{each}\n\n" for each in OPTIONS).replace("'", '"').lower(),
    "list.yaml": "".join(f"- {each}\n" for each in OPTIONS).replace("'2025-01-31'", "2025-01-31"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_makes_the_same_task(workdir, name):
    write(workdir / name, FILES[name])
    typed = "[" + ",".join("{" + ",".join(f"{k}:{v!r}" for k, v in each.items()) + "}" for each in OPTIONS) + "]"
    task = job(f"eval.scenarios={name}").task
    assert task.eval.scenarios.options == OPTIONS and task.key == job(f"eval.scenarios={typed}").task.key


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("week\n1\n\n2\n", [{"week": 1}, {"week": 2}]),
        ("week;\n1;\n;\n2;\n", [{"week": 1}, {"week": 2}]),
        ("gain\n0,5\n2\n", [{"gain": 0.5}, {"gain": 2.0}]),
        ("a,b\n1,\n,x\n", [{"a": 1}, {"b": "x"}]),
        ("a,b\nn,x\ns,x;y\ne,y\n", [{"a": "n", "b": "x"}, {"a": "s", "b": "x;y"}, {"a": "e", "b": "y"}]),
        ('a,b\n"1,2",1.125\n', [{"a": 1.2, "b": 1.125}]),
        ("Weeks, winter\na;b\n1;2\n", [{"a": 1, "b": 2}]),
    ],
)
def test_one_column_and_empty_cells(workdir, text, options):
    assert list(read_scenarios(str(write(workdir / "s.csv", text))).options) == options


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,n\n01/02/2025,1\n", "line 2: 01/02/2025 could have the day or the month first"),
        ("a;b\n1,500;2\n", "line 2: the mark in 1,500 could be"),
        ("a;b\n1;1.500\n", "line 2: the mark in 1.500 could be"),
        (",soc\n2025-10-01,0.5\n", "line 2: column 1 has no name"),
        ("city\nParis, France\nRome, Italy\n", "line 2: this may be the header"),
        ('a,b\n"x,1\ny,2\n', "stray quotation mark"),
        ("a,b\nx,2\nTotal,2\n", "line 3: 'Total' seems to be a total"),
        ("My weeks\nweek\n1\n", "line 2: 'week' is no number"),
        ("1,2\n3,4\n", "line 1: 1 is no name for a column"),
        ("a,a\n1,2\n", "two columns called a"),
        ("a,b\n1,2,3\n", "line 2: column 3 has no name"),
        ("a,b\n", "holds no scenarios"),
        ("", "holds no scenarios"),
        ("a\n" + "1\n" * 10_001, "the limit is 10,000"),
    ],
    ids=range(14),
)
def test_what_is_ambiguous_is_refused_by_line(workdir, text, message):
    with pytest.raises(InputError, match=message):
        read_scenarios(str(write(workdir / "s.csv", text)))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("eval.scenarios=none.csv", "eval.scenarios: there is no file none.csv"),
        ("eval.scenarios={week:1}", "a list of maps"),
        ("env.curriculum.level=[[5,1],[2,3]]", "rising steps"),
        ("env.curriculum.level=3", "[step, value]"),
    ],
)
def test_a_wrong_setting_is_named(workdir, word, message):
    assert message in problem(word)
