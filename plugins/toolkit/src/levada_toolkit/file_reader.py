"""The base of readers of a file format: any storage, globs and compression."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
from attrs import frozen

from levada.contract import Batch, Context, Entry, Item, Reader, Split
from levada.errors import LevadaError
from levada.options import option
from levada_toolkit.json_arrow import python_batch
from levada_toolkit.values import Location

FILE_NAME = "_file_name"


@frozen
class FileReader(Reader):
    """A subclass implements `decode`."""

    path: Location = option(help="A file, folder, glob or URL; `-` is standard input.")
    storage: dict[str, Any] = option({}, help="Options of the path's storage.")
    include_file_name: bool = option(False, help=f"Add the field `{FILE_NAME}`.")

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        """Read one file. `name` is for positions: `Batch(records, f"{name}, line", first)`."""
        raise NotImplementedError

    def check(self, context: Context) -> None:
        context.storage(self.path, self.storage)

    def connect(self, context: Context) -> None:
        self.splits(context)

    def splits(self, context: Context) -> Sequence[Split]:
        entries = context.storage(self.path, self.storage).find(context, self.path)
        if not entries:
            raise LevadaError(f"there is no file at {self.path}.")
        return [Split(entry.path, list(entry), entry.version) for entry in entries]

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        entry = Entry(*split.spec)
        name = entry.path.rpartition("/")[2]
        with context.storage(self.path, self.storage).open(context, entry) as file:
            for item in self.decode(context, file, name):
                yield _named(item, name) if self.include_file_name else item


def _named(item: Item, name: str) -> Item:
    if isinstance(item, Batch):
        return item._replace(records=_named(item.records, name))
    if isinstance(item, list):
        item = python_batch(item)
    if isinstance(item, pa.RecordBatch):
        return item.append_column(FILE_NAME, pa.repeat(name, item.num_rows))
    return item
