"""Connects to a cluster, and finds the workers that can run a job."""

import logging
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from attrs import evolve
from distributed import Client, Security

from levada.errors import JobError, LevadaError
from levada.secrets import MASK, conceal
from levada_dask import attempt
from levada_dask.channel import DEADLINE_SECONDS
from levada_dask.security import address_of, security_of
from levada_engine import Report, Request

CONNECT_SECONDS = 10
WAIT_FOR_A_WORKER_SECONDS = 10
_STREAM = re.compile(r"-|/dev/(std(in|out|err)|fd/\d+)")
_clients: dict[str, Client] = {}  # A workflow's tasks share one connection.
_connecting = threading.Lock()
_passed: dict[str | None, set[str]] = {}  # The workers that passed the last check of each file.


def connect(worker: str) -> Client:
    security = None if worker.startswith("tcp://") else security_of()
    address = address_of(worker, security)
    with _connecting:
        if address not in _clients or _clients[address].status != "running":
            if not os.environ.get("LEVADA_DEBUG"):
                logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
            try:
                _clients[address] = Client(
                    address,
                    timeout=CONNECT_SECONDS,
                    set_as_default=False,
                    security=security or Security(require_encryption=False),
                )
            except OSError as error:
                why = re.sub(r"in <.*>: ", "", str(error.__cause__ or error))
                raise LevadaError(
                    f"cannot connect to the scheduler at {address}: {why}. Is it running?"
                ) from error
        return _clients[address]


def workers_of(client: Client) -> set[str]:
    return set(client.sync(client.scheduler.ncores, callback_timeout=DEADLINE_SECONDS))


def able_workers(client: Client, request: Request) -> dict[str, Report]:
    """Each worker checks the job against its own plugins, drivers, variables and connections."""
    deadline = time.monotonic() + WAIT_FOR_A_WORKER_SECONDS
    while not (workers := workers_of(client)):
        if time.monotonic() > deadline:
            raise LevadaError(
                f"the cluster has no workers. Add one with `levada worker {request.worker}`."
            )
        time.sleep(0.1)
    answers = client.run(
        attempt.check,
        request,
        workers=sorted(workers),
        on_error="return",
        callback_timeout=2 * DEADLINE_SECONDS,
    )
    able = {worker: answer for worker, answer in answers.items() if isinstance(answer, Report)}
    _passed[request.file] = set(able)
    if not able:
        raise refusal(answers)
    for report in able.values():
        if piped := next((s.name for s in report.steps if _STREAM.fullmatch(s.where)), None):
            raise JobError(
                f'step "{piped}" uses a standard stream, and a worker has its own. '
                "Name a file, or run this job with `--worker local`."
            )
        # A parameter that fills a secret option is a secret here too.
        for name, value in (request.inherited | request.params).items():
            if isinstance(value, str) and "${" not in value and MASK in str(report.params[name]):
                conceal(value)
    return able


def candidates(client: Client, request: Request) -> set[str]:
    """A workflow has had its jobs checked. Where all workers passed, a slice need not ask again."""
    if request.parent and (workers := workers_of(client)) and workers == _passed.get(request.file):
        return workers
    return set(able_workers(client, evolve(request, action="check")))


def refusal(errors: Mapping[str, Exception]) -> LevadaError:
    reasons, invalid = defaultdict(list), True
    for worker, error in sorted(errors.items()):
        reason = str(error) or repr(error)
        if "No module named 'levada" in reason:  # Dask passes on only the text of this one.
            reason = "Levada is not installed with its `dask` extra."
        else:
            invalid &= isinstance(error, JobError)
        reasons[reason].append(worker)
    lines = [f"On {', '.join(workers)}: {reason}" for reason, workers in reasons.items()]
    return (JobError if invalid else LevadaError)(
        "\n".join(["no worker can run this job.", *lines])
    )
