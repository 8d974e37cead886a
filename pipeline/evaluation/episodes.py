"""Holds the one loop that plays episodes, for validation, tests, baselines and `play`."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.players import Player
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult
from pipeline.seeds import Split, env_seed
from pipeline.spec import EvalSpec


class Episode(NamedTuple):
    """`seed` and `options` are the arguments of its `reset`. The options are those of `scenario`, counted from 1."""

    split: Split
    number: int
    seed: int
    options: dict[str, Any] | None
    scenario: int | None

    @classmethod
    def of(cls, settings: EvalSpec, split: Split, number: int) -> "Episode":
        scenario = number % count + 1 if (count := len(settings.scenarios_of(split))) else None
        return cls(split, number, env_seed(split, settings.seed, number), settings.scenario(split, number), scenario)

    def __str__(self) -> str:
        scenario = f" with scenario {self.scenario}, {self.options!r:.200}" if self.scenario else ""
        return f"{self.split} episode {self.number + 1} (seed {self.seed}){scenario}"


def run_episodes(
    player: Player, envs: EvaluationEnvs, episodes: Sequence[Episode], on_step: Callable[[gym.Env], None] | None = None
) -> list[EpisodeResult]:
    """Plays up to `envs.width` episodes of one block side by side. `on_step` follows each first reset and each step."""
    player.reset()
    running, results, cap, is_test = {}, {}, envs.cap, episodes[0].split == "test"
    for index, episode in enumerate(episodes):
        running[episode.number] = started = envs.start(index, episode.seed, episode.options, str(episode))
        envs.require_finite(started, started.first_observation)
        player.observe(episode.number, started.first_observation, started.env)
        if on_step:
            on_step(started.env)
    while running:
        actions = player.act()
        for number, started in list(running.items()):
            env, statistics, log, _, _, taken = started
            observation, _, terminated, truncated, info = env.step(action := actions[number % BLOCK])
            envs.require_finite(started, observation, action)
            if is_test:
                taken.append(action)
            if log:
                log.add_wrapped_step(info)
            is_over = statistics.completed or statistics.length >= cap
            if (terminated or truncated) and not is_over:  # by a wrapper, as on a lost life: the env itself plays on
                observation, _ = env.reset()
                envs.require_finite(started, observation)
                player.reset(number)
            if on_step:
                on_step(env)
            if is_over:
                results[number] = envs.finish(running.pop(number), observation, info)
            else:
                player.observe(number, observation, env)
    return [results[episode.number] for episode in episodes]


def pass_over_validation(player: Player, envs: EvaluationEnvs, settings: EvalSpec) -> None:
    """Brings a sequential env to its test episodes, which follow all that validation may play on the same data.

    Resets are enough if they show a change. Otherwise it may move on only as it is stepped.
    """
    if not settings.is_sequential or settings.test_env_kwargs or settings.scenarios_of("test"):
        return
    episodes = [Episode.of(settings, "validation", n) for n in range(max(settings.episodes, settings.max_episodes))]
    first, second = (deepcopy(envs.start(0, episodes[0].seed, None).first_observation) for _ in range(2))
    if data_equivalence(first, second, exact=True):
        for episode in episodes:
            run_episodes(player, envs, [episode])
    else:
        for episode in episodes[2:]:
            envs.start(0, episode.seed, None)
