import imageio_ffmpeg
import pytest
from PIL import Image

from tests.support.envs import GlobalDraws
from tests.support.jobs import ENVS, finished_job, stored_agent, tiny_spec


class Forwarding(GlobalDraws):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class Shown(GlobalDraws):
    def __init__(self, render_mode=None):
        super().__init__()


@pytest.fixture(autouse=True)
def headless(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)


def test_a_video_shows_the_test_episodes(runner, workdir):
    job = finished_job(workdir, tiny_spec(env={"normalize": True}))
    out = runner("play", job.folder, "--video", "clips/two.mp4", "--episodes", "2").out
    scores = [float(line.split()[3]) for line in out.splitlines() if line.startswith("Episode")]

    assert sum(scores) / 2 == job.result.test_mean
    assert imageio_ffmpeg.count_frames_and_secs("clips/two.mp4")[0] == sum(scores) + 2
    runner("play", job.folder, "--video", "one.gif")
    with Image.open("one.gif") as gif:
        assert gif.size == (600, 400) and gif.n_frames > 2


def test_an_env_that_draws_from_the_global_generators_plays_its_test_episode(runner, workdir, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    job = finished_job(workdir, tiny_spec(env={"id": f"{__name__}:Shown"}, eval={"test_episodes": 1}))
    assert f"score {job.result.test_mean:g} in 5 steps" in runner("play", job.folder).out


def test_a_window_needs_a_display(runner, workdir, monkeypatch):
    stored_agent(workdir / "agent", tiny_spec(env={"max_episode_steps": 3}))
    assert "--video" in runner("play", "agent", expect=2).err
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert "score 3 in 3 steps" in runner("play", "agent").out


def test_what_cannot_be_recorded_is_explained(runner, workdir):
    stored_agent(workdir / "agent", tiny_spec(env={"id": f"{ENVS}:Steady"}))
    assert ".gif or .mp4" in runner("play", "agent", "--video", "a.avi", expect=2).err
    stored_agent(workdir / "forwarding", tiny_spec(env={"id": f"{__name__}:Forwarding"}))
    for agent in ("agent", "forwarding"):
        assert "cannot be shown" in runner("play", agent, "--video", "a.gif", expect=2).err
    assert not (workdir / "a.gif").exists()


def test_the_old_apis_render_is_recorded(runner, workdir):
    stored_agent(workdir / "agent", tiny_spec(env={"id": "tests.support.own_envs:OldStyle"}))
    runner("play", "agent", "--video", "old.gif")
    with Image.open("old.gif") as gif:
        assert gif.size == (4, 4)
