"""`read: xml`."""

from collections.abc import Iterator
from typing import IO, ClassVar

from attrs import frozen

from levada.contract import Batch, Context, Item, Reader
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.file_reader import FileReader
from levada_xml.elements import record_of
from levada_xml.scanner import Scanner

_CHUNK_BYTES = 1 << 16  # Few trees are then alive at once, which spares the garbage collector.


@frozen
class XmlReader(FileReader):
    """Read the repeated elements of XML files, as a stream."""

    extensions: ClassVar[tuple[str, ...]] = ("xml",)
    records: str | None = option(
        None, help="The records' element, as `order` or `orders/order`; unset, the root's children."
    )
    lists: list[str] = option([], help="Elements that are a list even where there is only one.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.records is not None and not all(self.records.removeprefix("/").split("/")):
            message = f'expected element names, as in orders/order, found "{self.records}".'
            raise JobError(Problem(message, ("records",)))

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        scanner, lists, chunk = Scanner(name, self.records), frozenset(self.lists), None
        while chunk != b"":
            chunk = file.read(_CHUNK_BYTES)
            if found := scanner.feed(chunk):
                records = [record_of(element, lists) for _, element in found]
                yield Batch(records, f"{name}, line", [line for line, _ in found])


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"xml": XmlReader}
