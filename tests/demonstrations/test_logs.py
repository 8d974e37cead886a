"""A log gives the same numbers however it was saved, or an error that names the row."""

import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from pipeline.checks.model import check_config
from pipeline.demonstrations import log as logs
from pipeline.demonstrations.log import read_log
from pipeline.errors import InputError
from tests.support.jobs import tiny_spec
from tests.support.plants import PLANTS, Pump, best_pump, log_of

SPACES = gym.spaces.Box(0, 400, (2,)), gym.spaces.Box(0, 3000, (1,))
CLEAN = """episode,observation_0,observation_1,action_0,reward,terminated,truncated
0,293.15,1.5,1500.5,-0.25,false,false
0,294,2.5,0,-1,true,false
0,295.5,3.5,,,,
1,290,4.5,3000,0.5,false,true
"""
HEADER, *ROWS = CLEAN.splitlines()
SAVED = {
    "clean": CLEAN,
    "German": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "title and empty rows": f"Plant 4\n\n{HEADER}\n" + "\n,,,,,,\n".join(ROWS),
    "upper case": CLEAN.upper(),
    "flags as numbers": CLEAN.replace("false", "0").replace("true", "1"),
    "thousands": CLEAN.replace("1500.5", '"1,500.5"').replace("3000", '"3,000"'),
    "quoted decimal commas": re.sub(r"-?\d+\.\d+", lambda found: f'"{found[0]}"'.replace(".", ","), CLEAN).replace(
        ",25", ",250"
    ),
    "row numbers": "\n".join([f",{HEADER}", *(f"{number},{row}" for number, row in enumerate(ROWS))]),
    "joined files": "\n".join([HEADER, *ROWS[:3], HEADER, ROWS[3]]),
    "episodes by date": CLEAN.replace("\n0,", "\n2024-01-31,").replace("\n1,", "\n2024-02-01,"),
    "no episode column": "\n".join(line.partition(",")[2] for line in CLEAN.splitlines()),
}


def read(path, spaces=SPACES, **columns):
    return read_log(path, tiny_spec(train={"demonstrations": str(path), "columns": columns}), spaces)


def assert_is_the_clean_log(log):
    np.testing.assert_array_equal(log.observations, [[293.15, 1.5], [294, 2.5], [295.5, 3.5], [290, 4.5]])
    np.testing.assert_array_equal(
        np.c_[log.actions, log.rewards], [[1500.5, -0.25], [0, -1], [np.nan] * 2, [3000, 0.5]]
    )
    assert (log.terminated.tolist(), log.episodes.tolist()) == ([False, True, False, False], [0, 0, 0, 1])


@pytest.mark.parametrize("how", SAVED)
def test_a_log_as_people_save_it(tmp_path, how):
    (path := tmp_path / "log.csv").write_text(SAVED[how], "utf-16" if "tabs" in how else "utf-8-sig", newline="")
    assert_is_the_clean_log(read(path))


def test_parquet_with_a_column_of_arrays_and_names_of_its_own(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv").rename(columns={"action_0": "watts", "episode": "day"})
    frame["observation"] = list(np.c_[frame.pop("observation_0"), frame.pop("observation_1")])
    frame.to_parquet(path := tmp_path / "log.parquet")
    assert_is_the_clean_log(read(path, action=["watts"], episode="day"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("action_0", "actoin_0", "no column action_0. Did you mean.*actoin_0"),
        ("truncated", "observation_2", "more than 2 columns for the observation"),
        ("0.5,false,true", "0.", "line 5: it has 5 cells, and the header has 7"),
        ("terminated", "done", "has done but no terminated"),
        (CLEAN, "", "has no rows"),
        ("294,2.5", "294,", "line 3: observation_1 is empty"),
        ("1500.5", "", "line 2: action_0 is empty"),
        ("-0.25", "", "line 2: reward is empty"),
        ("3000", "3500", "line 5: action_0 is 3500.0, outside the env's bounds of 0 to 3000"),
        ("294,", "#N/A,", "line 3: '#N/A' is no number"),
        ("294,", "inf,", "line 3: observation_0 is inf"),
        ("\n0,294", "\n2,294", "line 4: this episode had ended further up"),
    ],
)
def test_a_mistake_is_named_with_its_row(tmp_path, old, new, message):
    (path := tmp_path / "log.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(InputError, match=message):
        read(path)


@pytest.mark.parametrize(
    "spelling", ["2024-01-31 08:0{}", "01.03.2024 08:0{}", "3/13/2024 8:0{}:00", "08:0{}", "{},5", "{}"]
)
def test_a_clock_shows_rows_that_are_missing_or_out_of_order(tmp_path, spelling):
    def read_with(minutes):
        rows = "".join(f"{spelling.format(minute)};1;2;3\n" for minute in minutes)
        (path := tmp_path / "log.csv").write_text("time;observation_0;observation_1;action_0\n" + rows)
        return read(path, episode=None)

    assert len(read_with("0123").actions) == 4
    for minutes, message in [("0126", "line 5: time jumps"), ("3210", "line 3: time does not rise")]:
        with pytest.raises(InputError, match=message):
            read_with(minutes)


def test_a_log_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_ROWS", 3)
    (path := tmp_path / "log.csv").write_text(CLEAN)
    with pytest.raises(InputError, match="has 4 rows, and the limit is 3"):
        read(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    observations, actions = np.float32([[1], [0.5], [1.5]]), np.float32([[0.25], [2]])
    ends = {"terminations": [False, True], "truncations": [False, False]}
    episode = minari.data_collector.EpisodeBuffer(observations=observations, actions=actions, rewards=[3, 4], **ends)
    spaces = {"observation_space": Pump.observation_space, "action_space": Pump.action_space}
    minari.create_dataset_from_buffers("pump/rule-v0", [episode] * 2, **spaces)
    log = read(tmp_path / "pump/rule-v0", tuple(spaces.values()))
    np.testing.assert_array_equal(np.c_[log[:3]][3:], [[1, 0.25, 3], [0.5, 2, 4], [1.5, np.nan, np.nan]])
    assert (log.terminated.tolist(), log.episodes.tolist()) == ([False, True, False] * 2, [0, 0, 0, 1, 1, 1])


def test_the_check_warns_of_other_units(workdir):
    def checked():
        return check_config(tiny_spec(env={"id": f"{PLANTS}:Pump"}, train={"demonstrations": "log.csv"}))

    frame = log_of(Pump(), best_pump, episodes=2)
    frame.to_csv("log.csv")
    clean = checked()
    frame.assign(observation_0=frame.observation_0 + 273).to_csv("log.csv")
    kelvin = checked()
    assert not any("own units" in each for each in clean.warnings)
    assert any("observation_0 goes from 273.5" in each for each in kelvin.warnings)
