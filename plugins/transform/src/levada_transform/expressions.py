"""SQL expressions that give one value for each record."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import duckdb
import pyarrow as pa

from levada.contract import Context
from levada.errors import JobError
from levada_toolkit.columns import Column, data_columns, match_name
from levada_toolkit.forms import SEPARATOR, flatten
from levada_toolkit.projection import split_rows
from levada_toolkit.values import Sql
from levada_transform.absence import flattened
from levada_transform.binding import TypeMismatch, bind
from levada_transform.database import Database, failure_of
from levada_transform.ordering import valued_names
from levada_transform.rows import Where, no_such_field, renamed
from levada_transform.strays import Mixtures, mixture_of, named, surveyed
from levada_transform.syntax import Node, Query, expression, find, may_choose_null, redirection
from levada_transform.tables import Table
from levada_transform.values import from_sql, is_rewritten_json, outgoing

_ROWS = "_levada_rows"
_CLAUSES = ("modifiers", "where_clause", "group_expressions", "having", "qualify", "sample")
_BAD_VALUE = (duckdb.DataError, duckdb.InvalidInputException)
_ALIKE = 20
_ONE_RECORD = "an expression sees one record at a time; use the `sql` transform for this"


class Outcome(NamedTuple):
    """The values of the rows that an expression succeeds on, and the reason for each other row."""

    column: Column
    reasons: dict[int, str]


def parse(sql: Sql, where: Where) -> Query:
    query = Query(sql, where, f"SELECT ({{}}\n) FROM {_ROWS}")
    node = query.node
    if len(node.get("select_list", ())) != 1 or any(node[clause] for clause in _CLAUSES):
        raise query.refusal("expected one expression")
    if query.tables() != [_ROWS] or find(node["select_list"], "WINDOW", "STAR"):
        raise query.refusal(_ONE_RECORD)
    return query


def check_syntax(expressions: Mapping[Where, Sql]) -> None:
    problems = []
    for where, sql in expressions.items():
        try:
            parse(sql, where)
        except JobError as error:
            problems += error.problems
    if problems:
        raise JobError(*problems)


def implied_by(database: Database, sql: Sql, names: Sequence[str]) -> Node | None:
    """What a condition demands of these fields alone, if anything."""
    statement = "SELECT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT'"

    def implied(node: Node) -> Node | None:
        if node["type"] in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            parts = list(filter(None, map(implied, node["children"])))
            if not parts or (
                node["type"] == "CONJUNCTION_OR" and len(parts) < len(node["children"])
            ):
                return None
            return node | {"children": parts} if parts[1:] else parts[0]
        paths = [ref["column_names"] for ref in find(node, "COLUMN_REF")]
        if not paths or any(path[1:] or not match_name(path[0], names) for path in paths):
            return None
        called = {call["function_name"].lower() for call in find(node, "FUNCTION")}
        fickle = database.relation(statement, {}).fetchall() if called else []
        return None if called.intersection(name for (name,) in fickle) else node

    return implied(parse(sql, ()).node["select_list"][0])


def valued_in(expressions: Iterable[Sql]) -> set[str]:
    """The fields on whose values they may depend."""
    return {name for sql in expressions for name in valued_names(parse(sql, ()), is_final=True)}


def surveyed_for(
    context: Context,
    batches: Iterable[pa.RecordBatch],
    expressions: Iterable[Sql],
    keys: Iterable[str] = (),
) -> tuple[Mixtures, Iterator[pa.RecordBatch]]:
    """The mixtures among the fields that expressions name, or that are `keys`, and the batches."""
    names = valued_in(expressions)
    return surveyed(context, batches, named(names | {key.replace(".", SEPARATOR) for key in keys}))


class Expression:
    """Evaluates one expression over batches of one schema, into the column `name`."""

    def __init__(
        self,
        database: Database,
        sql: Sql,
        where: Where,
        name: str,
        mixtures: Mixtures,
        condition: bool = False,
        part: Node | None = None,
    ) -> None:
        self._database, self._name, self._condition = database, name, condition
        self._query, self._shown = parse(sql, where), str(sql)
        if part:  # Of `sql`, which it stands for.
            self._query.node["select_list"] = [part]
        self._paths = [ref["column_names"] for ref in find(self._query.node, "COLUMN_REF")]
        self.may_choose_null = may_choose_null(self._query.node)
        self._mixtures, self._stored = mixtures, f"_levada_{id(self)}"
        self._table: Table | None = None
        self._statement: str | None = None

    def _prepare(self, batch: pa.RecordBatch) -> Table:
        query, stored = self._query, self._stored
        table = Table(f"{stored}_view", stored, batch, query, self._mixtures)
        # Without such a field, DuckDB would put its own user's name there.
        names_user = ["user"] in self._paths and not find(query.node, "LAMBDA")
        if names_user and batch.num_rows and not match_name("user", batch.schema.names):
            raise query.refusal(no_such_field("user", [batch]))
        self._database.show(stored, table.typed(batch))
        query.node["from_table"] |= redirection(query.node["from_table"], table.name)
        try:
            _, (self._type,), (self._is_quotient,) = bind(self._database, query, [table])
        except TypeMismatch:
            if batch.num_rows or not table.empty:
                raise
            return table  # With no records and no types, there is nothing for it to be wrong about.
        if self._condition and str(self._type) != "BOOLEAN" and not table.empty:
            raise query.refusal(f"expected a condition that is true or false, found {self._type}")
        (item,) = query.node["select_list"]
        self._refuse_aggregates(item)
        if is_rewritten_json(self._type):
            table.guard_json()
        wrapper = "CAST($1 AS BOOLEAN)" if self._condition else outgoing("$1", self._type)
        query.node["select_list"] = [expression(f"TRY(({wrapper}) IS NULL) IS NULL", item)]
        self._trial = query.text()
        query.node["select_list"] = [expression(wrapper, item)]
        self._statement, self._values = query.text(), query.values()
        return table

    def _refuse_aggregates(self, item: dict[str, object]) -> None:
        """A WHERE clause takes nothing that changes the number of rows."""
        query = self._query
        query.node["where_clause"] = expression("$1 IS NULL", item)
        try:
            self._database.relation(query.text(), query.values())
        except duckdb.BinderException:
            raise query.refusal(_ONE_RECORD) from None
        query.node["where_clause"] = None

    def evaluate(self, batch: pa.RecordBatch) -> Outcome:
        if self._table is None:
            self._table = self._prepare(batch)
            self._table.drop_sample()
        if self._statement is None:
            nothing = pa.nulls(0, pa.bool_() if self._condition else pa.null())
            return Outcome(Column(pa.field(self._name, nothing.type), nothing), {})
        typed, reasons = self._table.typed(batch), dict[int, str]()
        try:
            values = self._run(self._statement, typed)
        except _BAD_VALUE as error:
            if not batch.num_rows:
                raise self._query.refusal(failure_of(error).message) from None
            reasons = self._failures(self._statement, typed)
            values = self._run(self._statement, split_rows(typed, list(reasons))[0])
        inferred = self._table.inferred
        return Outcome(
            from_sql(self._name, values, self._type, inferred, self._is_quotient), reasons
        )

    def _run(self, statement: str, typed: pa.RecordBatch) -> pa.Array:
        self._database.show(self._stored, typed)
        result = self._database.relation(statement, self._values).to_arrow_table()
        return result.column(0).combine_chunks()

    def _failures(self, statement: str, typed: pa.RecordBatch) -> dict[int, str]:
        """TRY finds the rows at once. If many in a row fail alike, the rest are not asked why."""
        try:
            failed = typed.filter(self._run(self._trial, typed))
        except duckdb.Error:  # TRY takes no subquery or volatile function.
            return dict(self._bisected(statement, typed))
        reasons = dict(self._bisected(statement, failed[:_ALIKE]))
        if len(reasons) == _ALIKE and len(alike := set(reasons.values())) == 1:
            return dict.fromkeys(failed["n"].to_pylist(), alike.pop())
        return reasons | dict(self._bisected(statement, failed[_ALIKE:]))

    def _bisected(self, statement: str, typed: pa.RecordBatch) -> Iterator[tuple[int, str]]:
        try:
            if typed.num_rows:
                self._run(statement, typed)
        except _BAD_VALUE as error:
            if half := typed.num_rows // 2:
                yield from self._bisected(statement, typed[:half])
                yield from self._bisected(statement, typed[half:])
            else:
                yield typed["n"][0].as_py(), f"{self._shown}: {failure_of(error).message}"

    def copied(self, batch: pa.RecordBatch) -> Column | None:
        """The field in source form, if the expression is only its name."""
        (item,) = self._query.node["select_list"]
        if self._table or item["class"] != "COLUMN_REF":
            return None
        for fields in (batch, flatten(batch)):
            columns = {column.field.name: column for column in data_columns(fields)}
            if name := match_name(SEPARATOR.join(item["column_names"]), list(columns)):
                if mixture := mixture_of(columns[name].field, self._mixtures):
                    self._mixtures[self._name] = mixture
                return renamed(
                    columns[name] if fields is batch else flattened(batch, columns[name]),
                    self._name,
                )
        return None

    def inputs(self, batch: pa.RecordBatch) -> list[Column]:
        """The fields that it reads."""
        top = {column.field.name: column for column in data_columns(batch)}
        is_nested = any(path[1:] or SEPARATOR in path[0] for path in self._paths)
        flat = {c.field.name: c for c in data_columns(flatten(batch))} if is_nested else {}
        found = []
        for path in self._paths:
            if (name := match_name(SEPARATOR.join(path), list(flat))) and name not in top:
                found.append(flattened(batch, flat[name]))
            elif name := match_name(path[0], list(top)):
                found.append(top[name])
        return found
