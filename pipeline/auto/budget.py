"""Divides the budget among the trials' turns, their validation episodes and the final selection.

No trial is ever dropped. After a first turn for each, a trial's share falls with the square of its rank, and further
while it has stopped improving. Once the leader has stopped too, the share falls only with the rank itself, which leaves
more for the trials that start slowly.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pipeline.auto.record import AutoRecord
from pipeline.auto.standings import Standing, ranked, standings
from pipeline.evaluation.successive_halving import RATE, rounds
from pipeline.records import Job, Turn
from pipeline.selection.episode_plots import PLOTTED_EPISODES
from pipeline.selection.replay import REPLAYS
from pipeline.spec import AutoSpec, EnvProfile, EvalSpec, JobSpec

_FIRST_TURNS = 0.27  # the share of the budget for all the first turns together
_ROUNDS = 12  # a later turn is this fraction of the budget, unless that is too short
_SHORTEST_TURN, _SHORTEST_FIRST_TURN = 12.0, 4.0  # seconds
_FEWEST_FIRST_STEPS = 3000
_VALIDATION, _EVALUATION = 0.12, 0.2  # the shares for validation within a turn, and for all evaluation
_MOST_CHECKPOINTS = 3  # in a turn
_STALLED = 4  # a trial that has stopped improving has its share divided by this
_CLOSING_SECONDS = 4.0  # for the last launches, the report and the registry
_SECONDS_TO_ACT = 2e-5
_LAUNCH_SECONDS = 1.0  # for each round
_PICKLING_STEPS, _TIMING_STEPS = 110, 101  # as a turn starts, its job tests whether the env pickles, and times a step
_SPARE_STEPS = 0.02  # the share of `auto.steps` that is kept back, since the cost of evaluation is an estimate
_USUAL_EPISODES = 1300  # about as many as a whole run plays with the default `eval.*`
_FEWEST_EPISODES = {"episodes": 2, "max_episodes": 2, "test_episodes": 5}


class Cost(NamedTuple):
    """An amount of the budget. A limit that is not set is infinite."""

    seconds: float
    steps: float

    @classmethod
    def limits(cls, seconds: float | None, steps: int | None) -> "Cost":
        return cls(seconds or math.inf, steps or math.inf)

    def times(self, factor: float) -> "Cost":
        return Cost(self.seconds * factor, self.steps * factor)

    def less(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.steps - other.steps)

    def over(self, other: "Cost") -> float:
        """Returns how many times `other` fits in, by the stricter of the limits."""
        return min(own / max(theirs, 1e-9) for own, theirs in zip(self, other, strict=True) if own < math.inf)


def affordable_steps(budget: Cost, profile: EnvProfile) -> float:
    return budget.over(Cost(profile.step_seconds + _SECONDS_TO_ACT, 1))


def episode_cost(profile: EnvProfile, settings: EvalSpec) -> Cost:
    """Estimates what an episode will cost. One of a trained agent is often longer than one of random play."""
    longest = min(filter(None, [profile.step_limit, settings.max_episode_steps]), default=4 * profile.episode_steps)
    steps = min(longest, math.sqrt(profile.episode_steps * longest)) * max(1, 2 * len(settings.opponents))
    return Cost(profile.step_seconds + _SECONDS_TO_ACT, 1).times(steps)


def sized_evaluation(spec: JobSpec, profile: EnvProfile, budget: Cost, slots: int) -> tuple[EvalSpec, int]:
    """Returns the job's `eval.*`, with fewer episodes if the budget calls for that, and the number of finalists."""
    on_all_cores = budget._replace(seconds=budget.seconds * slots)
    share = _EVALUATION * on_all_cores.over(episode_cost(profile, spec.eval)) / _USUAL_EPISODES
    if share >= 1:
        return spec.eval, 2
    free = {key: least for key, least in _FEWEST_EPISODES.items() if f"eval.{key}" not in (spec.given or ())}
    fewer = {key: max(least, round(share * getattr(spec.eval, key))) for key, least in free.items()}
    return spec.eval.replace(**fewer), 1


def most_trials(budget: Cost, profile: EnvProfile, slots: int) -> int:
    """Returns how many trials can each have a first turn that shows something. A time limit uses every core."""
    steps = max(_FEWEST_FIRST_STEPS, 5 * profile.episode_steps)
    waves = _FIRST_TURNS * budget.seconds / max(_SHORTEST_FIRST_TURN, steps * profile.step_seconds)
    return max(1, int(min(slots * max(1, waves), _FIRST_TURNS * budget.steps / steps)))


def finalist_episodes(settings: EvalSpec, checkpoints: int) -> int:
    """Returns about how many episodes a finalist plays to pick and test a checkpoint. `settings` are the task's."""
    halving = 0
    for index, (before, after) in enumerate(pairwise(rounds(settings))):
        if index == 0 or checkpoints >= 2 * RATE:  # as in `pick_each`
            halving += (checkpoints := max(2, checkpoints // RATE)) * (after - before)
    return halving + settings.test_episodes


def selection_episodes(settings: EvalSpec, finalists: int) -> int:
    """Returns about how many episodes the selection adds, in which the best checkpoints play every round."""
    halving = (1 + finalists) * (settings.max_episodes - settings.episodes)
    players = 1 + len(settings.baselines) + 4 * bool(settings.opponents)  # random play, and a game's tournament
    again = min(REPLAYS, settings.test_episodes) + PLOTTED_EPISODES * (1 + len(settings.baselines))
    return halving + players * settings.test_episodes + again


def with_more(record: AutoRecord, more: AutoSpec, folder: Path) -> AutoRecord:
    """Returns the record with a larger budget. If the budget had been used up, only the limits in `more` hold."""
    used = Ledger(record, standings(record, folder), slots=1).used
    limits = dict.fromkeys(Cost._fields) if record.is_over else {"seconds": record.seconds, "steps": record.steps}
    for key, added in (("seconds", more.seconds), ("steps", more.steps)):
        if added:
            limits[key] = added + (limits[key] or round(getattr(used, key)))
    return record.replace(is_over=False, **limits)


class Ledger:
    """What is left of the budget, given the trials' standings. `slots` is how many jobs can run at once."""

    def __init__(self, record: AutoRecord, everyone: Sequence[Standing], slots: int) -> None:
        self._record, self._everyone, self._slots = record, everyone, slots
        self._settings = record.trials[0].spec.task.eval
        self._budget = Cost.limits(record.seconds, record.steps)
        self.used = Cost(record.seconds_used, record.other_steps + sum(each.steps_used for each in everyone))
        spare = Cost(0, _SPARE_STEPS * (record.steps or 0))
        self._left = self._budget.less(self.used).less(self.final_cost()).less(spare)

    def final_cost(self) -> Cost:
        finalists = ranked(self._everyone)[: self._record.finalists] or self._everyone[:1]
        episodes = [self._validation(each).times(1 / self._settings.episodes) for each in finalists]
        jobs = [
            episode.times(finalist_episodes(self._settings, len(own.curve) + _MOST_CHECKPOINTS))
            for own, episode in zip(finalists, episodes, strict=True)
        ]
        selection = max(episodes).times(selection_episodes(self._settings, len(finalists)))
        for_jobs = max(max(jobs).seconds, sum(each.seconds for each in jobs) / self._slots)
        steps = selection.steps + sum(each.steps + _TIMING_STEPS for each in jobs)
        return Cost(_CLOSING_SECONDS + for_jobs + selection.seconds / self._slots, steps)

    def next_round(self) -> dict[Job, Turn]:
        """Returns the turns of the next round, or none if the budget is used up."""
        running = [each for each in self._everyone if each.can_go_on]
        if fresh := [each for each in running if not each.curve]:
            seconds, steps = self._budget.times(_FIRST_TURNS)
            seconds = min(seconds, max(1, self._left.seconds / 2))  # the check may have taken much of a short budget
            waves = math.ceil(len(self._everyone) / self._slots)
            return self._turns(fresh, Cost(seconds / waves, steps / len(self._everyone)))
        if not running:
            return {}
        slots = min(len(running), self._slots if self._record.seconds else 1)  # steps that run at once all count
        left = self._left._replace(steps=self._left.steps / slots)
        seconds, steps = self._validation(leader := ranked(running)[0])
        overhead = Cost(seconds, steps + starting_steps(leader))
        if left.over(Cost(2 * (_LAUNCH_SECONDS + seconds), 2 * overhead.steps + max(map(_stride, running)))) < 1:
            return {}
        usual, least = self._budget.times(1 / _ROUNDS), overhead.times(1 / _VALIDATION)
        turn = Cost(max(usual.seconds, least.seconds, _SHORTEST_TURN), max(usual.steps / slots, least.steps))
        count = max(1, round(left.over(turn)))
        return self._turns(self._in_order(running, count)[:slots], left.times(1 / count))

    def _in_order(self, running: Sequence[Standing], rounds_left: int) -> list[Standing]:
        """Sorts the trials by their claim to the next turn. The last turn goes to the best."""
        power = 2 if max(running, key=lambda each: each.prospect).gain > 0 else 1

        def claim(own: Standing) -> tuple[float, float]:
            rank = 1 + sum(other.prospect > own.prospect for other in running)
            spent = own.trial.seconds if self._record.seconds else own.steps_used
            is_sole_leader = rank == 1 and sum(other.prospect == own.prospect for other in running) == 1
            if is_sole_leader and self._record.seconds and self._slots > 1:
                return 0, 0
            return spent * rank**power * (1 if own.gain > 0 else _STALLED), rank

        return sorted(running, key=claim if rounds_left > 1 else lambda each: (-each.level, -each.step))

    def _validation(self, own: Standing) -> Cost:
        if own.curve and own.trial.validation_seconds is not None:
            return Cost(own.trial.validation_seconds, own.curve[-1].steps)
        return episode_cost(self._record.profile, self._settings).times(self._settings.episodes)

    def _turns(self, chosen: Sequence[Standing], length: Cost) -> dict[Job, Turn]:
        turns = {}
        for own in chosen:
            validation = self._validation(own)
            most = 1 if own.trial.spec.env.instances == "one" else _MOST_CHECKPOINTS  # it validates after its turn
            checkpoints = min(most, max(1, int(_VALIDATION * length.over(validation))))
            seconds = max(length.seconds - validation.seconds - _LAUNCH_SECONDS, length.seconds / 2)
            other_steps = checkpoints * validation.steps + starting_steps(own) + _stride(own)
            steps = max(length.steps - other_steps, length.steps / 4)
            turns[own.job] = Turn(
                seconds=seconds if self._record.seconds else None,
                until_step=own.step + math.ceil(steps) if self._record.steps else None,
                checkpoints=checkpoints,
            )
        return turns


def starting_steps(own: Standing) -> int:
    """Returns the most env steps that the trial's next turn takes before it trains."""
    return _PICKLING_STEPS * bool(own.curve) + _TIMING_STEPS * (own.trial.spec.env.n_envs > 1)


def _stride(own: Standing) -> int:
    """Returns the env steps from one update to the next, by which a turn may overshoot."""
    spec = own.trial.spec
    return spec.env.n_envs * spec.algo.arguments["train_freq" if spec.algo.traits.has_replay_buffer else "n_steps"]
