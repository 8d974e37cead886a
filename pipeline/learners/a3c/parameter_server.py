"""In the job's process, applies each worker's gradient as it comes, and replaces workers that die."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.errors import NotFinite, PipelineError, RunError, Warn
from pipeline.learners.a3c.worker import Report, Worker, open_shared_gradients
from pipeline.learners.build import Learner
from pipeline.processes import Child, nearest_server, ready_among
from pipeline.seeds import derive

log = logging.getLogger(__name__)

RESTARTS = 3  # of each worker
_WAIT_SECONDS, _CLOSE_SECONDS = 0.5, 2.0


@contextmanager
def asynchronous_updates(learner: Learner, steps: int, warn: Warn) -> Iterator[Callable[[], None]]:
    """Starts the workers, and yields a function that waits briefly for gradients and applies those that have come."""
    model: Any = learner.model
    total, _ = model._setup_learn(steps, reset_num_timesteps=False)
    model._last_obs = None  # this process plays no env

    def apply_gradients() -> None:
        ready = ready_among([worker.child for worker in workers], _WAIT_SECONDS)
        for worker in workers:
            if worker.child in ready and (report := worker.receive()):  # its gradient is now in place
                model.num_timesteps += report.steps
                model._update_current_progress_remaining(model.num_timesteps, total)
                _update(learner, report)
                worker.ask()

    with ExitStack() as stack:
        address = stack.enter_context(nearest_server([Worker.__module__, "torch._dynamo"]))
        folder = Path(stack.enter_context(TemporaryDirectory(dir=Path(address).parent)))
        started = (RemoteWorker(learner, number, address, folder, warn) for number in range(learner.spec.workers))
        workers = [stack.enter_context(closing(worker)) for worker in started]
        yield apply_gradients
    model.policy.zero_grad()


def _update(learner: Learner, report: Report) -> None:
    model: Any = learner.model
    model._n_updates += 1
    rate = 0.0
    for each in learner.learners.values():
        rate = each.model.lr_schedule(model._current_progress_remaining)
        for group in each.model.policy.optimizer.param_groups:
            group["lr"] = rate
        each.model.policy.optimizer.step()
    model.ep_info_buffer.extend(report.episodes)
    model.ep_success_buffer.extend(report.successes)
    shared = {"learning_rate": rate, "n_updates": model._n_updates}
    for key, value in report.metrics.items():
        model.logger.record(key, shared.get(key.rpartition("/")[2], value))


class RemoteWorker:
    """The parameter server's end of one worker: its shared memory, and its current process."""

    def __init__(self, learner: Learner, number: int, address: str, folder: Path, warn: Warn) -> None:
        self._learner, self._number, self._address, self._warn = learner, number, address, warn
        self._file, self._deaths = folder / str(number), 0
        self._shared = open_shared_gradients(learner, self._file)
        self._start()

    def _start(self) -> None:
        spec, step = self._learner.spec, self._learner.model.num_timesteps
        self.seed = derive(spec.seed, f"worker {self._number}, life {self._deaths}, from step {step}")
        worker = Worker(spec.replace(seed=self.seed), self._learner.code, self._file, self._shared.layout)
        self.child = Child(self._address, worker)
        log.info("Worker %d is process %s.", self._number, self.child.pid)
        self.ask()

    def ask(self) -> None:
        self._shared.write_weights()
        self.child.ask(False)

    def receive(self) -> Report | None:
        """Returns the worker's report, or None if the worker has failed and a new one has been started."""
        try:
            report = self.child.answer()
        except NotFinite as error:  # a new worker would only hide the env's fault
            raise NotFinite(f"in worker {self._number}, {error}") from None
        except PipelineError as error:
            self._replace(error)
            return None
        self._shared.read_gradients(report.without_gradient)
        return report

    def _replace(self, error: PipelineError) -> None:
        self.child.close()
        self._deaths += 1
        what = f"worker {self._number} failed at step {self._learner.model.num_timesteps:,}"
        log.error("The %s: %s%s", what, error, error.__cause__ or "")
        if self._deaths > RESTARTS:
            raise RunError(f"{what}, after {RESTARTS} restarts: {error}") from None
        self._warn(f"{what}, and was restarted ({self._deaths} of {RESTARTS}). job.log has more: {error}")
        self._start()

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        with suppress(PipelineError, OSError):
            self.child.ask(True)
            while self.child.ready(max(0, deadline - time.monotonic())) and self.child.answer():
                pass  # a gradient that came too late
        self.child.close()
