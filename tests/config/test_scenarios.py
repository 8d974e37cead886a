import pytest

from pipeline.config.files.scenarios import read_scenarios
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
    "author.csv": "Exported by,Anna\nOn,2025-03-01\n" + CLEAN,
    "padded.csv": "Exported by,Anna,,\n,,,\n" + CLEAN,
    "joined.csv": CLEAN.replace("true\n", "true\n\ufeffday,price,site,peak\n"),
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
        ("rain,mm\nrain,4\nsnow,2\n", [{"rain": "rain", "mm": 4}, {"rain": "snow", "mm": 2}]),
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
        ("a,b\nfalse,1\nn/a,2\ntrue,3\n", "line 3: 'n/a' is neither true nor false"),
        ("a,b\n31.01.2025,1\nn/a,2\n", "line 3: 'n/a' is no date"),
        ("Exported by,Anna\ncity,season\nParis,winter\n", "line 1: 'Exported by' seems to start a title"),
        ("Author,Anna\ncity,peak\nParis,true\n", "line 2: 'peak' is neither"),
        ("Author,Anna\nday,city\n2025-01-31,Paris\n", "line 2: 'day' is no date"),
        ("Author,Anna\na,b,c\nx,y,z\n", "line 2: column 3 has no name on line 1"),
        ("a,b\nx,y\nb,a\ny,x\n", "line 3: this seems to repeat the header"),
        ("city\nParis\ncity\nRome\n", "line 3: this seems to repeat the header"),
        ("Paris,true\nRome,false\n", "line 1: true is no name for a column"),
        ("2025-01-31,x\n2025-02-01,y\n", "line 1: 2025-01-31 is no name"),
        ("Paris;0,5\nRome;1,5\n", "line 1: "),
        ("site_1.csv\nsite_2.csv\n", "line 1: site_1.csv is no name"),
        ("Paris,winter\nRome,summer\nOslo,winter\n", "line 1: winter is no name"),
        ("a,a\n1,2\n", "two columns called a"),
        ("a,b\n1,2,3\n", "line 2: column 3 has no name"),
        ("a,b\n", "holds no scenarios"),
        ("", "holds no scenarios"),
        ("a\n" + "1\n" * 10_001, "the limit is 10,000"),
    ],
    ids=range(27),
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


def test_a_config_with_a_copy_of_a_files_rows_gets_the_file_as_it_is_now(workdir):
    best = write(workdir / "best.yaml", "eval: {scenarios: {file: s.csv, options: [{week: 1}]}}")
    assert job(f"experiment={best}").eval.scenarios.options == ({"week": 1},)
    write(workdir / "s.csv", "week\n2\n")
    assert job(f"experiment={best}").eval.scenarios.options == ({"week": 2},)
