"""Plays a stored agent on seeded episodes. An episode's score depends on the agent, task and number alone."""

from pathlib import Path

from pipeline import store
from pipeline.agent.agent import Agent
from pipeline.agent.mapping import check_score
from pipeline.envs.make import EnvFactory
from pipeline.errors import AgentError, InputError
from pipeline.evaluation.envs import EvaluationEnvs
from pipeline.evaluation.episodes import Episode, run_episodes
from pipeline.evaluation.players import player_for
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult, Request
from pipeline.seeds import derive, env_seed, globals_preserved, seed_globals
from pipeline.spec import Task
from pipeline.usercode import UserCode


class Evaluator:
    """Answers requests. It keeps only the latest agents and envs, so its memory stays flat."""

    def __init__(self) -> None:
        self._agents: dict[Path, Agent] = {}
        self._envs: dict[str, EvaluationEnvs] = {}

    def __call__(self, request: Request) -> list[EpisodeResult]:
        with globals_preserved():
            folders = [candidate.folder for candidate in (request.candidate, *request.opponents)]
            self._agents = {folder: self._agents.get(folder) or Agent.load(folder) for folder in folders}
            agent, *opponents = (self._agents[folder] for folder in folders)
            envs = self._envs_for(agent, request.task)
            _check_fit(agent, opponents, envs, request.task)
            player = player_for(agent, request.task.eval, opponents, request.at_random)
            root, wanted, results = request.task.eval.seed, request.episodes, []
            for first in range(wanted.start - wanted.start % BLOCK, wanted.stop, BLOCK):
                seed_globals(derive(env_seed(request.split, root, first), "actions"))
                numbers = (number for number in range(first, first + BLOCK) if number in wanted)
                results += run_episodes(player, envs, [Episode(n, env_seed(request.split, root, n)) for n in numbers])
            return results

    def _envs_for(self, agent: Agent, task: Task) -> EvaluationEnvs:
        """The task's env, under the agent's own wrappers."""
        manifest = agent.manifest
        conditions = {"id": task.id, "kwargs": task.kwargs, "max_episode_steps": task.max_episode_steps}
        sources = {key: source for key, source in manifest.sources.items() if key != task.id} | task.sources
        factory = EnvFactory(manifest.env.replace(**conditions), UserCode(sources, kept=agent.folder))
        hashes = sorted(source.sha256 for source in sources.values())
        own = factory.spec.plain(include={"wrappers", "info_keys"})
        if (key := store.fingerprint([task.key, own, hashes, manifest.policy_agents])) not in self._envs:
            self.close()
            self._envs[key] = EvaluationEnvs(factory, task.eval, manifest.policy_agents)
        return self._envs[key]

    def close(self) -> None:
        if self._envs:
            self._envs.popitem()[1].close()


def _check_fit(agent: Agent, opponents: list[Agent], envs: EvaluationEnvs, task: Task) -> None:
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


evaluate = Evaluator()  # each of a pool's children has its own
