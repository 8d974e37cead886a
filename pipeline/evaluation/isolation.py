"""Decides in which process episodes are played, so that no other instance and no earlier request affects them."""

import os
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from pipeline.agent.manifest import read_manifest
from pipeline.envs.closing import CLOSE_SECONDS
from pipeline.envs.stalls import watch_for_stalls
from pipeline.errors import PipelineError
from pipeline.evaluation.evaluator import Evaluator, env_factory, envs_key
from pipeline.evaluation.score_cache import EpisodeResult, ReplayRequest, Request
from pipeline.processes import Child, in_fork, nearest_server


class IsolatingEvaluator:
    """Plays ordinary envs in this process, and others in a child. The request None closes them."""

    def __init__(self) -> None:
        self._here = Evaluator()
        self._child: Child | None = None
        self._key: str | None = None  # of the envs that the child can go on using
        self._server = ExitStack()
        self._address: str | None = None
        self.closing_fault: str | None = None

    def __call__(self, request: Request | None) -> list[EpisodeResult]:
        if request is None:
            self.close()
            return []
        try:
            if isinstance(request, ReplayRequest) or request.task.needs_isolation:
                return self._in_child(request)
            self._close_child()
            return self._here(request)
        except BaseException:
            self._close_envs()  # this process may be about to be ended, and a simulator may hold a licence
            raise

    def _in_child(self, request: Request) -> list[EpisodeResult]:
        key = envs_key(read_manifest(request.candidate.folder)[0], request)
        if self._child is None or isinstance(request, ReplayRequest) or key != self._key:
            self._close_envs()
            self._address = self._address or self._server.enter_context(nearest_server([__name__]))
            self._child = Child(self._address, _Host())
        results, is_reusable = self._child.call(request)
        self._key = key if is_reusable else None
        return results

    def _close_child(self) -> None:
        if self._child:
            with self._child, suppress(PipelineError):
                self.closing_fault = self._child.call(None, timeout=CLOSE_SECONDS + 2) or self.closing_fault
            self._child = None

    def _close_envs(self) -> None:
        self.closing_fault = self._here.close() or self.closing_fault
        self._close_child()

    def close(self) -> None:
        self._close_envs()
        self._server.close()
        self._address = None


class _Host:
    """Answers requests in the child. It plays a sequential env in a fork if it can, so the original stays unused."""

    def __init__(self) -> None:
        self._evaluator = Evaluator()
        self._can_fork: bool | None = None

    def __call__(self, request: Request | None) -> tuple[list[EpisodeResult], bool] | str | None:
        if request is None:
            return self._evaluator.close()
        os.environ.update(request.task.variables)
        if (is_replay := isinstance(request, ReplayRequest)) or not request.task.eval.is_sequential:
            return self._evaluator(request), not is_replay
        if self._can_fork is None:
            self._can_fork = request.task.instances != "one" and self._is_all_in_memory(request)
        if self._can_fork:
            return in_fork(partial(self._play_in_fork, request)), True
        return self._evaluator(request), False

    def _play_in_fork(self, request: Request) -> list[EpisodeResult]:
        watch_for_stalls()
        return self._evaluator(request)

    def _is_all_in_memory(self, request: Request) -> bool:
        """Builds the env. Forks would share its open files, connections and processes, and would lack its threads."""
        watch_for_stalls()  # with a thread of its own
        process, folder = psutil.Process(), request.candidate.folder
        files = process.num_fds()
        env_factory(read_manifest(folder)[0], request).import_code()  # libraries start idle threads
        threads = process.num_threads()
        self._evaluator.prepare(request)
        return process.num_fds() == files and process.num_threads() == threads and not process.children()


evaluate = IsolatingEvaluator()  # each of a pool's children has its own
