"""What a table's state and rows tell of the loads before this one: which field has which column."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import starmap

from levada.contract import Json
from levada.errors import LevadaError
from levada_sql.database import Name, Table
from levada_sql.load.options import LoadOptions
from levada_sql.load.plan import Plan
from levada_sql.load.session import Step
from levada_sql.load.stage import Stage
from levada_sql.load.state import COLUMNS, REQUIRED, State
from levada_toolkit.columns import match_name
from levada_toolkit.deletes import DELETE, deletes_of
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.naming import FIELDS, has_suffix
from levada_toolkit.nesting import Nesting


class Earlier:
    """It gives the records' fields their lasting names, so it comes before any use of those."""

    def __init__(
        self,
        options: LoadOptions,
        step: Step,
        plan: Plan,
        name: Name,
        state: State,
        table: Table | None,
    ) -> None:
        self._options, self._step, self._plan, self._name = options, step, plan, name
        self._state, self._table = state, table or Table("", [])
        self._recalled = partial(step.recalled, state) if table else lambda _: None
        others = deletes.forerunners if (deletes := deletes_of(plan.stream)) else ()
        # By field, the columns that the job has written, or a mirror whose place it may take.
        self._written = self._written_by([COLUMNS + job for job in (*others, step.context.job)])
        self._stored: dict[str, str] = self._recalled(FIELDS) or {}
        self._recorded = self._with_older(self._stored)
        owners = {column: field for field, column in self._recorded.items()}
        self._columns = {owners.get(c.name, c.name): c for c in self._table.columns}
        self.nesting = Nesting(plan.stream, list(self._columns), self._recalled)
        self.nesting.keep_names()

    def _written_by(self, keys: list[str]) -> dict[str, str]:
        return {f: column for key in keys for f, column in (self._recalled(key) or {}).items()}

    @cached_property
    def _written_by_any(self) -> dict[str, str]:
        keys = []
        with self._step.optional():
            keys = self._state.keys(COLUMNS)
        return self._written_by(keys)

    def _with_older(self, stored: dict[str, str]) -> dict[str, str]:
        """A table that has no record of its own may have those of its jobs."""
        is_unclear = not stored and any(has_suffix(c.name) for c in self._table.columns)
        older = [*(self._written_by_any.items() if is_unclear else ()), *self._written.items()]
        found, naming = dict[str, str](), self._plan.naming
        columns = {*(c.name for c in self._table.columns), *(column for _, column in older)}
        # One that was suffixed has met its twin, which a job with one of them alone may not have.
        for field, column in sorted(older, key=lambda pair: has_suffix(pair[1])):
            is_news = field not in stored and (field != column or has_suffix(column))
            if is_news and naming.is_named_for(field, column, columns):
                found = naming.record(found, {field: column})
        return naming.record(found, stored)

    def extend(self, updates: bool) -> None:
        """Plans the load into the table. It `updates` if rows that are there may change."""
        plan, table, options = self._plan, self._table, self._options
        if options.by_position:
            self._written = plan.by_position(table)
        else:
            self._trace(updates)
        recorded = self._written if options.by_position else self._recorded
        plan.extend(table, recorded, self._written.values(), self.nesting, options.schema_changes)
        if options.schema_changes == "evolve":
            keeps = options.mode == "upsert" and options.absent_fields == "keep"
            plan.loosen(table, self._recalled(REQUIRED) or (), self.nesting, keeps)
        if plan.added and options.schema_changes == "fail":
            names = ", ".join(column.name for column in plan.added)
            raise LevadaError(
                f"{self._name} lacks the columns {names}, and `schema_changes` is fail. "
                "Add them, or leave them out with `exclude`."
            )
        plan.take_on(table, self.nesting.is_other_shape)

    def _trace(self, updates: bool) -> None:
        options, given = self._options, self._plan.stream.schema.names
        alike = {name.casefold() for name in given}
        lacking = {
            field: column
            for field, column in self._columns.items()
            if SEPARATOR in field and not column.generated
            if not (field.casefold() in alike and match_name(field, given))
        }
        keeps = options.mode == "upsert" and options.absent_fields == "keep"
        cleared, named = {*self._written.values()} if not keeps else (), options.update_fields

        def may_be_part(field: str) -> bool:
            """No tool that flattens objects gives a part a default, or requires it."""
            column = lacking[field]
            is_loose = column.nullable and not column.defaulted
            return is_loose or column.name in self._written_by_any.values()

        def matters(field: str) -> bool:
            name = lacking[field].name
            may_change = updates and (named is None or match_name(name, named))
            return bool(may_change) and name not in cleared

        # A user who may only insert cannot look at the rows, and leaves that to a later upsert.
        with nullcontext() if updates or not lacking else self._step.optional():
            self.nesting.trace(lacking, options.flattened, self._beside, may_be_part)
        self.nesting.keep_doubts(keeps, matters)

    def _with_values(self, fields: list[str], rows: str) -> list[str]:
        db = self._step.session.db
        counts = ", ".join(f"count(t.{db.quote(self._columns[f].name)})" for f in fields)
        (found,) = db.rows(f"SELECT {counts} FROM {self._table.own} AS t WHERE {rows}")
        return [field for field, count in zip(fields, found, strict=True) if int(count)]

    def _beside(self, parent: str, parts: list[str]) -> list[str]:
        if not (whole := match_name(parent, list(self._columns))):
            return []
        column = self._step.session.db.quote(self._columns[whole].name)
        return self._with_values(parts, f"t.{column} IS NOT NULL")

    def settle_doubts(self, stage: Stage | None) -> None:
        """Before the rows of the stage change the table's. Without one, any row may change."""
        plan = self._plan
        for parent, parts in self.nesting.doubts.items():
            rows = "1 = 1"
            if stage:
                column = plan.targets.get(parent) or self._columns[parts[0]]
                is_sparse = column in plan.absence.columns
                said = f" AND NOT ({plan.absence.condition(column)})" if is_sparse else ""
                said += f" AND s.{DELETE} = 0" if DELETE in (c.name for c in plan.marks) else ""
                rows = f"EXISTS (SELECT 1 FROM {stage.sql} AS s WHERE {stage.on}{said})"
            if found := self._with_values(parts, rows):
                self.nesting.settle(self._name, parent, found, self._beside(parent, found))

    def _remember_required(self, keep: Callable[[str, Json], None]) -> None:
        """Only a NOT NULL that came from the source may go when the source's does."""
        made = [c.name for c in self._plan.columns if not (c.nullable or c.key)]
        if made and not self._table.columns:
            keep(REQUIRED, made)

    def remember(self) -> None:
        options, keep = self._options, partial(self._step.session.memory.keep, self._name)
        now = {field: column.name for field, column in self._plan.targets.items()}
        naming, by_place = self._plan.naming, options.by_position and self._table.columns
        recorded = naming.record(self._recorded, {} if by_place else now)
        if options.remember:
            self._remember_required(keep)
            taken = set(now.values())
            keep(
                self._step.columns_key,
                {f: c for f, c in self._written.items() if c not in taken} | now,
            )
        # Nothing else would keep the next load from mixing two fields, or tell it what to clear.
        columns = [*self._table.columns, *self._plan.targets.values()]
        is_keyed = options.mirrors or self._table.uniques or any(c.key for c in columns)
        is_needed = self.nesting.needs_record(bool(is_keyed))
        is_needed |= any(starmap(naming.gave_way, recorded.items()))
        is_needed |= naming.has_seconds([column.name for column in columns])
        if options.remember or is_needed:
            if recorded != self._stored:
                keep(FIELDS, recorded)
            self.nesting.save(keep)
