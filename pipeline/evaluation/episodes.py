"""The one loop that plays episodes: for validation, tests, the random baseline and `play`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.players import Player
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult


class Episode(NamedTuple):
    """`seed` and `options` are the arguments of its `reset`."""

    number: int
    seed: int
    options: dict[str, Any] | None = None


def run_episodes(
    player: Player, envs: EvaluationEnvs, episodes: Sequence[Episode], on_step: Callable[[gym.Env], None] | None = None
) -> list[EpisodeResult]:
    """Plays up to `envs.width` episodes of one block side by side. `on_step` follows each first reset and each step."""
    player.reset()
    running, results, cap = {}, {}, envs.cap
    for index, (number, seed, options) in enumerate(episodes):
        env, statistics, observation = envs.start(index, seed, options)
        running[number] = index, env, statistics
        player.observe(number, observation, env)
        if on_step:
            on_step(env)
    while running:
        actions = player.act()
        for number, (index, env, statistics) in list(running.items()):
            observation, _, terminated, truncated, info = env.step(actions[number % BLOCK])
            is_over = statistics.completed or statistics.length >= cap
            if (terminated or truncated) and not is_over:  # by a wrapper, as on a lost life: the env itself plays on
                observation, _ = env.reset()
                player.reset(number)
            if on_step:
                on_step(env)
            if is_over:
                results[number] = envs.finish(index, info)
                del running[number]
            else:
                player.observe(number, observation, env)
    return [results[episode.number] for episode in episodes]
