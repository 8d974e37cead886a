from pathlib import Path

import pytest

from pipeline.errors import RunError
from pipeline.evaluation.score_cache import BLOCK, Candidate, EpisodeResult, ScoreCache, Scores, info_means
from pipeline.evaluation.successive_halving import pick_each, rank_by_halving, rounds
from pipeline.spec import EvalSpec, Task


def candidate(step, sha="0"):
    return Candidate(Path(f"{step}-{sha}"), f"{step}-{sha}", step, sha)


def board_for(score, requests=None, **settings):
    """A board on which `score(candidate, episode)` is the result. Answers come back last first."""

    def answer(request):
        try:
            return [EpisodeResult(score(request.candidate, episode), False, {}) for episode in request.episodes]
        except RunError as error:
            return error

    def play(asked):
        asked = list(asked)
        if requests is not None:
            requests.extend(asked)
        return [(request, answer(request)) for request in reversed(asked)]

    task = Task(id="CartPole-v1", kwargs={}, max_episode_steps=None, eval=EvalSpec(**settings), sources={})
    return ScoreCache(task, play)


def played(cache, field):
    return [len(cache.scores(entrant, "validation")) for entrant in field]


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [(10, 100, [10, 30, 100]), (10, 10, [10]), (10, 12, [10, 12]), (20, 5, [20]), (1, 27, [1, 3, 9, 27])],
)
def test_rounds_triple_and_end_at_the_maximum(first, last, expected):
    assert rounds(EvalSpec(episodes=first, max_episodes=last)) == expected


def test_the_race_keeps_the_best_and_spends_its_episodes_on_them():
    field = [candidate(step) for step in range(18)]
    cache = board_for(lambda entrant, _: -entrant.step)
    assert rank_by_halving(field, cache) == field
    assert played(cache, field) == [100] * 2 + [30] * 4 + [10] * 12
    assert not any(cache.scores(entrant, "test") for entrant in field)


def test_a_lucky_start_is_overtaken():
    lucky, steady, poor = field = [candidate(3), candidate(2), candidate(1)]

    def score(entrant, episode):
        return {lucky: 9 if episode < 10 else 1, steady: 5, poor: 0}[entrant]

    assert rank_by_halving(field, board_for(score))[0] == steady
    assert pick_each([field], board_for(score)) == [steady]


@pytest.mark.parametrize("order", [1, -1])
def test_a_tie_goes_to_the_later_step_and_then_the_lower_hash(order):
    field = [candidate(1, "a"), candidate(2, "c"), candidate(2, "b")][::order]
    assert rank_by_halving(field, board_for(lambda *_: 500.0))[:2] == [candidate(2, "b"), candidate(2, "c")]


def test_a_candidate_that_fails_gives_its_place_to_the_next():
    def score(entrant, episode):
        if entrant.step == 3 and episode == 15:
            raise RunError("jammed")
        return entrant.step

    cache = board_for(score)
    assert rank_by_halving([candidate(step) for step in range(4)], cache) == [candidate(2), candidate(1), candidate(0)]
    assert cache.failed == {candidate(3): "jammed"}


def test_each_field_gets_the_pick_that_it_would_get_alone():
    def score(entrant, episode):
        if entrant.weights_sha256 == "broken":
            raise RunError("jammed")
        return (entrant.step * 7919 + episode * entrant.step**2) % 13

    fields = [[candidate(step) for step in steps] for steps in (range(10), range(10, 40), [40])]
    alone = [pick_each([field], board_for(score))[0] for field in fields]
    assert pick_each([*fields, [candidate(0, "broken")]], board_for(score)) == [*alone, None]


def test_every_episode_is_played_once_and_recorded_in_order():
    requests = []
    cache = board_for(lambda _, episode: episode, requests)
    for episodes in (7, 45, 45, 20):
        cache.play([candidate(0), candidate(0)], "validation", episodes)
    assert cache.scores(candidate(0), "validation") == list(range(45))
    assert sum(len(request.episodes) for request in requests) == 45
    assert {request.episodes.start % BLOCK for request in requests} == {0, 7}


def test_stored_scores_are_adopted_only_for_their_own_task(tmp_path):
    cache = board_for(lambda _, episode: episode / 3)
    cache.play([candidate(5)], "test", 3)
    cache.to_scores().write(tmp_path)
    same, other = board_for(None), board_for(None, seed=1)
    for adopter in (same, other):
        adopter.adopt(Scores.read(tmp_path), [candidate(5)])
    assert same.results(candidate(5), "test") == cache.results(candidate(5), "test")
    assert other.results(candidate(5), "test") == []


def test_an_info_value_is_averaged_over_the_episodes_that_have_it():
    outcomes = [EpisodeResult(0, False, info) for info in ({"a": 1.0}, {}, {"a": 0.0, "b": 2.0})]
    assert info_means(outcomes) == {"a": 0.5, "b": 2.0}
