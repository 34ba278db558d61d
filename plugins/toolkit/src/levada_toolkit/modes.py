"""What a writer's `mode` forbids, for any target that holds a table."""

from levada.contract import Context
from levada.errors import JobError, LevadaError

__all__ = ["TableReplacer", "refuse_rows"]


class TableReplacer:
    """A second base for a Writer whose target may take its name from the source's table."""

    __slots__ = ()

    @property
    def replaces_tables(self) -> bool:
        """True if a run replaces all that an earlier one wrote of the same table."""
        return False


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
