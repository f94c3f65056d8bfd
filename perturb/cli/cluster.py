"""Sending joblib's tasks to a Dask cluster."""

import _thread
import asyncio
import logging
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import joblib

from perturb._messages import install_command
from perturb._signals import handling, interrupt

_PATIENCE = 10.0  # seconds to wait for the scheduler, and again for a first worker
_PATIENCE_MIDWAY = 60.0  # for a worker to come back, once all have gone
_NO_SCHEDULER = "its scheduler went away"


@contextmanager
def on_cluster(address: str) -> Iterator[None]:
    """Run the tasks started inside on the Dask scheduler at `address`."""
    try:
        import distributed
    except ImportError:
        raise ValueError(f"--scheduler needs Dask: {install_command('dask')}") from None
    # Dask logs a traceback for each failure that is reported here in a line, even as it shuts
    # down. Its loggers' levels come from its configuration, so each one is set.
    for name in ("asyncio", "tornado", *logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("asyncio", "distributed", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL)

    async def greet() -> None:
        # A Client waits for ever on a port that takes the call and stays silent.
        tls = distributed.Security().get_connection_args("client")  # from Dask's configuration
        async with (
            asyncio.timeout(_PATIENCE),
            distributed.rpc(address, connection_args=tls) as scheduler,
        ):
            await scheduler.identity()

    try:
        asyncio.run(greet())
        client = distributed.Client(address, timeout=_PATIENCE)
    except (OSError, ValueError, TypeError) as error:  # the last, for TLS with no certificates
        raise ValueError(
            f"--scheduler {address} cannot be reached ({str(error) or 'no answer'}): start one "
            "with `dask scheduler`, and give the address that it prints. For tls://, name the "
            "certificates in Dask's configuration"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise ValueError(
                f"--scheduler {address} has no workers: start some with `dask worker {address}`"
            ) from None
        if sum(client.nthreads().values()) == 1:
            warnings.warn("the cluster has one thread, so joblib runs the tasks here", stacklevel=1)
        with _watched(client, address), joblib.parallel_config(backend="dask", client=client):
            yield


@contextmanager
def _watched(client: Any, address: str) -> Iterator[None]:
    """Raise an error if the cluster can no longer finish: joblib itself would wait for ever."""
    finished = threading.Event()
    faults: list[str] = []

    def watch() -> None:
        last_worker = time.monotonic()
        while not faults and not finished.wait(0.5):
            if (workers := _count_workers(client)) is None:
                faults.append(_NO_SCHEDULER)
            elif workers:
                last_worker = time.monotonic()
            if time.monotonic() - last_worker > _PATIENCE_MIDWAY:
                faults.append("all its workers went away")
            if any(future.status == "error" for future in list(client.futures.values())):
                faults.append("one task kept killing workers, perhaps by running out of memory")
        if faults and not finished.is_set():
            _thread.interrupt_main(signal.SIGTERM)  # a background job would ignore SIGINT

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        with handling(interrupt, signal.SIGTERM):
            watcher.start()
            yield
    except (KeyboardInterrupt, Exception) as error:
        finished.set()
        # Between two looks of the watcher, a lost scheduler can surface as almost any error.
        if not (faults or isinstance(error, CancelledError) or _count_workers(client) is None):
            raise
        fault = faults[0] if faults else _NO_SCHEDULER
        raise ConnectionError(
            f"the cluster at {address} failed: {fault}. The same command resumes the run"
        ) from None
    finally:
        finished.set()
        watcher.join(_PATIENCE)


def _count_workers(client: Any) -> int | None:
    """How many workers the scheduler has, or None if it has gone."""
    try:
        return len(client.nthreads()) if client.status == "running" else None
    except (OSError, RuntimeError, AttributeError):
        return None
