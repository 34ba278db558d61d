"""What MySQL and MariaDB would change without a warning."""

import json
from collections.abc import Iterator
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import Column
from levada_sql.engines.mysql import types, vectors
from levada_toolkit.columns import Column as Data
from levada_toolkit.fit import fit
from levada_toolkit.json import has_repeated_key
from levada_toolkit.strings import each, only


def tests(column: Column, values: pa.Array, is_mariadb: bool) -> Iterator[tuple[pa.Array, str]]:
    if pa.types.is_floating(values.type):
        yield pc.invert(pc.is_finite(values)), "a finite number"
    elif column.kind == "float" and pa.types.is_decimal(values.type):  # As for FLOAT(12,2).
        held = fit(Data(pa.field("", values.type), values), column.arrow).column.values
        yield pc.and_(values.is_valid(), held.is_null()), "a number that a float holds exactly"
    elif column.declared == types.BOOLEAN and values.type == pa.string():
        known = pc.match_substring_regex(values, r"^(?i:true|false|0|-?[1-9]\d*)$")
        yield pc.invert(known), "a boolean or an integer"
    elif pa.types.is_timestamp(values.type):
        yield (
            pc.less(pc.year(values.view(pa.timestamp(values.type.unit))), 1),
            "a year from 1 on",
        )
    elif column.base == "json" and not is_mariadb:  # MariaDB keeps the text.
        yield _changed_as_json(values), "JSON whose numbers a double holds exactly"
        yield has_repeated_key(values), "JSON with no key twice in one object"
    elif column.base == "vector":
        most = int(column.declared.strip("vector()"))
        yield (
            vectors.misfits(values, most),
            f"1 to {most:,} numbers that 4-byte floats hold exactly",
        )
    elif column.base == "char":
        yield pc.ends_with(values, " "), "text without a final space, which CHAR drops"
    elif column.base == "set":  # The server would read 3 as bits, and A as a.
        known = {"", *types.labels_of(column.declared)}
        foreign = each(values, lambda text: not known >= {*text.split(",")}, pa.bool_())
        yield foreign, f"labels of {column.declared}"
    elif column.base == "binary":
        yield pc.not_equal(pc.binary_length(values), column.size), f"{column.size} bytes"
    elif column.base == "year" and pa.types.is_integer(values.type):
        yield pc.less(values, 1901), "a year from 1901 on"


def _changed_as_json(texts: pa.Array) -> pa.Array:
    """MySQL's own JSON holds each number as a 64-bit integer or a double."""

    def is_changed(text: str) -> bool:
        numbers: list[str] = []

        def integer(digits: str) -> None:
            if len(digits) > 20 or not -(2**63) <= int(digits) < 2**64:
                numbers.append(digits)

        json.loads(text, parse_int=integer, parse_float=numbers.append)
        return any(Decimal(number) != Decimal(repr(float(number))) for number in numbers)

    long = pc.match_substring_regex(texts, r"[\d.]{16}|\d[eE][-+]?\d{3}")
    return each(only(long, texts), is_changed, pa.bool_())
