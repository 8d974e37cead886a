"""Connects to a Dask cluster, or starts one in this process."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Client, LocalCluster

from pipeline.errors import InputError, Problem, collecting, describe

_KEY, _CONNECT_SECONDS = "hydra.launcher.address", 10


@contextmanager
def connected(address: str | None, local_slots: int = 1) -> Iterator[Client]:
    """Yields a client, with the TLS settings of Dask's own configuration. A local cluster's only worker is a thread."""
    with ExitStack() as stack:
        if not address:
            logging.getLogger("distributed").setLevel(logging.CRITICAL)
        place = address or stack.enter_context(
            LocalCluster(
                n_workers=1,
                threads_per_worker=local_slots,
                processes=False,
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                worker_dashboard_address="127.0.0.1:0",
            )
        )
        try:
            client = Client(place, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            fix = "Check the address, and for tls:// the certificates in Dask's configuration."
            raise InputError.of(_KEY, f"no Dask scheduler answers at {address}: {describe(error)} {fix}") from None
        yield stack.enter_context(client)


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """Returns what the scheduler knows of each worker, by address."""
    return client.scheduler_info(n_workers=-1).get("workers", {})


def address_problems(address: str) -> list[Problem]:
    problems: list[Problem] = []
    with collecting(problems), connected(address):
        pass
    return problems


def count_slots(address: str) -> int:
    with connected(address) as client:
        return sum(worker["nthreads"] for worker in workers_of(client).values())
