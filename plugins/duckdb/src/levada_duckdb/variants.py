"""A VARIANT travels as JSON, from which a date comes back as text, and a decimal as a double."""

import pyarrow as pa

from levada.errors import LevadaError
from levada_duckdb.types import NESTED, SCHEME, members
from levada_sql.database import Catalogue, Column, Selection, native_type

AS_TEXT = f"{SCHEME}+text"  # In place of the scheme, for a field in which that has happened.


def loses_types(db: Catalogue, selection: Selection, column: Column) -> bool:
    if not (listed := _listed(db, column, db.quote(column.name))):
        return False
    given = selection.select(f"unnest({listed})")
    changed = ") AS given(v) WHERE v IS DISTINCT FROM v::JSON::VARIANT"
    return db.first_row("SELECT 1 FROM (", *given, changed) is not None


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
            f'column "{field.name}" has a VARIANT with a value that JSON lacks: a date, a UUID or '
            "bytes would arrive as text, and a DECIMAL as a DOUBLE. In a `query`, select such "
            "values as columns of their own types. To keep their text and digits, cast the column "
            "to JSON there, or create the target's column as JSON."
        )
