import pytest

from pipeline.config.files.yaml_files import read_yaml, to_yaml
from tests.support.config import job, problem, resolved, write

CLEAN = "# réglages\nalgo:\n  learning_rate: 0.0003\ntrain:\n  total_timesteps: 50000\n"


@pytest.mark.parametrize(
    ("key", "forms", "value"),
    [
        ("buffer_size", "100000,1e5,100_000,1.0E5,'100000'", 100_000),
        ("learning_rate", "3e-4,0.0003,.0003,'3e-4'", 0.0003),
        ("learning_rate", "lin_3e-4,lin_0.0003", "lin_0.0003"),
        ("action_noise", "normal,Normal,NormalActionNoise", "normal"),
        ("action_noise", "ou,ornstein-uhlenbeck,OrnsteinUhlenbeckActionNoise", "ornstein-uhlenbeck"),
        ("action_noise", "null,none,None", None),
        ("train_freq", "4,[4,step]", 4),
        ("train_freq", "[1,episode],[1.0, episode]", [1, "episode"]),
        ("ent_coef", "auto_0.1,auto_1e-1", "auto_0.1"),
        ("use_sde", "true,True,yes", True),
    ],
)
def test_spellings_of_a_value_make_one_job(key, forms, value):
    jobs = resolved("-m", "algo=sac", f"algo.{key}={forms}").jobs
    assert jobs[0].algo.arguments[key] == value
    assert len({spec.name for spec in jobs}) == 1


def test_an_unknown_noise_lists_the_known_ones():
    assert "'normal' or 'ornstein-uhlenbeck'" in problem("algo=td3", "algo.action_noise=pink")


def test_names_are_read_in_any_case():
    assert job("algo=DQN", "env=Mountain_Car") == job("algo=dqn", "env=mountaincar")


@pytest.mark.parametrize("text", ["my runs", "résultats/été 1", "実験", "run(2)", "1.10", "007", "l'été"])
def test_a_path_arrives_as_typed(text):
    assert resolved(f"output_dir={text}").sweep.output_dir == text


def test_accents_survive_a_sweep():
    jobs = resolved("-m", "env.kwargs.season=été,'noël, 2'").jobs
    assert [spec.env.kwargs["season"] for spec in jobs] == ["été", "noël, 2"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.0003", "3e-4").replace("50000", "5e4"),
        CLEAN.replace("50000", "50_000"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        ("# @package _global_\n" + CLEAN).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["exponents", "underscores", "BOM", "UTF-16", "CRLF", "header"],
)
def test_a_file_reads_like_its_clean_form(tmp_path, content):
    folder = tmp_path / "mes réglages"
    write(folder / "experiment/essai d'été.yaml", content)
    clean = job("algo.learning_rate=0.0003", "train.total_timesteps=50000")
    assert job("experiment=essai d'été", config_dir=folder) == clean


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        ("algo:\n\tgamma: 0.9", 2, "tab"),
        ("seed: 1\nname: x\nseed: 2", 3, "already set on line 1"),
        ("seed: 1\nalgo:\n  gamma: 0,9", 3, "Write 0.9"),
        ("seed: 1\nalgo: {gamma: 0,9}", 2, "Write 0.9"),
        ("seed: 1\nname: été".encode("latin-1"), 2, "UTF-8"),
        ("seed: 1\nname: a\0b", 2, "control character"),
        ("seed: 1\nn_jobs: !!float abc", 2, "does not fit its type"),
        ("seed: 1\nname: !!python/name:os.getcwd ''", 2, "tag"),
        ("algo:\n  policy_kwargs:\n    net_arch: 64,64", 3, "Write [64, 64]"),
        ("algo:\n\xa0\xa0gamma: 0.9", 2, "U+00A0 NO-BREAK SPACE"),
        ("- seed", 1, "must be a map"),
        ("seed: " + "[" * 5000, 1, "limit"),
        ("seed: &loop [*loop]", 1, "limit"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), 1, "limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_fault_in_a_file_comes_with_its_line(tmp_path, content, line, expected):
    file = write(tmp_path / "experiment/mine.yaml", content)
    message = problem("experiment=mine", config_dir=tmp_path)
    assert message.startswith(f"{file}, line {line}: ")
    assert expected in message


def test_a_huge_file_is_refused(tmp_path):
    write(tmp_path / "experiment/mine.yaml", "# padding\n" * 200_000)
    assert "limit" in problem("experiment=mine", config_dir=tmp_path)


def test_a_file_is_yaml_1_2_and_may_have_the_command_lines_keys(tmp_path):
    lines = ["seed: 010", "name: 1.10", "algo: a2c", "algo.gamma: 0.5", "train: {total_timesteps: 1e3}"]
    lines += ["env.kwargs: {country: NO, start: 12:30, a.b: 1, day: 2024-01-31, noisy: no}"]
    found = resolved(f"experiment={write(tmp_path / 'exp.YAML', chr(10).join(lines))}")
    (spec,) = found.jobs
    assert (spec.seed, found.sweep.name, spec.algo.name, spec.algo.arguments["gamma"]) == (10, "1.10", "a2c", 0.5)
    assert spec.env.kwargs == {"country": "NO", "start": "12:30", "a.b": 1, "day": "2024-01-31", "noisy": "no"}
    assert found.notes == ["env.kwargs.noisy is the text 'no', which Python takes for true. For a flag, write false."]
    twice = write(tmp_path / "twice.yaml", "algo.gamma: 0.5\nalgo: {gamma: 0.6}")
    assert "algo.gamma is set twice" in problem(f"experiment={twice}")


@pytest.mark.parametrize("words", [("-m", "algo.ent_coef=0,001"), ("-m", "algo.gamma=0,9,0,05"), ("algo.gamma=0,9",)])
def test_a_decimal_comma_is_not_taken_for_a_sweep(words):
    assert "decimal" in problem(*words)


def test_written_yaml_reads_back_the_same(tmp_path):
    values = {"texts": ["09", "1e3", "0o7", "no", "2024-01-31", "é"], "numbers": [1e-5, 1e22, 10], "flag": False}
    values |= {"commas": ["64,64", "lin_0,5"], "net_arch": "8, 8, 8", "\xa0a": ["a\n\u200bb", "word \u2003" * 50]}
    assert read_yaml(write(tmp_path / "best.yaml", to_yaml(values))) == values
