"""Messages between a caller and the one attempt that runs its job on a worker."""

import pickle
from contextlib import suppress
from typing import Any

from distributed import Client, Future, Queue

BULK_BYTES = 64_000
DEADLINE_SECONDS = 60


class Channel:
    """A one-way Dask queue. It leads through the scheduler, so bulk takes a direct way."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._queue = client, Queue(name, client)

    def send(self, message: Any, bulk_on: str | None = None) -> None:
        """`bulk_on` is the worker that holds a large message until it is fetched."""
        data: Any = pickle.dumps(message)
        if bulk_on and len(data) > BULK_BYTES:
            (data,) = self._client.scatter(
                [data], workers=[bulk_on], direct=True, hash=False, timeout=DEADLINE_SECONDS
            )
        self._queue.put(data, callback_timeout=DEADLINE_SECONDS)

    def receive(self, seconds: float) -> Any:
        """None if nothing came in that time."""
        try:
            data = self._queue.get(timeout=seconds, callback_timeout=seconds + DEADLINE_SECONDS)
        except TimeoutError:
            return None
        if isinstance(data, Future):
            data = self._client.gather(data, direct=True)
        return pickle.loads(data)

    def close(self) -> None:
        with suppress(OSError):
            self._queue.close()


def channels(client: Client, key: str) -> tuple[Channel, Channel]:
    """For a task's calls, and for the replies to them."""
    return Channel(client, f"{key}-calls"), Channel(client, f"{key}-replies")


def is_assigned(client: Client, key: str, worker: str) -> bool:
    """False once the caller has let go of the task, or the scheduler has given up the worker."""
    try:
        found = client.sync(
            client.scheduler.processing, workers=[worker], callback_timeout=DEADLINE_SECONDS
        )
    except KeyError:
        return False
    return key in found[worker]
