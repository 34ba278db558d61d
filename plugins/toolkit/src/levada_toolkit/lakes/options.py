"""The options of a table format's writer, and what follows from them alone."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from attrs import frozen

from levada.contract import Context, Form, StateKeeper
from levada.options import option
from levada_toolkit.deletes import DeletingWriter
from levada_toolkit.modes import TableReplacer, check_mode
from levada_toolkit.nesting import FLATTENED_HELP


@frozen
class LoadOptions(StateKeeper, DeletingWriter, TableReplacer):
    form: ClassVar[Form] = "nested"
    storage: dict[str, Any] = option({}, help="Options for the storage, such as credentials.")
    mode: Literal["append", "replace", "upsert", "mirror"] | None = option(
        None, help="What to do with a table that has rows; without a mode it is refused."
    )
    keys: list[str] = option([], help="The fields that identify a row.")
    replace_by: list[str] = option([], help="Replace only rows with this load's values of these.")
    allow_empty: bool = option(False, help="Let `replace` succeed with no rows.")
    partition_by: list[str] = option([], help="The fields that a new table is partitioned by.")
    schema_changes: Literal["add_columns", "evolve", "fail"] = option(
        "add_columns", help="Add new columns; also widen types that are too narrow; or do neither."
    )
    absent_fields: Literal["keep", "clear"] = option(
        "keep", help="Whether an upsert keeps a column's value if a record lacks the field."
    )
    flattened: dict[str, bool] = option({}, help=FLATTENED_HELP)

    @property
    def upserts(self) -> bool:
        return self.mode in ("upsert", "mirror")

    @property
    def mirrors(self) -> bool:
        return self.mode == "mirror"

    @property
    def repeatable(self) -> bool:
        return self.upserts or self.mode == "replace"

    @property
    def takes_deltas(self) -> bool:
        return self.mode != "replace"

    @property
    def overwrites(self) -> bool:
        return self.replaces_tables and "{table}" not in self.identity()

    @property
    def replaces_tables(self) -> bool:
        return self.mode == "replace" and not self.replace_by

    @property
    def record_keys(self) -> Sequence[str]:
        return self.keys

    @property
    def rerun_takes(self) -> Literal["nothing", "missing", "all"]:
        return "missing"

    def check(self, context: Context) -> None:
        is_idle = self.delete_scope and not self.mirrors
        check_mode(self, context, ("delete_scope", is_idle, "needs `mode: mirror`."))
