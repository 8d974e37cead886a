"""Plays a stored agent on seeded episodes. An episode's score depends on the agent, task and number alone."""

from functools import partial
from pathlib import Path

from pipeline import store
from pipeline.agent.agent import Agent
from pipeline.agent.mapping import check_score
from pipeline.agent.policy import PolicyRunner
from pipeline.envs.make import EnvFactory
from pipeline.errors import AgentError, InputError
from pipeline.evaluation.envs import Arena, RandomActor
from pipeline.evaluation.players import Match
from pipeline.evaluation.score_cache import BLOCK, EpisodeResult, Request
from pipeline.seeds import derive, env_seed, globals_preserved, seed_globals
from pipeline.spec import Task
from pipeline.usercode import UserCode


class Evaluator:
    """Answers requests. It keeps only the latest agents and envs, so its memory stays flat."""

    def __init__(self) -> None:
        self._agents: dict[Path, Agent] = {}
        self._arena: Arena | None = None

    def __call__(self, request: Request) -> list[EpisodeResult]:
        with globals_preserved():
            folders = [candidate.folder for candidate in (request.candidate, *request.opponents)]
            self._agents = {folder: self._agents.get(folder) or Agent.load(folder) for folder in folders}
            agent, *opponents = (self._agents[folder] for folder in folders)
            arena = self._arena_for(agent, request.task)
            root, wanted = request.task.eval.seed, request.episodes
            if agent.is_multi_agent:
                play = Match(arena, agent, opponents, request.at_random).play
            else:
                actor = PolicyRunner(agent.policy, BLOCK)
                play = partial(arena.play, RandomActor(agent.policy) if request.at_random else actor)
            outcomes = []
            for first in range(wanted.start - wanted.start % BLOCK, wanted.stop, BLOCK):
                seed_globals(derive(env_seed(request.split, root, first), "actions"))
                numbers = (number for number in range(first, first + BLOCK) if number in wanted)
                outcomes += play({number: env_seed(request.split, root, number) for number in numbers})
            return outcomes

    def _arena_for(self, agent: Agent, task: Task) -> Arena:
        """The task's env, under the agent's own wrappers."""
        manifest = agent.manifest
        conditions = {"id": task.id, "kwargs": task.kwargs, "max_episode_steps": task.max_episode_steps}
        sources = {key: source for key, source in manifest.sources.items() if key != task.id} | task.sources
        factory = EnvFactory(manifest.env.model_copy(update=conditions), UserCode(sources, kept=agent.folder))
        hashes = sorted(source.sha256 for source in sources.values())
        key = store.fingerprint([task.key, factory.spec.plain(include={"wrappers", "info_keys"}), hashes])
        if self._arena is None or self._arena.key != key:
            self.close()
            self._arena = Arena(key, factory, task)
        self._arena.check_fit(agent)
        try:
            check_score(task.eval.score, manifest.policy_agents)
        except InputError as error:  # other agents may have that policy
            raise AgentError(str(error)) from None
        return self._arena

    def close(self) -> None:
        if self._arena:
            self._arena.close()
        self._arena = None
