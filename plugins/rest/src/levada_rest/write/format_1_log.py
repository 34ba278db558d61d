"""The log of requests that lies in a spool of journal format 1."""

import hashlib
import json
import uuid
from collections.abc import Iterable

from levada.contract import Context, Stream
from levada.errors import JobError
from levada_rest.write.batches import Batch

_NAME = "deliveries.jsonl"


def report_deliveries(context: Context, stream: Stream, batches: Iterable[Batch]) -> int:
    """Counts the batches and, if the run has such a log, tells the stream what it says."""
    if not (path := context.folder() / _NAME).exists():
        return sum(1 for _ in batches)
    lines = [line for line in path.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]
    try:
        entries = {(entry[0], entry[1]): entry for entry in map(json.loads, lines)}
    except ValueError:
        raise _unusable("is damaged") from None
    for number, batch in enumerate(batches):
        if (entry := entries.get((stream.table, number))) is None:
            continue
        digest, state = entry[2], entry[4]
        if state in ("undelivered", "rejected"):
            continue
        if digest != hashlib.sha256(batch.payload).hexdigest()[:16]:
            raise _unusable("is of other records")
        if state == "in doubt":
            name = repr((context.job, context.run, context.step, stream.table, number, digest))
            key = uuid.UUID(bytes=hashlib.sha256(name.encode()).digest()[:16], version=4)
            stream.log.send(batch.rows, str(key))
        else:
            stream.log.settle(batch.rows, arrived=True)
    return len(entries)


def _unusable(why: str) -> JobError:
    return JobError(
        f"the last run's log of what it delivered {why}. Look at the target; --start-over then "
        "sends every record anew."
    )
