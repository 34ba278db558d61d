"""How far a load with `commit_every` has come, so that a resumed run goes on from there."""

from hashlib import sha256

from attrs import asdict, frozen

from levada.contract import Stream
from levada.errors import LevadaError
from levada_sql.database import Name
from levada_sql.load.session import Step
from levada_sql.load.state import State
from levada_toolkit.forms import native_text
from levada_toolkit.strings import content, side_by_side

_DIGEST_BYTES = 8


@frozen
class Mark:
    run: str = ""
    records: str = ""  # A digest of the first `rows` of them, in order.
    rows: int = 0
    written: int = 0
    position: str = ""  # Of the last row. Rows are numbered without those that did not fit.


class Progress:
    def __init__(
        self, step: Step, name: Name, stream: Stream, every: int, repeatable: bool
    ) -> None:
        """To be made before the stream is fitted to the table."""
        self._step, self._name, self._stream = step, name, stream
        self._key = f"progress:{step.context.job}:{step.context.step}:{stream.table}"
        self.start, self._every = Mark(step.context.run), every
        db, saved = step.session.db, Mark()
        with step.optional():
            mark = Mark(**State(db, name).get(self._key) or {})
            if mark.run == self.start.run and db.exists(name) and db.has_rows(db.qualified(name)):
                saved = mark
        self.resumed = bool(saved.rows)
        self._digests = b"" if repeatable else _digests(stream, every)
        if self.resumed and not repeatable:
            self.start = saved
            if self._digest(saved.rows) != saved.records:
                raise self._changed("the records are not the same, or not in the same order")

    def _digest(self, rows: int) -> str:
        commits = -(-rows // self._every)
        return self._digests[(commits - 1) * _DIGEST_BYTES : commits * _DIGEST_BYTES].hex()

    def verify(self, rows: int) -> None:
        """Once `rows` have been handed over, and before any is sent."""
        last = self.start.rows
        if last and (rows < last or self._stream.position(last - 1) != self.start.position):
            raise self._changed("other records fit the table than before")

    def _changed(self, cause: str) -> LevadaError:
        return LevadaError(
            f"cannot go on after the {self.start.written:,} rows that are in {self._name}: "
            f"{cause}. Delete those rows and run the job with --start-over, or use `mode: upsert`."
        )

    def save(self, rows: int, written: int) -> None:
        """Takes the counts of this attempt."""
        if rows:
            rows, written = self.start.rows + rows, self.start.written + written
            position = self._stream.position(rows - 1)
            mark = Mark(self.start.run, self._digest(rows), rows, written, position)
            self._step.remember(self._name, self._key, asdict(mark), required=True)


def _digests(stream: Stream, every: int) -> bytes:
    """Of all the records up to each commit. Those after it may be put right meanwhile."""
    names, found, rows = stream.schema.names, bytearray(), 0
    digest = sha256(repr(names).encode())
    for batch in stream.scan(names) if names else ():
        cells = [native_text(values).fill_null("\1") for values in batch.columns]
        texts = side_by_side([*cells, ""], "\0")
        while len(texts):
            part = texts[: every - rows % every]
            texts, rows = texts[len(part) :], rows + len(part)
            digest.update(content(part))
            if rows % every == 0:
                found += digest.digest()[:_DIGEST_BYTES]
    return bytes(found + digest.digest()[:_DIGEST_BYTES])
