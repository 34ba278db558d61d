"""Reads the chosen sheets of Excel workbooks."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import lru_cache
from io import BytesIO
from typing import IO, Any, ClassVar, Literal, get_args

import pyarrow as pa
from attrs import evolve, fields_dict, frozen

from levada.contract import Batch, Context, Item, Reader, Reject
from levada.errors import JobError, LevadaError, Problem, suggest
from levada.hooks import hookimpl
from levada.options import option
from levada.registry import registry
from levada.secrets import Secret
from levada.shape import Field, Kind
from levada_excel import warnings
from levada_excel.cells import Converted, column_from, is_text, text_of
from levada_excel.cover import role_of
from levada_excel.encryption import needs_password
from levada_excel.region import Region, RegionReader
from levada_excel.sheet import Sheet
from levada_excel.workbook import Workbook, explained, is_delimited
from levada_toolkit.columns import Column, batch_of, match_name, text_field
from levada_toolkit.file_reader import EmptyFile, FileReader, codec_of, extension_of
from levada_toolkit.json import encode
from levada_toolkit.projection import needed_columns, split_rows

_BATCH_CELLS = 250_000
_FIGURES = ("integer", "decimal", "float", "date", "timestamp")
_ALL = ["all"]
_SHEET_SELECTORS = ("sheets", "sheet_pattern", "sheet_regex")


@frozen
class ExcelReader(RegionReader):
    """Read XLSX, XLSM, XLSB, XLS and ODS workbooks, and HTML or XML that stands in for one."""

    extensions: ClassVar[tuple[str, ...]] = ("xlsx", "xlsm", "xls", "xlsb", "ods", "fods")
    format: Literal["auto", "xlsx", "xlsm", "xls", "xlsb", "ods", "html", "xml"] = option(
        "auto", help="Refuse a workbook whose content is of another format."
    )
    sheets: list[str] | None = option(
        None, help="A sheet's name, a list of names, or `all`; the first table if unset."
    )
    sheet_pattern: str | None = option(None, help="Read the sheets whose names match this glob.")
    sheet_regex: str | None = option(
        None, help="Read the sheets in whose names this regular expression is found."
    )
    include_hidden: bool = option(False, help="Let hidden sheets be chosen too.")
    null_values: list[str] = option([], help="Cell values that stand for null, errors included.")
    include_sheet_name: bool = option(False, help="Add a field with the sheet's name.")
    sheet_name_field: str = option("_sheet_name", help="The name of that field.")
    table_per_sheet: bool = option(
        False, help="Make a table of each chosen sheet; of every visible one if none is chosen."
    )
    password: Secret | None = option(
        None, help="An encrypted workbook's password, as `${env:NAME}`; asked for if unset."
    )

    encoding: str | None = option(
        None,
        help="The text encoding of HTML, XML or Excel 95, if the file does not say it rightly.",
    )

    def __attrs_post_init__(self) -> None:
        self._keep_field(self.sheet_name_field if self.include_sheet_name else None)
        super().__attrs_post_init__()
        codec_of(self.encoding or "utf-8")
        problems = self.region_problems()
        if len(given := self._sheet_selectors) > 1:
            problems.append(Problem(f"cannot be combined with `{given[0]}`.", (given[1],)))
        if self.sheets == []:
            problems.append(Problem("names no sheet.", ("sheets",)))
        try:
            re.compile(self.sheet_regex or "")
        except re.error as error:
            problems.append(Problem(f"is not a regular expression: {error}.", ("sheet_regex",)))
        if self.password and self.password.literal:
            advice = "Write `${env:NAME}`, or leave it out to be asked on a terminal."
            problems.append(Problem(f"must not be written out. {advice}", ("password",)))
        if problems:
            raise JobError(*problems)

    @property
    def _sheet_selectors(self) -> list[str]:
        return [name for name in _SHEET_SELECTORS if getattr(self, name) is not None]

    @property
    def confidential(self) -> bool:
        return self.password is not None

    def tables(self, context: Context) -> Mapping[str, Reader]:
        reader = self._with_password(context)
        if not self.table_per_sheet:
            return {"": reader}
        chooser = reader if self._sheet_selectors else evolve(reader, sheets=_ALL)
        names: dict[str, None] = {}
        for file, name in self._files(context):
            book = chooser._open(context, file, name)
            for title in chooser._chosen(book):
                if book.is_empty(title):
                    context.note(f'{name}, sheet "{title}" is empty.')
                else:
                    names[title] = None
        if not names:
            raise LevadaError(f"{self.path}: the chosen sheets are all empty.")
        unbound = evolve(reader, sheets=None, sheet_pattern=None)
        return {name: evolve(unbound, sheet_regex=f"^{re.escape(name)}$") for name in names}

    def _files(self, context: Context) -> Iterator[tuple[IO[bytes], str]]:
        """Each workbook's file, unpacked as `decode` would get it."""
        if self.path == "-":
            raise JobError(Problem("cannot read standard input twice.", ("table_per_sheet",)))
        opener = _Opener(
            path=self.path, storage=self.storage, path_regex=self.path_regex, unpack=self.unpack
        )
        for split in self.splits(context):
            yield from opener.read(context, split)  # type: ignore[misc]

    def _with_password(self, context: Context) -> "ExcelReader":
        if self.password or self.path == "-" or not (sys.stdin and sys.stdin.isatty()):
            return self
        for file, name in self._files(context):
            with explained(name):
                locked = needs_password(file)
            if locked:
                from getpass import getpass

                return evolve(self, password=Secret(getpass(f"Password for {name}: ")))
        return self

    def _open(self, context: Context, file: IO[bytes], name: str) -> Workbook:
        opener: Callable[..., Workbook] = Workbook
        if self.table_per_sheet:  # Opening reads the texts of all sheets, so the tables share it.
            opener = context.shared(Workbook, lambda: nullcontext(lru_cache(1)(Workbook)))
        book = opener(file.read(), name, self.password, self.encoding)
        if self.format.replace("xlsm", "xlsx") not in ("auto", book.format):
            raise LevadaError(
                f"{name} is an {book.format.upper()} workbook, but `format` is {self.format}."
            )
        return book

    def _matching(self, book: Workbook) -> list[str]:
        open_to = [name for name, visible in book.sheets.items() if visible or self.include_hidden]
        if self.sheet_pattern is not None:
            return [n for n in open_to if fnmatchcase(n.lower(), self.sheet_pattern.lower())]
        if self.sheet_regex is not None:
            return [name for name in open_to if re.search(self.sheet_regex, name)]
        if self.sheets is None:
            return sorted(open_to, key=lambda name: not book.sheets[name])[:1]
        if self.sheets == _ALL:
            return open_to
        return list(dict.fromkeys(self._named(book, name) for name in self.sheets))

    def _chosen(self, book: Workbook) -> list[str]:
        if chosen := self._matching(book):
            return chosen
        listed = (name + " (hidden)" * (not visible) for name, visible in book.sheets.items())
        hides = not self.include_hidden and not all(book.sheets.values())
        advice = " Hidden ones need `include_hidden`." if hides else ""
        raise LevadaError(
            f"{book.name}: no sheet matches. It has: {', '.join(listed) or 'none'}.{advice}"
        )

    def _named(self, book: Workbook, wanted: str) -> str:
        name = match_name(wanted, list(book.sheets))
        if name is None:
            known = suggest(wanted, book.sheets, "It has")
            raise LevadaError(f'{book.name} has no sheet "{wanted}". {known}')
        if not book.sheets[name] and not self.include_hidden:
            raise LevadaError(f'{book.name}: sheet "{name}" is hidden. Set `include_hidden: true`.')
        return name

    def _text_reader(self, name: str) -> FileReader | None:
        """The CSV reader with these options, if it is installed and has them all."""
        if extension_of(name) != "xls" or "csv" not in registry().names("reader"):
            return None
        reader, own = registry().load("reader", "csv"), fields_dict(type(self))
        given = {key: getattr(self, key) for key in own if getattr(self, key) != own[key].default}
        return reader(**given) if given.keys() <= fields_dict(reader).keys() else None

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        data = file.read()
        if is_delimited(data) and (reader := self._text_reader(name)):
            context.note(f"{name} holds delimited text, and was read as CSV.")
            yield from reader.decode(context, BytesIO(data), name)
            return
        book = self._open(context, BytesIO(data), name)
        if self.table_per_sheet and all(map(book.is_empty, self._matching(book))):
            return  # The table comes from other workbooks of the glob.
        chosen = self._chosen(book)
        others = [name for name, visible in book.sheets.items() if visible and name not in chosen]
        loaded: dict[str, Sheet] = {}
        if others and not self._sheet_selectors:
            sheet, title = self._first_table(book, [chosen[0], *others])
            which = "the first sheet" if title == chosen[0] else "the only sheet with a table"
            others = [other for other in (*chosen, *others) if other != title]
            context.note(
                f'{name}: read {which}, "{title}", and not {_listed(others)}. '
                "`sheets` chooses others."
            )
            chosen, loaded = [title], {title: sheet}
        first: tuple[str, list[str]] | None = None
        for title in chosen:
            sheet = loaded.get(title) or book.sheet(title, self.fill_merged)
            region = self.region(context, sheet)
            if region is None and first is None and title == chosen[-1]:
                advice = " Choose another with `sheets`." if others else ""
                raise EmptyFile(f"{sheet.label} is empty.{advice}")
            if region is None:
                context.note(f"{sheet.label} is empty.")
                continue
            first = first or (title, region.headers)
            region = region._replace(names=self._aligned(sheet, region, *first))
            yield from self._records(context, sheet, region, title)

    def _first_table(self, book: Workbook, titles: list[str]) -> tuple[Sheet, str]:
        """The first sheet or, if that is empty or a cover, the only one that holds a table."""
        first = book.sheet(titles[0], self.fill_merged)
        is_placed = self.header_row or self.data_row or self.header is False
        role = role_of(first, titles[0])
        if first.untyped:  # A web page shows all of its tables at once, so none comes first.
            role = "cover" if role == "cover" else "either"
        elif role == "table" or (is_placed and first.rows):
            return first, titles[0]
        found = [(first, titles[0])] if role == "either" else []
        for title in titles[1:]:
            sheet = book.sheet(title, self.fill_merged)
            found += [(sheet, title)] if role_of(sheet, title) != "cover" else []
            if len(found) > 1:
                raise LevadaError(
                    f'{book.name}: the table could be on sheet "{found[0][1]}" or "{title}". '
                    "Choose with `sheets`."
                )
        return found[0] if found else (first, titles[0])

    def _aligned(self, sheet: Sheet, region: Region, first: str, headers: list[str]) -> list[str]:
        """The sheet's column names, as the first of the sheets read together spells them."""
        renamed = {name: match_name(name, headers) or name for name in region.headers}
        if sorted(renamed.values()) == sorted(headers):
            return [renamed.get(name, name) for name in region.names]
        lacks = [name for name in headers if name not in renamed.values()]
        adds = [name for name in renamed if renamed[name] not in headers]
        details = [f"{verb} {_listed(n)}" for verb, n in (("lacks", lacks), ("adds", adds)) if n]
        detail = f": it {' and '.join(details)}" if details and not self.confidential else ""
        raise LevadaError(
            f'{sheet.label} has other headers than sheet "{first}"{detail}. Leave it out with '
            "`sheets` or `sheet_pattern`, or set `table_per_sheet: true`."
        )

    def _declared(self, region: Region, kinds: Sequence[str]) -> list[int]:
        """The indexes of the columns that are given one of these types."""
        typed = [Field(name=name) for name, wanted in self.types.items() if wanted.type in kinds]
        typed += [field for field in self.fields or () if field.type in kinds]
        return needed_columns(evolve(self, fields=typed, incremental=False), region.names)

    def _converted(self, context: Context, sheet: Sheet, region: Region) -> list[Converted]:
        nulls, declared = frozenset(self.null_values), self._declared(region, get_args(Kind))
        figures = () if sheet.untyped else self._declared(region, _FIGURES)
        with explained(sheet.label):
            converted = [
                column_from(sheet, place, region.rows, cells, nulls, at in figures)
                for at, (place, cells) in enumerate(zip(region.columns, region.cells, strict=True))
            ]
        declared = list(range(len(converted))) if sheet.untyped else declared
        for at in declared:
            if is_text(column := converted[at].column):
                converted[at] = converted[at]._replace(column=column._replace(field=text_field("")))
        rest = {
            at: converted[at] for at in needed_columns(self, region.names) if at not in declared
        }
        for warning in warnings.text_cells(region, rest):
            context.note(f"{sheet.label}: {warning}")
        return converted

    def _records(
        self, context: Context, sheet: Sheet, region: Region, title: str
    ) -> Iterator[Item]:
        converted = self._converted(context, sheet, region)
        columns = [
            Column(column.field.with_name(name), column.values)
            for name, (column, _, _) in zip(region.names, converted, strict=True)
        ]
        reasons: dict[int, tuple[str, str]] = {}
        for at in needed_columns(self, region.names):
            name = "" if self.confidential else f'column "{region.names[at]}": '
            for record, found in converted[at].errors.items():
                cell = sheet.cell_label(region.rows[record], region.columns[at])
                reasons.setdefault(record, (f"{name}expected a value, found {found}", cell))
        if self.include_sheet_name:
            if self.sheet_name_field in region.names:
                raise LevadaError(
                    f'{sheet.label} already has a column "{self.sheet_name_field}". '
                    "Choose another `sheet_name_field`."
                )
            titles = pa.repeat(title, len(region.rows))
            columns.append(Column(pa.field(self.sheet_name_field, pa.string()), titles))
        batch, rows = batch_of(columns, len(region.rows)), region.rows
        is_run = isinstance(rows, range) and not reasons
        numbers = [] if is_run else [row + 1 for row in rows]
        for record in sorted(reasons):
            cells = (None if own[record] is None else text_of(own[record]) for own in region.cells)
            yield Reject(encode(dict(zip(region.names, cells, strict=True))), *reasons[record])
        if reasons:
            batch = split_rows(batch, sorted(reasons))[0]
            numbers = [number for record, number in enumerate(numbers) if record not in reasons]
        size = _BATCH_CELLS // len(columns)
        for start in range(0, batch.num_rows or 1, size):
            own = rows[start] + 1 if is_run and rows else numbers[start : start + size]
            yield Batch(batch.slice(start, size), f"{sheet.label}, row", own)


@frozen
class _Opener(FileReader):
    extensions: ClassVar[tuple[str, ...]] = ExcelReader.extensions

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Any]:
        yield file, name


def _listed(names: list[str]) -> str:
    return warnings.listed([f'"{name}"' for name in names])


@hookimpl
def levada_readers() -> dict[str, Any]:
    return {"excel": ExcelReader}
