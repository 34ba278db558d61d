"""Writes rows as a table's data files: one for each partition, in flat memory."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context
from levada_toolkit.columns import row_groups
from levada_toolkit.datasets.grouping import Groups
from levada_toolkit.lakes.model import Draft, Written
from levada_toolkit.lakes.values import key_of
from levada_toolkit.streams import scratch_file
from levada_toolkit.threads import ahead, ordered_map

_FILE_BYTES = 128 << 20
_GROUP_ROWS, _GROUP_BYTES = 65_536, 16 << 20
_DICTIONARY_BYTES = 64 << 10


def is_own_file(path: str) -> bool:
    """Whether a load has written this file, be it one that was killed before its commit."""
    return bool(re.search(r"(^|/)(levada-[\da-f-]+\.parquet$|_levada/)", path))


class Output:
    """The files' names sort by `order`. Without a draft, as in a dry run, the rows go nowhere."""

    def __init__(
        self, context: Context, draft: Draft | None, order: int = 0, folder: str | None = None
    ) -> None:
        self._context, self._draft, self._folder = context, draft, folder
        self.files: list[Written] = []
        self._begun: list[str] = []
        self._name = f"levada-{order:014x}-{os.urandom(6).hex()}"
        self._numbers = count()

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        filled = (batch for batch in batches if len(batch))
        if (first := next(filled, None)) is None or not (draft := self._draft):
            for _ in filled:
                pass
            return
        if draft.partitions(first[:1]):
            self._write_partitions(draft, chain([first], filled))
            return
        groups = row_groups(map(draft.stored, chain([first], filled)), _GROUP_ROWS, _GROUP_BYTES)
        with closing(ahead(groups, 1)) as made:
            self.files += self._write(draft, (), made)

    def _write_partitions(self, draft: Draft, batches: Iterable[pa.RecordBatch]) -> None:
        numbers, partitions = dict[Any, int](), list[list[pa.Scalar]]()

        def numbered(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = list(draft.partitions(batch).values())
            encoded = key_of(columns).dictionary_encode("encode")
            rows, keys = pc.inverse_permutation(encoded.indices), encoded.dictionary.to_pylist()
            for at, key in enumerate(keys):
                if numbers.setdefault(key, len(numbers)) == len(partitions):
                    partitions.append([each.take(rows[at : at + 1])[0] for each in columns])
            own = pa.array(map(numbers.__getitem__, keys), pa.int32()).take(encoded.indices)
            return draft.stored(batch).add_column(0, "", own)

        def write(share: list[int]) -> list[Written]:
            written = list[Written]()
            for number, rows in groups.of(share):
                stored = (batch.remove_column(0) for batch in rows())
                cut = row_groups(stored, _GROUP_ROWS, _GROUP_BYTES)
                written += self._write(draft, partitions[number], cut)
            return written

        with scratch_file(self._context) as file:
            groups = Groups(file, map(numbered, batches))
            with closing(ordered_map(write, groups.shares())) as shares:
                self.files += chain.from_iterable(shares)

    def _write(
        self, draft: Draft, partition: Sequence[pa.Scalar], groups: Iterator[pa.Table]
    ) -> Iterator[Written]:
        import pyarrow.parquet as pq

        for first in groups:
            name = f"{self._name}-{next(self._numbers):06}.parquet"
            path = draft.data_path(name, partition)
            if self._folder:
                path = draft.root + self._folder + path.removeprefix(draft.root)
            self._begun.append(path)
            with draft.store.create(path) as file:
                with pq.ParquetWriter(
                    file,
                    first.schema,
                    dictionary_pagesize_limit=_DICTIONARY_BYTES,
                    store_decimal_as_integer=True,
                    store_schema=False,
                    write_page_checksum=True,
                    **draft.parquet_options,
                ) as writer:
                    for group in chain([first], groups):
                        self._context.sleep(0)
                        writer.write_table(group)
                        if file.tell() >= _FILE_BYTES:
                            break
                size, footer = file.tell(), writer.writer.metadata
            yield Written(path, footer.num_rows, draft.describe(path, size, partition, footer))

    def discard(self) -> None:
        while self._draft and self._begun:
            self._draft.store.remove(self._begun.pop(), self._draft.root)
        self.files = []
