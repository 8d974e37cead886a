"""Plays a stored agent on seeded episodes. An episode's score depends on the agent, task and number alone."""

from pathlib import Path
from typing import Any

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Manifest
from pipeline.agent.mapping import check_score
from pipeline.agent.roles import sides_of
from pipeline.envs.make import EnvFactory
from pipeline.errors import AgentError, InputError
from pipeline.evaluation.baseline import RANDOM, pinned_folder
from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.episodes import Episode, pass_over_validation, run_episodes
from pipeline.evaluation.games import Contestant, combined, require_same_wrappers, seated
from pipeline.evaluation.players import Player, player_for
from pipeline.evaluation.rules import RulePlayer
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult, Request
from pipeline.seeds import derive, env_seed, globals_preserved, seed_globals
from pipeline.spec import Task
from pipeline.storage import store
from pipeline.usercode import UserCode


class Evaluator:
    """Answers requests in this process. It keeps only the latest agents and envs, so its memory stays flat.

    A sequential env must be new for each request, which `isolation.py` sees to.
    """

    def __init__(self) -> None:
        self._agents: dict[Path, Agent] = {}
        self._envs: dict[str, EvaluationEnvs] = {}

    def __call__(self, request: Request) -> list[EpisodeResult]:
        with globals_preserved():
            (agent, *opponents), envs = self.prepare(request)
            if request.task.eval.opponents:
                check_fit(agent, opponents, envs, request.task)
                return _play_games(request, agent, opponents, envs)
            if request.rule:
                return _play(request, RulePlayer(request.rule), envs, has_rule=True)
            check_fit(agent, opponents, envs, request.task)
            return _play(request, player_for(agent, request.task.eval, opponents, request.at_random), envs)

    def prepare(self, request: Request) -> tuple[list[Agent], EvaluationEnvs]:
        """Loads the candidate, then the stored agents among `eval.opponents` and its own, and builds their env."""
        named = filter(
            None, (pinned_folder(each, request.candidate.folder) for each in _named_opponents(request).values())
        )
        folders = [request.candidate.folder, *named, *(candidate.folder for candidate in request.opponents)]
        self._agents = {folder: self._agents.get(folder) or Agent.load(folder) for folder in folders}
        manifest, task = (agent := self._agents[folders[0]]).manifest, request.task
        if (key := envs_key(manifest, request)) not in self._envs:
            self.close()
            factory = env_factory(manifest, request)
            self._envs[key] = EvaluationEnvs(factory, task.eval, manifest.policy_agents, just_one=request.alone)
        envs = self._envs[key]
        envs.wrapper_state, envs.is_sampled = (
            agent.wrapper_state,
            bool(task.eval.opponents) or not task.eval.deterministic,
        )
        return [self._agents[folder] for folder in folders], envs

    def close(self) -> str | None:
        return self._envs.popitem()[1].close() if self._envs else None


def _play(
    request: Request, player: Player, envs: EvaluationEnvs, has_rule: bool = False, stream: str = "actions"
) -> list[EpisodeResult]:
    settings, split, wanted, width = request.task.eval, request.split, request.episodes, 1 if has_rule else envs.width
    if split == "test":
        seed_globals(derive(settings.seed, "actions before the test"))
        pass_over_validation(player, envs, settings)
    played, results = range(wanted.stop) if settings.is_sequential else wanted, []
    for first in range(played.start - played.start % BLOCK, played.stop, BLOCK):
        block = [Episode.of(settings, split, n) for n in range(first, first + BLOCK) if n in played]
        for start in range(0, len(block), width):
            # A policy draws for every row of a block at each step. A rule draws for its own episode alone.
            number = block[start].number if has_rule else first
            seed_globals(derive(env_seed(split, settings.seed, number), stream))
            results += run_episodes(player, envs, block[start : start + width])
    return results[wanted.start - played.start :]


def _named_opponents(request: Request) -> dict[str, str]:
    return {} if request.is_pairing else request.task.eval.opponents


def _play_games(request: Request, agent: Agent, stored: list[Agent], envs: EvaluationEnvs) -> list[EpisodeResult]:
    """`stored` has the agents among its opponents."""
    actions: Any = envs.instance(0).action_space
    sides, named = sides_of(actions), _named_opponents(request)
    by_folder = {each.folder: Contestant.of_agent(each, request.task.eval.deterministic) for each in [agent, *stored]}
    for each in stored:
        require_same_wrappers(agent, each)

    def contestant(reference: str) -> Contestant:
        if folder := pinned_folder(reference, request.candidate.folder):
            return by_folder[folder]
        return Contestant.at_random(actions) if reference == RANDOM else Contestant.of_rule(reference, envs.code)

    def on_every_side(other: Contestant, number: int) -> list[list[EpisodeResult]]:
        players = (seated(own, side, other, actions) for side in sides)
        has_rule = own.is_rule or other.is_rule
        return [_play(request, player, envs, has_rule, f"game {number} {seat}") for seat, player in enumerate(players)]

    own = contestant(request.rule or RANDOM) if request.rule or request.at_random else by_folder[agent.folder]
    others = [*map(contestant, named.values()), *(by_folder[each.folder] for each in request.opponents)]
    games = [on_every_side(other, number) for number, other in enumerate(others)]
    return [
        combined([[side[episode] for side in against] for against in games], list(named), sides)
        for episode in range(len(request.episodes))
    ]


def env_factory(manifest: Manifest, request: Request) -> EnvFactory:
    task = request.task
    env = task.env_under(manifest.env, request.split)
    env = env.replace(wrappers=()) if request.rule else env
    return EnvFactory(env, UserCode(manifest.sources | task.sources, kept=request.candidate.folder))


def envs_key(manifest: Manifest, request: Request) -> str:
    """Requests with the same one can share their envs."""
    task, factory = request.task, env_factory(manifest, request)
    hashes = sorted(source.sha256 for source in factory.code.sources.values())
    env = factory.spec.plain(include={"id", "kwargs", "max_episode_steps", "wrappers", "info_keys"})
    settings = task.eval.plain(include={"seed", "score", "max_episode_steps", "metric", "reduce", "opponents"})
    return store.fingerprint([env, settings, task.procedure, hashes, manifest.policy_agents])


def check_fit(agent: Agent, opponents: list[Agent], envs: EvaluationEnvs, task: Task) -> None:
    envs.check_fit(agent)
    try:
        check_score(task.eval.score, agent.manifest.policy_agents)
    except InputError as error:  # other agents may have that policy
        raise AgentError(str(error)) from None
    for opponent in opponents:
        try:
            envs.check_fit(opponent)
        except AgentError as error:
            raise AgentError(f"its opponent {opponent.folder} cannot play under its wrappers: {error}") from None
