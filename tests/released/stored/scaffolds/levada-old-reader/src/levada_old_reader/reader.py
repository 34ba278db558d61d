"""`read: old-reader`."""

from collections.abc import Iterator
from typing import IO

from attrs import frozen
from levada.contract import Batch, Context, Item, Reader, Reject
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.file_reader import FileReader


@frozen
class OldReaderReader(FileReader):
    """Read text files, one record a line."""

    field: str = option("line", help="The name of the field that holds the line.")

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        number = 0
        while lines := file.readlines(1 << 20):
            records, numbers = [], []
            for line in lines:
                number += 1
                try:
                    text = line.removesuffix(b"\n").removesuffix(b"\r").decode()
                except UnicodeDecodeError:
                    raw = line.decode(errors="backslashreplace")
                    yield Reject(raw, "not UTF-8 text", f"{name}, line {number}")
                    continue
                records.append({self.field: text})
                numbers.append(number)
            yield Batch(records, f"{name}, line", numbers)


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"old-reader": OldReaderReader}
