"""Returns, turns and failures belong to the right agent, in whatever order the env and the policies list them."""

from contextlib import closing
from pathlib import Path

import pytest
import torch

from pipeline import load_agent
from pipeline.checks.survey import survey
from pipeline.envs.make import EnvFactory
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, TURN
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import PipelineError, RunError
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.playback.play import play_against
from pipeline.evaluation.score_cache import Candidate, Request, ScoreCache, Scores
from pipeline.exchange.export.subject import Subject
from pipeline.exchange.export.verification import verify
from pipeline.exchange.export.wrappers import Absorbed
from pipeline.selection.games import tournament
from pipeline.spec import EnvSpec, EvalSpec
from pipeline.usercode import UserCode
from tests.support.boards import BOARDS
from tests.support.jobs import new_learner, nim

TABLE, LOWEST = f"{BOARDS}:Table", f"{BOARDS}:takes_one"
GAME = EvalSpec(opponents={"random": "random"})
BY_SEAT, BY_TEAM = ["red_0", "blue_0", "red_1", "blue_1"], ["red_0", "red_1", "blue_0", "blue_1"]


def always(card, spec):
    """Stores an agent that always lays this card, and returns it with its task."""
    learner, folder = new_learner(spec), Path(f"card_{card}").absolute()
    with torch.no_grad():
        for each in learner.learners.values():
            each.model.policy.action_net.bias[:] = -50 * (torch.arange(3) - card).abs()
    learner.snapshot().save(folder, learner.spec.env, UserCode(learner.spec.sources), learner.spec)
    return Candidate(folder, folder.name, 0, folder.name), learner.spec.task


@pytest.mark.parametrize(
    ("agents", "policies"),
    [(BY_SEAT, "auto"), (BY_TEAM, "auto"), (BY_TEAM, {"a": BY_TEAM[2:], "b": BY_TEAM[:2]})],
    ids=["by seat", "by team", "policies in reverse"],
)
def test_the_highest_cards_win_every_game(workdir, monkeypatch, agents, policies):
    spec = nim(env={"id": TABLE, "kwargs": {"agents": agents}}, eval={"opponents": {"low": LOWEST}})
    candidate, task = always(2, spec.replace(policies=policies))
    with closing(Evaluator()) as evaluator:
        (result,) = evaluator(Request(candidate, task, "test", range(1)))
    assert (result.score, result.info["wins/low"], result.margins) == (1, 1, ((2, 2),))

    monkeypatch.setattr("pipeline.evaluation.playback.play._has_display", lambda: False)
    games = play_against(load_agent(candidate.folder), LOWEST, None, 2, task.eval, {})
    assert [(game.side, game.outcome) for game in games] == [(BY_TEAM[:2], "won"), (BY_TEAM[2:], "won")]


def test_games_that_were_stored_without_their_agents_ids_are_played_again(workdir):
    candidate, task = always(2, nim(env={"id": TABLE}, eval={"opponents": {"low": LOWEST}}))
    with closing(Evaluator()) as evaluator:
        (cache := cache_for(task, evaluator)).play([candidate], "test", 1)
    cache.to_scores().write(workdir)
    assert cache.can_adopt(Scores.find_intact(workdir))
    without_ids = [result._replace(agents=()) for result in cache.results(candidate, "test")]
    cache.to_scores().replace(outcomes={"test": {"0": without_ids}}).write(workdir)
    assert not cache.can_adopt(Scores.find_intact(workdir))


def test_an_export_is_verified_on_the_agent_whose_turn_it_is(workdir):
    spec = nim(env={"id": f"{BOARDS}:Nim"}).replace(policies={"a": ["player_1"], "b": ["player_0"]})
    agent = load_agent(always(0, spec)[0].folder)
    env, movers = agent.factory()(seed=0), []

    def runner_of(subject):
        name = subject.folder.name

        def act(observation, masks):
            movers.append((agent.manifest.policy_agents[name], [env.unwrapped.inner.agent_selection]))
            return 0

        return act

    subjects = {name: Subject(agent, own, workdir / name, Absorbed(env, env)) for name, own in agent.policies.items()}
    assert verify(env, subjects, runner_of).differing == 0
    assert movers and all(asked == mover for asked, mover in movers)


@pytest.mark.parametrize("processes", [0, 2])
def test_instances_that_list_their_agents_in_different_orders_are_trained_on_alike(processes):
    factory = EnvFactory(EnvSpec(id=TABLE, kwargs={"shuffles": True}, n_envs=6))
    with closing(SeededVecEnv(factory, 0, processes)) as envs:
        envs.reset()
        movers = [list(envs.own_spaces[1])[info[TURN][ACTS_NEXT].argmax()] for info in envs.reset_infos]
        assert movers == envs.get_attr("agent_selection") and len(set(movers)) > 1


def test_the_check_prints_the_sides_and_says_when_their_rewards_cancel(runner):
    words = ("env.kwargs.agents=[draw_0,play_0,draw_1,play_1]", "env.kwargs.team=-1")
    out = " ".join(runner("check", f"env.id={TABLE}", *words).out.split())
    assert "sides: ['draw_0', 'draw_1'] against ['play_0', 'play_1']" in out
    assert "the rewards cancel within the side ['draw_0', 'draw_1'], and within the side ['play_0', 'play_1']" in out


@pytest.mark.parametrize("name", ["Table", "Nim", "PaysLate"])
def test_a_sound_game_draws_no_warning(name):
    assert survey(EnvFactory(EnvSpec(id=f"{BOARDS}:{name}"))(0), GAME).warnings == []


@pytest.mark.parametrize("is_parallelizable", [False, True])
def test_rewards_that_only_last_shows_are_refused(is_parallelizable):
    env = EnvFactory(EnvSpec(id=f"{BOARDS}:PaysInLast", kwargs={"is_parallelizable": is_parallelizable}))(0)
    with pytest.raises(RunError, match=r"last\(\) would give 'player_0' a reward of -1, but self.rewards held only"):
        survey(env, GAME)


def cache_for(task, evaluator):
    def evaluate(requests):
        for request in requests:
            try:
                yield request, evaluator(request)
            except PipelineError as error:
                yield request, error

    return ScoreCache(task, evaluate)


@pytest.mark.parametrize("broken", [0, 1])
def test_a_tournament_names_the_player_that_failed(workdir, broken):
    players, (task, _) = zip(*(always(card, nim()) for card in range(2)), strict=True)
    (players[broken].folder / "player.safetensors").write_bytes(b"")
    with closing(Evaluator()) as evaluator:
        assert tournament.hold(players, {}, cache := cache_for(task, evaluator)) is None
    assert list(cache.failed) == [players[broken]] and "checksum" in cache.failed[players[broken]]


def test_a_failure_that_takes_both_players_names_both():
    def evaluator(request):
        if request.opponents != (request.candidate,):
            raise RunError("the board fell over.")
        return []

    first, second = (Candidate(Path(name), name, 0, name) for name in ("first", "second"))
    assert tournament.hold([first, second], {}, cache := cache_for(nim().task, evaluator)) is None
    assert list(cache.failed) == [second] and "against first failed: the board fell over." in cache.failed[second]
