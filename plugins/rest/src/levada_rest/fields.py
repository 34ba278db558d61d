"""Finds a field by its name or path in records whose columns are JSON text."""

from collections.abc import Sequence

import pyarrow as pa

from levada.contract import Json
from levada.errors import LevadaError, suggest
from levada_rest.template import steps_to
from levada_toolkit import paths
from levada_toolkit.columns import match_name
from levada_toolkit.json import as_array, objects
from levada_toolkit.paths import Steps
from levada_toolkit.strings import each


def route_to(name: str, columns: Sequence[str], wanted_by: str) -> Steps:
    """The column that holds a field, and then the steps into it."""
    steps = steps_to(name)
    flattened = tuple(name.split("__"))
    for route in ((name,), steps, ("__".join(map(str, steps)),), flattened):
        if (column := match_name(str(route[0]), columns)) is not None:
            return (column, *route[1:])
    raise LevadaError(
        f'{wanted_by} needs the field "{name}", which the records lack. '
        f"{suggest(name, columns, 'They have')}"
    )


def texts_at(batch: pa.RecordBatch, route: Steps) -> pa.Array:
    """Each record's JSON text for the field; null where it is absent."""

    def inner(text: str) -> bytes | None:
        found = paths.walk(text.encode(), route[1:])
        return None if found is None else bytes(found)

    return each(batch[route[0]], inner) if route[1:] else batch[route[0]]


def record_texts(batch: pa.RecordBatch) -> list[str]:
    """Alike for equal records, whatever the order of their fields."""
    names = sorted(batch.schema.names)
    if all(kind == pa.string() for kind in batch.schema.types):
        return list(objects(names, [batch[name] for name in names], len(batch), False).to_pylist())
    return [str(record) for record in batch.select(names).to_pylist()]


def values_at(batch: pa.RecordBatch, route: Steps) -> list[Json]:
    return list(paths.decode(as_array(texts_at(batch, route))))
