"""How the kit loads a writer's target, and gets between the engine and the writer."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from levada.contract import Context, Receipt, Stream, Transaction, Writer
from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.samples import Record, by_id
from levada_devkit.conformance.suite import Options, altered, require_same
from levada_devkit.conformance.tabular import TabularSuite
from levada_engine import Report
from levada_toolkit.options import build

Commit = Callable[[Transaction], Receipt | None]


class _Pieces:
    """The engine's stream, in small batches, which may end in a fault."""

    def __init__(self, stream: Stream, batches: Iterator[pa.RecordBatch]) -> None:
        self._stream, self._batches = stream, batches

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Intercepted:
    def __init__(self, inner: Transaction, commit: Commit) -> None:
        self.inner, self.abort, self.commit = inner, inner.abort, lambda: commit(inner)


class LoadingSuite(TabularSuite):
    kind = "writer"

    def stored(self) -> list[Record]:
        """What the target holds, in order of `id`, read without the plugin; [] if it is absent."""
        raise NotImplementedError

    @property
    def _writer(self) -> Writer:
        return build(self.tested, self.options())  # type: ignore[no-any-return]

    def _step(self) -> Options:
        return {"name": "target", "write": self.name} | self.options()

    def _load(self, records: list[Record], *more: Options, **request: Any) -> Report:
        return self.run(self._source_step(records), self._step(), *more, **request)

    def _require_stored(self, records: list[Record], when: str) -> None:
        require_same(by_id(self.expected(records)), by_id(self.stored()), when)

    def _in_pieces(
        self, rows: int, fail_after: int | None = None, fail: Callable[[], None] = stand_ins.fail
    ) -> AbstractContextManager[None]:
        tested = self.tested

        def write(writer: Any, transaction: Any, stream: Stream) -> None:
            pieces = stand_ins.in_pieces(stream, rows, fail_after, fail)
            tested.write(writer, transaction, _Pieces(stream, pieces))

        return altered(self.kind, self.name, write=write)

    def _committing(self, commit: Commit) -> AbstractContextManager[None]:
        tested = self.tested

        def begin(writer: Any, context: Context) -> _Intercepted:
            return _Intercepted(tested.begin(writer, context), commit)

        def unwrapping(name: str) -> Callable[..., Any]:
            return lambda *given: getattr(tested, name)(
                *(each.inner if isinstance(each, _Intercepted) else each for each in given)
            )

        return altered(
            self.kind,
            self.name,
            begin=begin,
            write=unwrapping("write"),
            write_direct=unwrapping("write_direct"),
            finish_writes=unwrapping("finish_writes"),
            written_first=unwrapping("written_first"),
            prepared_first=unwrapping("prepared_first"),
            prepare_write=unwrapping("prepare_write"),
            write_state=unwrapping("write_state"),
            update_state=unwrapping("update_state"),
        )
