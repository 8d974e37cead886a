"""`selection.json`: the winners and the rankings."""

from collections.abc import Sequence
from typing import Any, Literal

from pipeline.fields import Spec
from pipeline.records.document import Document
from pipeline.seeds import Split
from pipeline.spec import CompareSpec, EvalSpec, PromotionRule, Task

Interval = tuple[float, float]
REPLACED = "replaced"  # the folder in which a sweep keeps the selections that later ones replaced
REPORT = "report.html"
BEST_SO_FAR = "best/so-far"  # the agent folder in which `algo=auto` keeps its best checkpoint until the selection
_UNSHOWN: dict[str, Any] = {
    "baselines": True,
    "reference": True,
    "constraints": True,
    "opponents": True,
    "test_env_kwargs": True,
    "scenarios": {"options"},
    "test_scenarios": {"options"},
}


class LimitScore(Spec):
    """A player's test value of one constraint: its mean over the episodes, and that of its worst episode."""

    key: str
    mean: float
    interval: Interval | None
    worst: float
    is_kept: bool


class Best(Spec):
    """`agent` and `source` are relative to the sweep's folder. `ties` scored the same on validation.

    `unreliable` says why its score should not be believed, if a replay has shown that.
    """

    agent: str
    source: str
    label: str
    job: str
    step: int
    validation_mean: float
    test_mean: float
    test_interval: Interval | None
    test_worst: float
    test_info: dict[str, float]
    ties: tuple[str, ...]
    unreliable: str | None = None
    validation_excess: float = 0.0
    limits: tuple[LimitScore, ...] = ()

    @property
    def breaks_limits(self) -> bool:
        """Whether its mean is past a limit, on the validation episodes or on the test."""
        return self.validation_excess >= 1 or not all(each.is_kept for each in self.limits)


class CandidateScore(Spec):
    source: str
    job: str
    step: int
    validation_mean: float
    episodes: int
    rating: float | None = None  # in a game
    weights_sha256: str | None = None
    breaks_limits: bool = False


class Gap(Spec):
    """One score less another. `interval` and `p_value` allow for the other gaps that were tested beside this one."""

    difference: float
    interval: Interval | None = None
    p_value: float | None = None
    outcome: Literal["better", "worse", "tied", "untested"] = "untested"


class Effect(Spec):
    """What setting `key` to `value` in place of `base` does, on average over that many settings of the other keys."""

    key: str
    value: str
    base: str
    settings: int
    gap: Gap


class ConfigScore(Spec):
    """`scores` holds one test mean for each of `seeds`. `p_value` is against the leader, Holm-adjusted.

    `timesteps` and the three values after it are means over the seeds. `total_timesteps` is the budget.
    For each seed, `picks` has the checkpoint that was tested, and `episode_scores` has its score in each test episode.
    """

    label: str
    key: str
    settings: dict[str, Any]
    jobs: tuple[str, ...]
    seeds: tuple[int | None, ...]
    scores: tuple[float, ...]
    failed_seeds: tuple[int | None, ...]
    total_timesteps: int
    mean: float
    interval: Interval | None
    p_value: float | None = None
    tied_with_leader: bool | None = None
    gap_interval: Interval | None = None  # of the leader's mean less this one's
    within_margin: bool | None = None
    timesteps: int | None = None
    curve_mean: float | None = None
    final_mean: float | None = None
    steps_to_reach: int | None = None
    test_info: dict[str, float] = {}
    picks: tuple[str, ...] = ()
    episode_scores: tuple[tuple[float, ...], ...] = ()
    code: dict[str, str] = {}  # the version of each of the user's files that the config names
    given_label: str | None = None
    breaks_limits: bool = False  # on average over its seeds' test episodes
    chose_preset: bool = False  # whether the user set the key `preset`
    is_baseline: bool = False  # whether `compare.against` names it. Then no config is tested against the leader.
    against_baseline: Gap | None = None

    @property
    def is_undecided(self) -> bool:
        """Whether more seeds might yet tell it from the baseline or, if there is none, from the leader."""
        if self.breaks_limits:
            return False
        gap = self.against_baseline
        return not self.within_margin and (
            gap.outcome in ("tied", "untested") if gap else self.tied_with_leader is not False
        )


def baseline_of(configs: Sequence[ConfigScore]) -> ConfigScore:
    """Returns the config that the others were tested against."""
    return next((each for each in configs if each.is_baseline), configs[0])


Outcome = Literal["one_config", "against_baseline", "clear_winner", "within_margin", "no_clear_winner", "untested"]


def outcome_of(configs: Sequence[ConfigScore]) -> Outcome:
    """Returns what the comparison of a task's configs has shown. They are given best first."""
    if len(configs) == 1:
        return "one_config"
    if any(each.is_baseline for each in configs):
        return "against_baseline"
    if not (close := [each for each in configs[1:] if each.tied_with_leader is not False or each.within_margin]):
        return "clear_winner"
    if all(each.within_margin for each in close):
        return "within_margin"
    return "no_clear_winner" if any(each.tied_with_leader for each in close) else "untested"


class BaselineScore(Spec):
    """`difference` is the winner's mean less this one's, and `interval` is paired. `outcome` is the winner's."""

    name: str
    test_mean: float
    difference: float
    interval: Interval | None
    outcome: Literal["better", "worse", "tied"]
    test_info: dict[str, float]
    limits: tuple[LimitScore, ...] = ()

    @property
    def keeps_limits(self) -> bool:
        return all(each.is_kept for each in self.limits)


class ScenarioScore(Spec):
    """The winner's mean on one test scenario, and each baseline's. One with no `options` is a seeded episode."""

    number: int
    options: dict[str, Any] | None
    score: float
    baselines: dict[str, float]


class OpponentScore(Spec):
    """The winner's test games against one opponent. `shares` and `intervals` are of wins, draws and losses."""

    name: str
    games: int
    shares: dict[str, float]
    intervals: dict[str, Interval]
    mean_return: float
    return_interval: Interval | None


class Finalist(Spec):
    """`points` has its share of them against each finalist, in order."""

    source: str
    label: str
    rating: float
    interval: Interval
    points: tuple[float, ...]


class Tournament(Spec):
    """Best first. `lead_interval` is of the first rating less the second. `winner` and `cycles` have ranks, from 1."""

    winner: int
    finalists: tuple[Finalist, ...]
    episodes: int
    lead_interval: Interval
    cycles: tuple[tuple[int, ...], ...]


class Panel(Spec):
    """A small plot. Each line has its player's number, and points in a square of 1000 that spans `x` and `y`."""

    name: str
    kind: str
    x: Interval
    y: Interval
    limits: tuple[float, ...]
    lines: tuple[tuple[int, str], ...]


class EpisodePlot(Spec):
    title: str
    scores: dict[str, float]  # by player
    panels: tuple[Panel, ...]


class Basis(Spec):
    """What a task's result rests on besides its candidates, so that a later command can tell whether it still holds.

    `reported` is a hash of the settings that change what is reported, but not who wins.
    """

    task: str
    procedure: str
    data: dict[str, str]
    reported: str
    variables: dict[str, str] = {}


Reason = Literal[
    "first", "better", "champion_unusable",  # the winner takes the alias
    "not_better", "worse_than_random", "unreliable", "never", "not_compared", "decided_before", "failed",
    "breaks_limits",
]  # fmt: skip


class Match(Spec):
    """The means of the winner and of the champion on the same episodes. `interval` is of their paired difference."""

    split: Split
    episodes: int
    winner_mean: float
    champion_mean: float
    interval: Interval | None = None
    champion_breaks_limits: bool = False


class Promotion(Spec):
    """What became of the winner in MLflow's registry. `message` says the same in words.

    `version` is the winner's, if it is registered. `champion_before` held the alias, and `champion` holds it now.
    """

    model: str
    rule: PromotionRule
    promoted: bool = False
    only_looked: bool = False
    reason: Reason
    message: str
    version: int | None = None
    champion_before: int | None = None
    champion: int | None = None
    comparison: Match | None = None


class TaskSelection(Spec):
    """Tasks with the same `model` have the same episodes. It is their name in the registry, unless `tracking.model` is.

    `episode_clusters` has a number for each test episode, which the episodes that repeat one another share.
    """

    name: str
    model: str
    env: str
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    eval: EvalSpec
    verdict: str
    notes: tuple[str, ...]
    random_mean: float | None
    best: Best
    configs: tuple[ConfigScore, ...]
    candidates: tuple[CandidateScore, ...]
    opponents: tuple[str, ...] = ()
    baselines: tuple[BaselineScore, ...] = ()
    scenarios: tuple[ScenarioScore, ...] = ()
    games: tuple[OpponentScore, ...] = ()
    tournament: Tournament | None = None
    threshold: float | None = None  # the validation score that `steps_to_reach` is about
    compare: CompareSpec = CompareSpec()
    against_random: BaselineScore | None = None
    episode_clusters: tuple[int, ...] = ()
    basis: Basis | None = None
    promotion: Promotion | None = None
    effects: tuple[Effect, ...] = ()
    episode_plots: tuple[EpisodePlot, ...] = ()

    def has_episodes_of(self, own: Task) -> bool:
        """Whether a job with that task of its own played these episodes, whichever checkpoint stood for it."""
        key = own.replace(eval=own.eval.replace(checkpoint=self.eval.checkpoint)).key
        return key == self.basis.task if self.basis else own.model_name == self.model

    @property
    def heading(self) -> str:
        """Returns its name, with the conditions that it was scored under."""
        settings = self.eval.plain(exclude=_UNSHOWN, exclude_defaults=True) if self.name == self.model else {}
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        limit |= {f"test {key}": value for key, value in self.eval.test_env_kwargs.items()}
        trained = {f"env.kwargs.{key}": key for key in self.eval.test_env_kwargs if key in self.env_kwargs}
        periods = {}  # where the test has a kwarg of its own, the heading says which value was used for what
        for setting, key in trained.items():
            values = [config.settings.get(setting) for config in self.configs]
            if values[0] is not None and values.count(values[0]) == len(values):
                periods[f"training {key}"] = values[0]
            periods[f"validation {key}"] = self.env_kwargs[key]
        conditions = {key: value for key, value in self.env_kwargs.items() if key not in trained.values()} | periods
        conditions |= limit | {f"eval.{key}": value for key, value in settings.items()}
        text = ", ".join(f"{key}={value}" for key, value in conditions.items())
        return f"{self.name} ({text})" if text else self.name


class Failure(Spec):
    source: str
    error: str
    label: str | None = None


class Aggregate(Spec):
    """A config's interquartile mean of its scaled scores on all tasks."""

    label: str
    iqm: float
    interval: Interval | None
    is_current: bool | None = None  # whether it ran today's code, where the sweep has several versions of a file
    keys: dict[str, str] = {}  # of its config on each task, by the task's model
    against_baseline: Gap | None = None
    breaks_limits: bool = False  # on any task


class GridCell(Spec):
    values: tuple[str, ...]
    task: str  # its name


class Grid(Spec):
    """`chosen_under` names the cell in which the agents were chosen. It is empty for their own conditions."""

    keys: tuple[str, ...]
    cells: tuple[GridCell, ...]
    chosen_under: str | None


class Selection(Document):
    KIND = "selection"

    tasks: tuple[TaskSelection, ...]
    failed: tuple[Failure, ...]
    across_tasks: tuple[Aggregate, ...] = ()
    effects: tuple[Effect, ...] = ()  # over all tasks, in scaled scores
    grid: Grid | None = None  # of the conditions that `evaluate` was given
    verdict: str | None = None  # of a search on several tasks
    notes: tuple[str, ...] = ()
