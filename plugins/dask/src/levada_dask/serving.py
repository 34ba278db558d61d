"""Runs a Dask scheduler or worker until it is stopped."""

import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import dask.config
from distributed import Scheduler, Security, Worker
from distributed.utils import get_ip

from levada.errors import JobError, LevadaError
from levada_dask.security import HOW_TO_SET_UP, address_of

LOOPBACK, SCHEDULER_PORT = "127.0.0.1", 8786
JOIN_SECONDS = 30
_SETTINGS: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def serve(
    scheduler: str | None,
    host: str | None,
    port: int | None,
    threads: int | None,
    security: Security | None,
) -> None:
    address = scheduler and address_of(scheduler, security)
    joined = address and urlsplit(address).hostname
    for name in (host, joined):
        if name and not (security or _is_loopback(name)):
            raise JobError(
                f"{name} is not a loopback address, and whoever reaches a cluster can run any code "
                f"on it. Set up TLS: --tls-ca-file, --tls-cert and --tls-key, or {HOW_TO_SET_UP}."
            )
    if threads and not address:
        raise JobError("--threads is for a worker. Give the address of the scheduler to join.")
    options = {
        # A worker listens only on the interface that leads to its scheduler.
        "host": host or (get_ip(joined) if joined and security else LOOPBACK),
        "port": port if address or port is not None else SCHEDULER_PORT,
        "protocol": "tls" if security else "tcp",
        "security": security or Security(require_encryption=False),
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    for logger in () if os.environ.get("LEVADA_DEBUG") else ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    # As in `levada run`: threads hand the GIL over at every Arrow call.
    sys.setswitchinterval(0.0005)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with dask.config.set(_SETTINGS), suppress(KeyboardInterrupt):
        asyncio.run(_serve(address, threads, options))
    # A job's thread cannot be made to end. Its caller resumes it elsewhere, as after a kill.
    os._exit(0)


async def _serve(scheduler: str | None, threads: int | None, options: dict[str, Any]) -> None:
    node: Any
    if scheduler:
        # Jobs spill by themselves; Dask would only pause a worker that looks full.
        node = Worker(
            scheduler, nthreads=threads, memory_limit=0, death_timeout=JOIN_SECONDS, **options
        )
    else:
        node = Scheduler(**options)
    try:
        await node
    except (OSError, RuntimeError) as error:
        what = f"join the scheduler at {scheduler}" if scheduler else "start the scheduler"
        raise LevadaError(f"cannot {what}: {error.__cause__ or error}") from error
    node.http_server.stop()  # Dask opens it even with no dashboard.
    print(
        f"Worker {node.address} has joined {scheduler}, for {node.state.nthreads} jobs at once."
        if scheduler
        else f"Scheduler at {node.address}\nAdd a worker with: levada worker {node.address}",
        flush=True,
    )
    await node.finished()
    if scheduler:
        raise LevadaError(f"the scheduler at {scheduler} has gone.")
