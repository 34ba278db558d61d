"""A VARIANT travels as JSON, which has only text for a date, a UUID or bytes in it."""

import pyarrow as pa

from levada.errors import LevadaError
from levada_duckdb.types import NESTED, SCHEME, members
from levada_sql.database import Catalogue, Column, Selection, native_type

AS_TEXT = f"{SCHEME}+text"  # In place of the scheme, for a field in which that has happened.
# For a string of the JSON that the value lacks, or has fewer times. The bytes of a short one may
# be found in a number, so it is not counted.
_SEARCH = """)), _levada_odd AS (
    SELECT v, v::JSON::VARIANT AS back FROM _levada_whole WHERE v IS DISTINCT FROM back
), _levada_strings AS (
    SELECT v, back, (value ->> '$')::VARIANT AS s, hex(variant_comparator(s)) AS bytes
    FROM _levada_odd, json_tree(v::JSON) WHERE type = 'VARCHAR'
) SELECT 1 FROM _levada_strings WHERE NOT variant_contains(v, s) OR length(bytes) > 16
    AND len(split(hex(variant_comparator(v)), bytes))
    < len(split(hex(variant_comparator(back)), bytes))
LIMIT 1"""


def loses_types(db: Catalogue, selection: Selection, column: Column) -> bool:
    if not (listed := _listed(db, column, db.quote(column.name))):
        return False
    given = selection.select(f"unnest({listed})")
    return bool(db.rows("WITH _levada_whole(v) AS (FROM (", *given, _SEARCH))


def _listed(db: Catalogue, column: Column, value: str, depth: int = 0) -> str | None:
    """An expression for a list of the VARIANTs in a value, if its type has any."""
    if column.base not in NESTED:
        return f"[{value}]" if column.base == "variant" else None
    parts, found = members(column.declared), list[str | None]()
    for number, part in enumerate(parts, 1):
        if column.base in ("struct", "tuple"):
            found.append(_listed(db, part, f"struct_extract_at({value}, {number})", depth))
        elif column.base == "union":
            found.append(_listed(db, part, f"({value}).{db.quote(part.name)}", depth))
        elif inner := _listed(db, part, item := f"_levada_{depth}", depth + 1):
            sides = f"map_keys({value})", f"map_values({value})"
            items = sides[number - 1] if column.base == "map" else f"{value}::{part.declared}[]"
            found.append(f"flatten(list_transform({items}, lambda {item}: {inner}))")
    return f"flatten([{', '.join(filter(None, found))}])" if any(found) else None


def require_types(field: pa.Field) -> None:
    """For a field that is to fill a VARIANT."""
    if native_type(field, AS_TEXT):
        raise LevadaError(
            f'column "{field.name}" has a VARIANT with a date, a time, a UUID, bytes or another '
            "value that JSON lacks, which would arrive as text. In a `query`, select such values "
            "as columns of their own types. To accept the text, cast the column to JSON there, or "
            "create the target's column as JSON."
        )
