"""Plays a stored agent on seeded episodes. An episode's score depends on the agent, task and number alone."""

from pathlib import Path
from typing import Any

from pipeline.agent.agent import Agent
from pipeline.agent.manifest import Manifest
from pipeline.agent.mapping import check_score
from pipeline.envs.make import EnvFactory
from pipeline.errors import AgentError, InputError
from pipeline.evaluation.baseline import pinned_folder
from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.episodes import Episode, pass_over_validation, run_episodes
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult, ReplayRequest, Request, RuleRequest
from pipeline.evaluation.scoring import Seating
from pipeline.evaluation.traces import recording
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
            agents, envs = self.prepare(request)
            if not isinstance(request, RuleRequest):  # whose env lacks the candidate's wrappers
                check_fit(agents[0], envs, request.task)
            for opponent in agents[1:]:
                envs.check_fit(opponent, f"its opponent {opponent.folder} cannot play under its wrappers: ")
            scoring, env = envs.scoring, envs.instance(0)
            played = [_play(request, seating, envs) for seating in scoring.seatings(request, agents, env, envs.code)]
            return [scoring.result(plays, request, env) for plays in zip(*played, strict=True)]

    def prepare(self, request: Request) -> tuple[list[Agent], EvaluationEnvs]:
        """Loads the candidate, then the stored agents among `eval.opponents` and its own, and builds their env."""
        named = (pinned_folder(each, request.candidate.folder) for each in request.named_opponents.values())
        folders = [request.candidate.folder, *filter(None, named), *(each.folder for each in request.opponents)]
        self._agents = {folder: self._agents.get(folder) or Agent.load(folder) for folder in folders}
        manifest, task = (agent := self._agents[folders[0]]).manifest, request.task
        if (key := envs_key(manifest, request)) not in self._envs:
            self.close()
            factory, just_one = env_factory(manifest, request), isinstance(request, ReplayRequest)
            self._envs[key] = EvaluationEnvs(factory, task.eval, manifest.policy_agents, just_one)
        envs = self._envs[key]
        envs.wrapper_state, envs.is_sampled = agent.wrapper_state, not task.eval.deterministic
        return [self._agents[folder] for folder in folders], envs

    def close(self) -> str | None:
        return self._envs.popitem()[1].close() if self._envs else None


def _play(request: Request, seating: Seating, envs: EvaluationEnvs) -> list[EpisodeResult]:
    player, has_rule, stream = seating
    settings, split, wanted = request.task.eval, request.split, request.episodes
    width = 1 if has_rule or request.is_traced else envs.width
    if split == "test":
        seed_globals(derive(settings.seed, "actions before the test"))
        pass_over_validation(player, envs, settings)
    played, results = range(wanted.stop) if settings.is_sequential else wanted, list[Any]()
    for first in range(played.start - played.start % BLOCK, played.stop, BLOCK):
        block = [Episode.of(settings, split, n) for n in range(first, first + BLOCK) if n in played]
        for start in range(0, len(block), width):
            # A policy draws for every row of a block at each step. A rule draws for its own episode alone.
            number = block[start].number if has_rule else first
            seed_globals(derive(env_seed(split, settings.seed, number), stream))
            if request.is_traced:
                with recording(envs.instance(0)) as recorder:
                    (result,) = run_episodes(player, envs, [block[start]], recorder.note_sensors)
                    results.append(recorder.trace(result.score))
            else:
                results += run_episodes(player, envs, block[start : start + width])
    return results[wanted.start - played.start :]


def env_factory(manifest: Manifest, request: Request) -> EnvFactory:
    task = request.task
    env = task.env_under(manifest.env, request.split)
    env = env.replace(wrappers=env.sensors) if isinstance(request, RuleRequest) else env
    return EnvFactory(env, UserCode(manifest.sources | task.sources, kept=request.candidate.folder))


def envs_key(manifest: Manifest, request: Request) -> str:
    """Returns a key such that requests with the same key can share their envs."""
    task, factory = request.task, env_factory(manifest, request)
    hashes = sorted(source.sha256 for source in factory.code.sources.values())
    env = factory.spec.plain(include={"id", "kwargs", "max_episode_steps", "wrappers", "info_keys"})
    settings = task.eval.plain(
        include={"seed", "score", "max_episode_steps", "metric", "reduce", "opponents", "constraints"}
    )
    return store.fingerprint([env, settings, task.procedure, hashes, manifest.policy_agents])


def check_fit(agent: Agent, envs: EvaluationEnvs, task: Task) -> None:
    envs.check_fit(agent)
    try:
        check_score(task.eval.score, agent.manifest.policy_agents)
    except InputError as error:  # other agents may have that policy
        raise AgentError(str(error)) from None
