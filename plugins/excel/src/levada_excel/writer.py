"""Writes XLSX workbooks, a sheet for each table."""

import re
from itertools import count
from typing import IO, TYPE_CHECKING, Any, ClassVar

from attrs import define, field, frozen

from levada.contract import Context, Receipt, Stream
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_excel.grid import excel_length
from levada_toolkit.file_reader import extension_of
from levada_toolkit.file_writer import PART, TABLE, FileWriter, Publication

if TYPE_CHECKING:
    from levada_excel.book import Book

_TITLE_LENGTH = 31
_NOT_IN_TITLES = re.compile(r"[\\/?*:\[\]\x00-\x1f\ufffe\uffff]|^'|'$|(?<=^(?i:history))$")


@define
class Workbooks:
    """A publication whose workbooks take more sheets until it commits."""

    publication: Publication
    open: dict[str, "Book"] = field(factory=dict)

    def __getattr__(self, name: str) -> Any:
        """State is staged in the publication."""
        return getattr(self.publication, name)

    def commit(self) -> Receipt:
        for book in self.open.values():
            book.close()
        return self.publication.commit()

    def abort(self) -> Receipt | None:
        for book in self.open.values():
            book.abort()
        return self.publication.abort()


@frozen
class ExcelWriter(FileWriter):
    """Write an XLSX workbook, with a sheet for each table."""

    extensions: ClassVar[tuple[str, ...]] = ("xlsx",)
    sheet: str = option(TABLE, help="The sheet's name, which may hold `{table}`.")

    def __attrs_post_init__(self) -> None:
        problems = []
        if (sample := self.sheet.replace(TABLE, "t")) != _legal_title(sample):
            rule = (
                f"a sheet's name has 1 to {_TITLE_LENGTH} characters, none of \\ / ? * : [ ], "
                'no apostrophe at either end, and is not "History".'
            )
            problems.append(Problem(rule, ("sheet",)))
        if extension_of(self.path) in ("xls", "xlsm", "xlsb", "ods", "fods"):
            problems.append(Problem("only XLSX is written. End the name in .xlsx.", ("path",)))
        if problems:
            raise JobError(*problems)

    def begin(self, context: Context) -> Any:
        return Workbooks(super().begin(context))

    def write(self, transaction: Any, stream: Stream) -> None:
        if stream.rows and not stream.schema.names:
            raise LevadaError("the records have no fields, so they cannot be written to a sheet.")
        publication, context = transaction.publication, transaction.publication.context
        if not stream.several or self.is_dataset or TABLE in self.path or PART in self.path:
            super().write(publication, stream)
        elif not (self.skips(context) and stream.rows == 0):
            if self.path not in transaction.open:
                transaction.open[self.path] = _book(context, self.create(publication, stream.table))
            book = transaction.open[self.path]
            self.keep_names(publication, stream)
            records = book.add(self._title(context, stream, book.titles), stream)
            publication.count(book.file, records)

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        book = _book(context, file)
        try:
            book.add(self._title(context, stream, []), stream)
            book.close()
        finally:
            book.abort()

    def _title(self, context: Context, stream: Stream, taken: list[str]) -> str:
        wanted, used = self.sheet.replace(TABLE, stream.table), {t.lower() for t in taken}
        if TABLE not in self.sheet and wanted.lower() in used:
            raise LevadaError(
                f'two tables would be written to the sheet "{wanted}". Put {TABLE} in `sheet`.'
            )
        titles = (_legal_title(wanted, f"_{number}" * (number > 1)) for number in count(1))
        title = next(title for title in titles if title.lower() not in used)
        if title != wanted:
            context.note(f'the sheet "{wanted}" is named "{title}", as Excel\'s rules require.')
        return title


def _book(context: Context, file: IO[bytes]) -> "Book":
    from levada_excel.book import Book  # Imports openpyxl, which checking a job can do without.

    return Book(context, file)


def _legal_title(wanted: str, suffix: str = "") -> str:
    title = wanted[:_TITLE_LENGTH] or "Sheet"
    while excel_length(title + suffix) > _TITLE_LENGTH:
        title = title[:-1]
    return _NOT_IN_TITLES.sub("_", title + suffix)


@hookimpl
def levada_writers() -> dict[str, Any]:
    return {"excel": ExcelWriter}
