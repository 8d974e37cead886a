"""A job that does not learn is told why, with a setting that helps. A healthy one is left alone."""

import html
import re

import numpy as np
import pytest

import pipeline
from pipeline.training import trends
from tests.support.auto import AUTO
from tests.support.config import job
from tests.support.jobs import finished_job
from tests.support.poor_learners import POOR
from tests.support.sweeps import jobs_of, mlflow_runs, only_task

SHORT = (
    "preset=none",
    "train.total_timesteps=6000",
    "algo.n_steps=256",
    "eval.max_episodes=10",
    "eval.test_episodes=10",
)
TRADER = f"env.id={POOR}:Trader"


def advised(text):
    return re.findall(r"\b(?:env|algo|train)\.[\w.]+=[\w.-]*\w", text)


@pytest.mark.long
def test_a_constant_policy_is_named_and_the_advice_mends_it_in_one_try(runner):
    words = (*SHORT, TRADER, "env.kwargs.balance=1e6")
    printed = runner(*words, "name=poor")
    (poor,) = jobs_of(folder := runner.folder("poor"))
    found, text = poor.result.diagnosis, " ".join((printed.out + printed.err).split())
    assert found.kind == "constant_policy" and poor.result.test_mean < 6
    assert "its largest observation is about 1e+06" in text and "algo=auto" in text
    assert text.count(found.finding) == 1 and "eval.deterministic" not in text
    page = (folder / "report.html").read_text()
    assert found.fix in html.unescape(page) and all(
        title in page for title in ("KL divergence", "Explained variance", "Entropy")
    )
    assert any(found.fix in run.data.tags.get("diagnosis", "") for run in mlflow_runs(folder.parent))

    printed = runner(*words, *advised(found.fix), "name=mended")
    assert only_task(runner.folder("mended")).best.test_mean == 10 and "Warning" not in printed.out + printed.err


@pytest.mark.parametrize(
    ("words", "kind", "fix"),
    [
        (["env.id=Pendulum-v1", "algo.learning_rate=0.3"], "exploding_kl", "algo.learning_rate=0.0003"),
        ([TRADER, "env.kwargs.stake=1e6"], "exploding_loss", "env.normalize.unit_free=true"),
        ([f"env.id={POOR}:Safe"], "no_reward", "algo=auto"),
        (["env.id=CartPole-v1", "eval.deterministic=false", "eval.episodes=10"], "still_rising", "timesteps=12000"),
    ],
    ids=lambda value: value if isinstance(value, str) and "=" not in value else "",
)
def test_each_fault_is_named_with_its_fix(workdir, words, kind, fix):
    found = finished_job(workdir, job(*SHORT, *words)).result.diagnosis
    assert found.kind == kind and fix in found.fix


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ([f"env.id={AUTO}:Valve"], ["env.normalize.unit_free=true", "env.rescale_actions=true"]),
        ([f"env.id={AUTO}:Valve", "algo=sac"], ["env.normalize.unit_free=true"]),
        ([f"env.id={AUTO}:Valve", "env.normalize.unit_free=true", "env.rescale_actions=true"], []),
        ([TRADER, "env.kwargs.stake=1e4", "env.normalize.norm_reward=false"], ["env.normalize.norm_reward=true"]),
        ([TRADER, "env.kwargs.balance=1e6", "env.normalize=true"], []),
    ],
)
def test_the_check_gives_the_settings_for_the_scales_that_the_config_leaves_bad(runner, words, settings):
    printed = runner("check", *words)
    warning = " ".join((printed.out + printed.err).partition("A network learns badly")[2].split())
    assert advised(warning.partition("algo=auto")[0]) == settings


def curve(*means, noise=0.0):
    return np.array(means)[:, None] + noise * np.random.default_rng(0).normal(size=(len(means), 10))


@pytest.mark.parametrize(
    ("scores", "collapsed", "rising"),
    [
        (curve(20, 300, 480, 400, 90, 40, 38, 36, noise=20), True, False),
        (curve(-900, -300, -150, -140, -800, -900, -950, noise=50), True, False),
        (curve(20, 300, 480, 500, 500, 30, 500, 500), False, False),
        (curve(10, 20, 30, 40, 50, 60, 70, 80, noise=5), False, True),
        (curve(10, 20, 30, 40, 100, 300, 500, 500), False, False),
        (curve(*[100] * 10, noise=200), False, False),
        (curve(500, 10, 10), False, False),
    ],
)
def test_a_collapse_and_a_rise_are_told_from_a_dip_a_ceiling_and_noise(scores, collapsed, rising):
    assert (trends.has_collapsed(scores), trends.is_rising(scores)) == (collapsed, rising)


@pytest.mark.long
def test_a_collapse_is_shown_though_the_best_checkpoints_hide_it(runner):
    pytest.importorskip("mujoco")
    out = runner("-m", "env.id=InvertedPendulum-v5", "algo.learning_rate=0.03", "seed=0,1,2").out
    assert "It collapsed" in " ".join(out.split()) and "algo.learning_rate=0.0003" in out


@pytest.mark.long
@pytest.mark.parametrize(
    "words",
    [
        *(f"algo={name}" for name in ("a2c", "ppo", "dqn", "vpg")),
        *(f"env={name}" for name in ("acrobot", "pendulum")),
        *(f"env=pendulum algo={name} algo.policy_kwargs.net_arch=[64,64]" for name in ("sac", "td3")),
    ],
)
def test_healthy_presets_get_no_warning(workdir, words):
    sweep = pipeline.run(f"{words} seed=0,1,2", quiet=True)
    found = [each.result.diagnosis for each in jobs_of(sweep.folder)]
    print(words, [each and each.kind for each in found])
    assert not any(each.spec.scaling_advice for each in jobs_of(sweep.folder))
    assert not [note for note in sweep.selection.notes if note.startswith("Warning")]
