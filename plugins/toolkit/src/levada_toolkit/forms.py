"""From settled columns in source form to the forms that writers ask for.

A JSON column of objects is a struct once it is settled, or sooner: its own JSON text first, then
a child for each key, named with a leading dot. Filtering or reordering rows keeps both in step.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from levada.contract import Form
from levada_toolkit import dates
from levada_toolkit.binary import from_base64
from levada_toolkit.columns import (
    NUMBER_BITS,
    POSITION,
    Column,
    Meta,
    batch_of,
    columns_of,
    distinct_names,
    inference,
    kind_of,
    marked,
    meta_of,
)
from levada_toolkit.columns.exponents import without_exponents
from levada_toolkit.columns.native import (
    is_simple,
    native_json,
    native_text,
    number_json,
    simplified,
)
from levada_toolkit.json.text import begins, compact, quote, unquote, without_nulls
from levada_toolkit.strings import concatenated, only, where

__all__ = [
    "SEPARATOR",
    "absent_rows",
    "arranged",
    "as_json",
    "as_text",
    "as_typed",
    "children_of",
    "flat_paths",
    "flatten",
    "in_gaps",
    "is_expanded",
    "is_simple",
    "native_json",
    "native_text",
    "number_json",
    "object_names",
    "present",
    "present_column",
    "simplified",
    "typed_field",
    "unexpanded",
    "value_text",
    "whole",
    "without_exponents",
]


SEPARATOR = "__"
"""What joins a parent's name and a child's in a flattened name."""


def is_expanded(field: pa.Field) -> bool:
    """Whether it is a JSON column of objects, with a child for each key."""
    return bool(pa.types.is_struct(field.type)) and meta_of(field).form == "json"


def is_as_read(field: pa.Field) -> bool:
    """Whether it is expanded only as a head start, so that its own text says all there is."""
    return is_expanded(field) and all(
        meta_of(child) == Meta(form="json") and (child.type == pa.string() or is_as_read(child))
        for child in field.type
    )


def whole(column: Column) -> Column:
    """The column's own values, without the children of an expanded one."""
    if not is_expanded(column.field):
        return column
    own = pc.struct_field(column.values, 0) if column.values.null_count else column.values.field(0)
    return Column(column.field.with_type(pa.string()), own)


def unexpanded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With `whole` columns, as one who looks into a JSON reader's batches wants them."""
    if not any(map(is_expanded, batch.schema)):
        return batch
    columns = list(map(whole, columns_of(batch)))
    return batch_of(columns, len(batch)).replace_schema_metadata(batch.schema.metadata)


def children_of(column: Column) -> list[Column]:
    """The columns of an expanded JSON column's keys, or of an Arrow struct's fields."""
    if not pa.types.is_struct(column.field.type):
        return []
    pairs = list(zip(column.field.type, column.values.flatten(), strict=True))
    if is_expanded(column.field):
        return [Column(field.with_name(field.name[1:]), values) for field, values in pairs[1:]]
    return [Column(field.with_nullable(True), values) for field, values in pairs]


def _leaves(batch: pa.RecordBatch, structs: bool) -> dict[str, tuple[Column, ...]]:
    """For each flattened name, the columns that lead to it, outermost first."""

    def paths(*path: Column) -> Iterator[tuple[Column, ...]]:
        field = path[-1].field
        opens = is_expanded(field) or (structs and meta_of(field).kind != "json")
        children = children_of(path[-1]) if opens else []
        if not children:
            yield path
        for child in children:
            yield from paths(*path, simplified(child))

    found = [path for top in columns_of(batch) for path in paths(top)]
    # A key that is spelt `a__b` keeps its name against a flattened one, which a space marks.
    names = distinct_names(
        f"{_joined(path)} " if path[1:] else path[0].field.name for path in found
    )
    return dict(zip(names, found, strict=True))


def _joined(path: Sequence[Column]) -> str:
    return SEPARATOR.join(column.field.name.strip() for column in path)


def flatten(batch: pa.RecordBatch, structs: bool = True) -> pa.RecordBatch:
    """Objects as `parent__child` columns, still in source form, under distinct names."""
    renamed = []
    for name, (*parents, leaf) in _leaves(batch, structs).items():
        field, values = whole(leaf)
        for parent in parents:
            if not (said := meta_of(parent.field).absence).keys() <= meta_of(field).absence.keys():
                field = marked(field, **said)
        renamed.append(Column(field.with_name(name), values))
    return batch_of(renamed, batch.num_rows)


def flat_paths(batch: pa.RecordBatch, structs: bool = True) -> dict[str, tuple[str, ...]]:
    """For each name that `flatten` gives, the keys that lead to it."""
    found = _leaves(batch, structs).items()
    return {n: tuple(column.field.name for column in path) for n, path in found}


def parents_of(name: str) -> list[str]:
    """The objects, outermost first and in lower case, that a flattened name may have come from.

    For `a___b` those are `a` and `a_`.
    """
    name = name.casefold()
    return [name[:at] for at in range(1, len(name)) if name.startswith(SEPARATOR, at)]


def object_names(fields: pa.Schema | pa.StructType, start: str = "") -> set[str]:
    """The flattened names, in lower case, of the objects that `flatten` opens."""
    found = set[str]()
    for field in (field for field in fields if pa.types.is_struct(field.type)):
        name = start + (field.name.removeprefix(".") if start else field.name).strip().casefold()
        if is_expanded(field) or meta_of(field).kind != "json":
            found |= {name, *object_names(field.type, name + SEPARATOR)}
    return found


def in_gaps(column: Column, positions: pa.Array) -> pa.Array:
    """Which rows come from an origin, such as a file, that lacks the column."""
    gaps = pa.array(meta_of(column.field).gaps, pa.int64())
    is_lacking = pc.is_in(pc.shift_right(positions, NUMBER_BITS), gaps)
    return pc.and_(is_lacking, whole(column).values.is_null())


def _is_whole_object(column: Column) -> bool:
    profile = meta_of(column.field).profile
    return bool(profile and "object" in profile.kinds) and not is_expanded(column.field)


def absent_rows(
    batch: pa.RecordBatch, names: Sequence[str], were_objects: Container[str] = ()
) -> list[pa.Array]:
    """For each flattened name, which records say nothing of it. A null parent makes it null.

    So does the same field in its other shape: whole in place of flattened, or the reverse.
    A plain field is a parent only if it is among the `were_objects` of a target, in lower case.
    """
    leaves, never = _leaves(batch, True), pa.repeat(False, batch.num_rows)
    parents = {
        _joined(path[:depth]).casefold(): path[:depth]
        for path in leaves.values()
        for depth in range(1, len(path) + 1)
    }

    def absent(name: str) -> pa.Array:
        path, start = leaves.get(name), name.casefold()
        if path is None and start in parents and is_expanded(parents[start][-1].field):
            path = parents[start]
        is_given = path is not None
        if path is None:
            start = max(parents.keys() & parents_of(name), key=len, default="")
            path = parents[start] if start else ()
        is_plain = bool(path) and not (is_given or children_of(path[-1]))
        is_whole = bool(path) and _is_whole_object(path[-1])
        if is_plain and not is_whole and start not in were_objects:
            path = path[:-1]  # As `type` is no parent of `type__c`.
        lacking = ended = never
        for field, values in map(whole, path):
            if meta_of(field).sparse:
                lacking = pc.or_(lacking, pc.and_not(values.is_null(), ended))
            if meta_of(field).gaps and POSITION in leaves:
                lacking = pc.or_(lacking, in_gaps(Column(field, values), batch[POSITION]))
            null = without_nulls(values) if meta_of(field).form == "json" else values
            ended = pc.or_(ended, null.is_null())
        if is_whole or (is_plain and start in were_objects):
            ended = pc.or_(ended, pc.not_equal(as_json(path[-1]), "{}").fill_null(False))
        return lacking if is_given else pc.or_(lacking, pc.invert(ended))

    return list(map(absent, names))


def as_text(column: Column) -> pa.Array:
    """Each value's text: a cell as it was, a JSON string without its quotes."""
    field, values = whole(column)
    meta = meta_of(field)
    if meta.form != "json":
        return values if field.type == pa.string() else native_text(values)
    values, kinds = without_nulls(values), meta.profile.kinds if meta.profile else None
    if kinds is None or kinds & {"object", "array"}:
        values = compact(values)
    if meta.kind == "json" or (kinds is not None and kinds <= {"number", "boolean"}):
        return values
    if kinds is not None and kinds.isdisjoint(("number", "boolean", "object", "array")):
        return unquote(values)
    strings = begins(values, '"')
    return where(strings, values, unquote) if strings.false_count else unquote(values)


def value_text(column: Column) -> pa.Array:
    """Like `as_text`, but a typed column loses its padding and local spelling."""
    meta, texts = meta_of(column.field), as_text(column)
    verdict = inference.verdict_of(meta)
    if meta.form is None or verdict.kind in ("text", "json"):
        return texts
    return inference.canonical(texts, meta, verdict)


def as_json(column: Column) -> pa.Array:
    """Each value's JSON text, on one line; null where it is null or absent."""
    field, values = whole(column)
    meta = meta_of(field)
    if meta.form == "json":
        return compact(without_nulls(values))
    if meta.form is None and field.type != pa.string():
        return native_json(values)
    kind = inference.verdict_of(meta).kind if meta.profile else meta.kind
    texts = value_text(column)
    if kind == "json":
        return compact(pc.utf8_trim(texts, " \t\r\n"))
    if kind in ("integer", "decimal", "float"):
        return number_json(texts)
    return texts if kind == "boolean" else quote(texts)


def typed_field(field: pa.Field) -> pa.Field:
    """What `as_typed` makes of a column."""
    meta = meta_of(field)
    if meta.form is None:
        if pa.types.is_null(field.type):
            return marked(field.with_type(pa.string()), empty=True)
        if isinstance(field.type, pa.UuidType):
            return marked(field.with_type(pa.string()), native=meta.native or "uuid")
        textual = kind_of(field) in ("text", "json")
        return marked(field.with_type(pa.string()), kind=kind_of(field)) if textual else field
    if meta.typed:
        (was,) = pa.ipc.read_schema(pa.py_buffer(meta.typed))
        return typed_field(marked(was.with_name(field.name), **meta.absence))
    verdict = inference.verdict_of(meta)
    return marked(
        pa.field(field.name, verdict.type, field.nullable),
        kind=verdict.kind,
        native=meta.native,
        key=meta.key,
        inferred=True,
        empty=meta.kind in (None, "timestamp") and bool(meta.profile and not meta.profile.kinds),
        digits=verdict.digits,
        guessed=(meta.form, meta.kind, verdict.kind) == ("text", None, "decimal"),
        **meta.absence,
    )


def as_typed(column: Column) -> Column:
    """A settled column as Arrow values of the type that all of them allow."""
    field, meta = typed_field(column.field), meta_of(column.field)
    if meta.form is None and field.type == column.field.type:
        return Column(field, column.values)
    if meta.profile and "exponent" in meta.profile.traits and pa.types.is_decimal(field.type):
        kept = replace(meta.profile, traits=meta.profile.traits - {"exponent"})
        texts = value_text(Column(marked(column.field, profile=kept), column.values))
        with suppress(pa.ArrowInvalid):  # Arrow reads exponents, except a large one on a zero.
            return Column(field, texts.cast(field.type))
    texts = value_text(column)
    if meta.profile and "spare zeros" in meta.profile.traits and kind_of(field) == "timestamp":
        texts = dates.without_spare_zeros(texts)
    if kind_of(field) == "time":
        texts = concatenated("1970-01-01T", texts).cast(pa.timestamp("us"))
    elif kind_of(field) == "binary":
        texts = from_base64(texts)
    return Column(field, texts.cast(field.type))


def present_column(column: Column, form: Form) -> Column:
    """A settled column in a writer's form. Unlike `present`, it flattens nothing."""
    if form == "nested" and meta_of(column.field).form is None:
        return column
    if form in ("typed", "nested"):
        return as_typed(column)
    field = typed_field(column.field)
    texts = as_text(column) if form == "text" else as_json(column)
    if form == "sparse":
        texts = texts.fill_null("null")
        if meta_of(column.field).form == "json" or meta_of(column.field).sparse:
            texts = only(whole(column).values.is_valid(), texts)
    return Column(marked(field.with_type(pa.string()), kind=kind_of(field)), texts)


def arranged(batch: pa.RecordBatch, form: Form) -> pa.RecordBatch:
    """The columns that a writer of this form gets, still in source form."""
    return batch if form in ("json", "sparse") else flatten(batch, structs=form != "nested")


def present(batch: pa.RecordBatch, form: Form) -> pa.RecordBatch:
    """A settled batch in a writer's form. `kind_of` tells each column's type in any form."""
    columns = [present_column(column, form) for column in columns_of(arranged(batch, form))]
    return batch_of(columns, batch.num_rows)
