"""What a writer's `mode` forbids, for any target that holds a table."""

from typing import Any

import pyarrow as pa

from levada.contract import Context
from levada.errors import JobError, LevadaError, Problem
from levada_toolkit.columns import kind_of, meta_of

__all__ = ["TableMaker", "TableReplacer", "check_mode", "refuse_empty", "refuse_rows"]


class TableMaker:
    """A second base for a Writer that makes a table even for a source that has only columns."""

    __slots__ = ()

    def would_make(self, context: Context, table: str, schema: pa.Schema) -> bool:
        """Whether a `write` would create the table. It then gets one, though nothing be new."""
        raise NotImplementedError

    @staticmethod
    def needs_values(schema: pa.Schema, own_engine: str | None = None) -> bool:
        """Whether only rows can show a column's type. One from its own engine keeps its type."""

        def is_open(field: pa.Field) -> bool:
            meta = meta_of(field)
            if (engine := (meta.native or "").partition(":")[0]) == own_engine:
                return False
            if field.type == pa.string():  # As for a `numeric` without a size.
                return meta.kind not in (None, "json")
            # SQLite keeps these as any text or number, whatever it declares.
            return engine == "sqlite" and kind_of(field) not in ("integer", "float", "binary")

        return any(map(is_open, schema))


class TableReplacer:
    """A second base for a Writer whose target may take its name from the source's table."""

    __slots__ = ()

    @property
    def replaces_tables(self) -> bool:
        """True if a run replaces all that an earlier one wrote of the same table."""
        return False


def check_mode(writer: Any, context: Context, *own: tuple[str, object, str]) -> None:
    """For the `check` of a DeletingWriter that has the options `mode` and `replace_by`.

    Each of `own` is another option's name, whether it is mistaken, and what to say then.
    """
    replaces, is_delta = writer.mode == "replace", context.load == "delta"
    by_keys = "needs `mode: upsert` or `mode: mirror`."
    mistakes = [
        ("replace_by", writer.replace_by and not replaces, "needs `mode: replace`."),
        ("delete_when", writer.delete_when and not writer.upserts, by_keys),
        ("deleted_at_field", writer.deleted_at_field and not writer.upserts, by_keys),
        *own,
        (
            "mode",
            replaces and not writer.replace_by and is_delta,
            "`replace` would overwrite the whole table with only the new records of an "
            "incremental read. Use append or upsert, or set `replace_by`.",
        ),
    ]
    if problems := [Problem(message, (name,)) for name, made, message in mistakes if made]:
        raise JobError(*problems)
    if is_delta and writer.mode is None and not writer.tables:
        context.warn("An incremental load needs a `mode` to add to its table on later runs.")


def refuse_empty(context: Context, table: object) -> None:
    """For a `replace` that got no rows. Raises unless that only means that nothing is new."""
    if context.load != "delta":
        raise LevadaError(
            f"there are no rows to replace those of {table} with. "
            "If that is expected, set `allow_empty: true`."
        )


def refuse_rows(context: Context, mode: str | None, table: object) -> None:
    """Raises unless the mode allows for a table that has rows."""
    if mode is None:
        raise LevadaError(
            f"{table} already has rows. Choose a `mode`: append adds to them, replace swaps "
            "them, upsert updates them by `keys`, and mirror also deletes those that are gone."
        )
    if mode == "append" and context.load == "refresh":
        raise JobError(
            f"a full refresh would append every record to {table} a second time. Empty the "
            "table first, or use upsert."
        )
