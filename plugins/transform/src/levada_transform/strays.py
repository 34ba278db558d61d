"""Finds the columns that are text only because of a few strays, such as `N/A` among numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context
from levada.errors import LevadaError
from levada_toolkit.columns import (
    Column,
    Profile,
    batch_of,
    data_columns,
    kind_of,
    meta_of,
    text_field,
)
from levada_toolkit.dates import ISO
from levada_toolkit.forms import as_text, flatten, typed_field
from levada_toolkit.settle import Settler, figure_kinds
from levada_toolkit.strings import only, shapes
from levada_transform.doubts import UNPROVEN
from levada_transform.long_numbers import is_too_wide
from levada_transform.replay import open_replay
from levada_transform.rows import is_empty, peek
from levada_transform.spellings import Spellings, respelt
from levada_transform.untyped import SHAPES, Untyped, untyped_of

_MISSING = r"(?i)^[\s\pP]*(n[./]?a|null|nan|nat|none|nil|n|#.*|0000-00-00.*)?[\s\pP]*$"
_YEAR_FIRST = r"9999\D99\D99( 99:[9:.]*)?"
_MOST_STRAYS = 100
_WORDS_FOR_A_FIGURE = 9  # With more, and many different ones, a column is text.


class Mixture(NamedTuple):
    """A text column of numbers or dates, and strays."""

    source: pa.Field
    kind: str  # Mostly number or date
    figures: pa.Field | None  # What it would be without the strays, if the rest has one reading.
    strays: list[str]
    has_words: bool  # Whether a stray says more than that a value is missing.
    has_codes: bool  # Whether one has digits, so that it may belong between two values.
    is_spelt: bool  # Whether `1.10` may differ from `1.1`: beside codes, or in a column of strings.
    is_doubtful: bool  # Whether it has so many different words that it may be meant as text.
    spellings: Spellings
    is_computed: bool = False  # Whether it stands for what a text function makes of the column.
    digits: str = ""  # If only SQL takes it for text: the SQL that spells `$1` as a number.
    untyped: Untyped | None = None  # If it is plain text, but for the order of its values.

    def typed(self, column: Column) -> Column:
        """The column with null for its strays."""
        texts = as_text(column)
        is_stray = pc.is_in(texts, pa.array(self.strays, pa.string()))
        return Column(self.figures, only(pc.invert(is_stray), texts))

    def advice(self) -> str:
        """Why it cannot be compared, and what to do."""
        name, kind = self.source.name, f"{self.kind}s"
        if self.kind == "span" or self.digits:
            return f'"{name}" is text in SQL, which has no exact type for it. CAST it as you mean'
        if self.untyped:
            cure = "`types` or a `cast` step"
            cure = "`derive` and a CAST" if self.kind == "percentage" else cure
            return f'"{name}" is text that spells {kind}, in another order. Convert it with {cure}'
        if self.is_doubtful:
            return (
                f'"{name}" has both {kind} and many other texts. To compare its {kind}, reject '
                "the rest with a `cast` step"
            )
        if self.figures is None and not self.is_computed:
            return (
                f'"{name}" holds {kind} in a spelling that leaves it text. Say how to '
                "read them, with `types`, `decimal` or `date_format` on the reader"
            )
        if not self.strays:
            return f'"{name}" is text that spells {kind}. Convert it with `types` or a `cast` step'
        found = f'"{self.strays[0][:200]}"'
        return (
            f'"{name}" is text, as it has {found} among its {kind}. Name such values in the '
            "reader's `null_values`, or reject them with a `cast` step"
        )


Mixtures = dict[str, Mixture]


def mixture_of(field: pa.Field, mixtures: Mixtures) -> Mixture | None:
    """None also for a field that has since taken the name."""
    found = mixtures.get(field.name)
    return found if found and meta_of(found.source) == meta_of(field) else None


def as_mixture(field: pa.Field) -> Mixture | None:
    """For a column of numbers or spans that are text in SQL, since it has no exact type."""
    if field.type == pa.duration("ns") or pa.types.is_interval(field.type):
        kind, digits = "span", "trim($1, 'PTS')" * pa.types.is_duration(field.type)
    elif is_too_wide(field):
        kind, digits = "number", "$1"
    else:
        return None
    return Mixture(field, kind, None, [], False, False, False, False, Spellings(), digits=digits)


def refuse_respelt(mixtures: Sequence[Mixture]) -> None:
    """For columns whose values are about to be matched as text."""
    if len({each.kind for each in mixtures}) != 1 or any(each.has_codes for each in mixtures):
        return
    first, *others = (each.spellings for each in mixtures)
    if found := respelt(first, *others) if others else first.own_pair:
        names = " and ".join(dict.fromkeys(f'"{each.source.name}"' for each in mixtures))
        raise LevadaError(
            f"in {names}, {found} may be one {mixtures[0].kind} or two texts. Say which with "
            "`types` on the reader, or a `cast` step. `null_values` names what stands for no value."
        )


class _Cells:
    """Those of a column that are of one kind."""

    def __init__(self) -> None:
        self.count, self.some = 0, set[str]()  # All, unless they are too many for strays.
        self.settler, self.spellings = Settler(), Spellings()


class _Survey:
    """Follows a column to its end, as its first rows may be unlike the rest."""

    def __init__(self, field: pa.Field) -> None:
        self.field, self._is_iso = field, True
        meta = meta_of(field)
        self._cells = text_field(field.name, decimal=meta.decimal, date_format=meta.date_format)
        kinds = meta.profile.kinds if meta.profile else frozenset()
        # Whether its source could have had numbers, and has strings.
        self._has_strings = meta.form != "text" and "number" not in kinds
        self.has_figures = meta.date_format is not None  # No shape rules out the user's pattern.
        self._found = defaultdict[str, _Cells](_Cells)
        self._untyped, self._shapes = dict(SHAPES), set[str]()  # What all shapes so far fit.
        self._manners: set[str] = set()  # Of ISO timestamps: the sign before the time, and offset.

    def glance(self, column: Column) -> None:
        """Most columns have no figure at all, which their few shapes show."""
        if self.has_figures and not self._untyped:
            return
        found = shapes(as_text(column))
        if not self.has_figures:
            kinds = figure_kinds(found, meta_of(self._cells))
            self.has_figures = kinds.null_count < len(kinds)
        if self._untyped:
            found = found.filter(pc.invert(pc.match_substring_regex(found, _MISSING)))
        for shape in (each.as_py().strip() for each in takewhile(lambda _: self._untyped, found)):
            self._untyped = {k: p for k, p in self._untyped.items() if re.fullmatch(p, shape)}
            self._shapes.add(shape)

    def add(self, texts: pa.Array) -> None:
        texts, counts = texts.drop_null().value_counts().flatten()
        others = pc.if_else(pc.match_substring_regex(texts, _MISSING), "missing", "word")
        kinds = pc.coalesce(figure_kinds(texts, meta_of(self._cells)), others)
        for kind in kinds.unique().to_pylist():
            cells, is_own = self._found[kind], pc.equal(kinds, kind)
            own = texts.filter(is_own)
            cells.count += pc.sum(counts.filter(is_own)).as_py()
            if len(cells.some) <= _MOST_STRAYS:
                cells.some.update(own[: _MOST_STRAYS + 1].to_pylist())
            if kind in ("number", "date"):
                cells.settler.add(batch_of([Column(self._cells, own)], len(own)))
                cells.spellings.add(own)
            if kind == "date":
                self._is_iso &= not pc.match_substring_regex(own, f"^{ISO}$").false_count
            if kind == "date" and self._is_iso and len(self._manners) < 2:
                manners = pc.replace_substring_regex(own, r"^.{10}(.?)[\d:.]*", r"\1")
                self._manners.update(filter(None, manners.unique().to_pylist()))

    def _unordered(self, kind: str, untyped: Untyped | None = None) -> Mixture:
        flags, untyped = (False,) * 4, untyped or Untyped("", False)
        return Mixture(self.field, kind, None, [], *flags, Spellings(), untyped=untyped)

    def result(self) -> Mixture | None:
        for name in self._untyped:
            if untyped := untyped_of(name, self._shapes, meta_of(self.field).decimal):
                return self._unordered(name, untyped)
        kind = max(("number", "date"), key=lambda kind: self._found[kind].count)
        figures, others = self._found[kind], {k: v for k, v in self._found.items() if k != kind}
        if not figures.count:
            return None
        (field,) = figures.settler.settle(list)
        traits = (meta_of(self.field).profile or Profile()).traits
        is_typed = kind_of(typed_field(field)) != "text" and UNPROVEN not in traits
        strays = sorted(text for cells in others.values() for text in cells.some)
        form, is_date = meta_of(self.field).form, kind == "date"
        if is_date and not is_typed and 2 * sum(map(_is_code, figures.some)) > len(figures.some):
            return None
        if is_date and not strays:
            if self._is_iso and len(self._manners) < 2:
                return None
            if self._is_iso and not is_typed:
                return self._unordered(kind)
            if not self._is_iso and form != "text":
                is_sorted = all(re.fullmatch(_YEAR_FIRST, s) for s in figures.spellings.styles)
                may_be_codes = not (is_typed or figures.settler.notes)
                return None if is_sorted or may_be_codes else self._unordered(kind)
        elif not strays and form != "text" and not is_typed:
            return None
        if kind == "number" and not (is_typed or figures.settler.notes or UNPROVEN in traits):
            return None  # Such as telephone numbers, or codes such as 007.
        others.pop("missing", None)
        words = [text for cells in others.values() for text in cells.some]
        has_codes = any(map(str.isdecimal, "".join(words)))
        share = sum(cells.count for cells in others.values()) / figures.count
        values, is_wordy = figures.spellings.count(), share > 1
        # A word or two, such as `pending`, may well outnumber the values.
        is_doubtful = len(strays) > _MOST_STRAYS or (is_wordy and len(words) >= values)
        if is_wordy and (has_codes or values == 1 or (is_doubtful and share > _WORDS_FOR_A_FIGURE)):
            return None
        figures.spellings.field = field if is_typed else None
        return Mixture(
            self.field,
            kind,
            field if is_typed and not is_doubtful else None,
            strays,
            bool(words),
            has_codes,
            has_codes or (self._has_strings and not is_date),
            is_doubtful,
            figures.spellings,
        )


def _is_code(text: str) -> bool:
    """Whether it has a date's shape and, like the sort code 40-47-84, no month and day."""
    if not (parts := re.fullmatch(r"(\d+)\D(\d+)\D(\d+)", text)):
        return False
    a, b, c = map(int, parts.groups())
    return not any(0 < month <= 12 and 0 < day <= 31 for month, day in ((a, b), (b, a), (b, c)))


def _may_hold_figures(field: pa.Field) -> bool:
    """A type that the job declares is the user's word."""
    meta = meta_of(field)
    is_text = kind_of(typed_field(field)) == "text" and not is_empty(field)
    return is_text and meta.kind is None and field.type == pa.string()


def named(names: Collection[str] | None) -> Callable[[pa.RecordBatch], list[Column]]:
    """Picks the flattened columns that SQL knows by these names, or all."""
    wanted = {name.strip().casefold() for name in names or ()}
    return lambda batch: [
        column
        for column in data_columns(flatten(batch))
        if names is None or column.field.name.casefold() in wanted
    ]


def surveyed(
    context: Context,
    batches: Iterable[pa.RecordBatch],
    chosen: Callable[[pa.RecordBatch], list[Column]],
) -> tuple[Mixtures, Iterator[pa.RecordBatch]]:
    """The mixtures among the `chosen` columns, and the batches, from the first that has rows."""
    first, rest = peek(batches)
    surveys = {
        index: _Survey(field)
        for index, (field, _) in enumerate(chosen(first) if first.num_rows else ())
        if _may_hold_figures(field)
    }

    def again() -> Iterator[pa.RecordBatch]:
        with open_replay(context) as replay:
            for batch in rest:
                replay.add(batch)
                columns = chosen(batch)
                for index, survey in surveys.items():
                    survey.glance(columns[index])
            likely = {index: survey for index, survey in surveys.items() if survey.has_figures}
            for columns in map(chosen, replay.again()) if likely else ():
                for index, survey in likely.items():
                    survey.add(as_text(columns[index]))
            yield first[:0]
            yield from replay.again()

    if not surveys:
        return {}, rest
    next(seen := again())  # Runs the survey, and leaves the file open until it is read.
    found = (survey.result() for survey in surveys.values())
    return {each.source.name: each for each in found if each}, seen
