"""`read: xml`."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, ClassVar

from attrs import frozen

from levada.contract import Batch, Context, Item, Reader
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.file_reader import EmptyFile, FileReader
from levada_xml.elements import clear_blank, record_of
from levada_xml.scanner import Scanner

_CHUNK_BYTES = 1 << 16  # Few trees are then alive at once, which spares the garbage collector.
# Expat does not know "utf8". .NET declares UTF-16 in text that is then saved as UTF-8.
_IS_UTF8 = re.compile(rb"(?i)(\xef\xbb\xbf)?<\?xml[^>]*encoding\s*=\s*.utf(8|-16)")
_MAY_BE_EMPTY = ("text", "json", "binary")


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
        if not (chunk := file.read(_CHUNK_BYTES)):
            raise EmptyFile(f"{name} is empty: expected XML.")
        scanner = Scanner(name, self.records, "utf-8" if _IS_UTF8.match(chunk) else None)
        lists, figures = frozenset(self.lists), self._figures()
        for piece in chain([chunk], iter(partial(file.read, _CHUNK_BYTES), b""), [b""]):
            if found := scanner.feed(piece):
                records = [record_of(element, lists) for _, element in found]
                for path in figures:
                    for record in records:
                        clear_blank(record, path)
                yield Batch(records, f"{name}, line", [line for line, _ in found])

    def _figures(self) -> list[str]:
        """The paths of the fields whose declared type has no empty value."""
        paths = {field.name: field.path or field.name for field in self.fields or ()}
        types = {field.name: field for field in self.fields or ()} | self.types
        return [paths.get(n, n) for n, t in types.items() if t.type not in (None, *_MAY_BE_EMPTY)]


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"xml": XmlReader}
