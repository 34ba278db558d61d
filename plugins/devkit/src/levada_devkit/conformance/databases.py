"""The promises of a database engine, tried through `read: sql` and `write: sql`."""

import datetime as dt
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import pyarrow as pa

import levada_engine
from levada_devkit.conformance import samples, stand_ins
from levada_devkit.conformance.mishaps import CAN_FORK, die, killed
from levada_devkit.conformance.samples import Record
from levada_devkit.conformance.suite import (
    Options,
    require,
    require_failure,
    require_same,
    require_success,
)
from levada_devkit.conformance.tabular import FEW, MANY, TabularSuite
from levada_engine import Report

_NOON = dt.datetime(2026, 1, 1, 12)
# A column as its first load makes it, and values that a server might then round, cut or wrap.
_NARROW: list[tuple[pa.Array, list[Any]]] = [
    (pa.array([1], pa.int16()), [Decimal("1.9"), 2**40, 2**70, "007"]),
    (pa.array([Decimal("1.25")], pa.decimal128(5, 2)), [Decimal("1.239"), 10**6]),
    (pa.array([0.5], pa.float32()), [Decimal("0.1234567890123"), 2**53 + 1]),
    (pa.array([_NOON.date()]), ["2026-01-02T10:30:00"]),
    (pa.array([_NOON]), ["2026-01-02T10:30:00.123456789", "2026-01-02T10:30:00Z"]),
    (pa.array([True]), [2]),
]
_LENIENT = {"errors": {"max_rejects": None}}


def _rows(*pairs: tuple[Any, Any]) -> list[Record]:
    return [{"id": key, "v": value} for key, value in pairs]


class DatabaseSuite(TabularSuite):
    """`url` names a database for tests. The kit drops the tables that it makes there."""

    kind = "database"
    table_name: str  # New for each promise.

    def url(self) -> str:
        raise NotImplementedError

    def sql(self, statement: str) -> Sequence[Sequence[Any]]:
        """Run and commit a statement without the plugin, and give its rows if it has any."""
        raise NotImplementedError

    def refusing(self) -> str:
        """Optional: a URL with `self.secret` as its password, which the server refuses."""
        raise NotImplementedError

    def promise_options(self) -> None:
        """It has a summary, and is a subclass of Database."""
        require(getattr(self.tested, "kind", None) == self.kind, "it is no subclass of Database")
        require(vars(self.tested).get("__doc__"), "the class has no docstring")

    def promise_values(self) -> None:
        """Awkward values come back unchanged, from a new table and from one that exists."""
        records = self._records(2 * FEW)
        for part in (records[:FEW], records[FEW:]):
            require_success(self._load(self.table(part), mode="append"))
        require_same(self.expected(records), self._read())
        stored = self.sql(f"SELECT id, text FROM {self.table_name} ORDER BY id")
        texts = [{"id": record["id"], "text": record["text"]} for record in records]
        require_same(texts, [{"id": key, "text": text} for key, text in stored], "by the driver")

    def promise_nested(self) -> None:
        """Objects and arrays come back unchanged, flattened or as JSON."""
        records = self._nested_records()
        require_success(self._load(self.table(records)))
        self._require_nested(records, self._read())

    def promise_no_rows(self) -> None:
        """A source without records makes an empty table."""
        require_success(self._load(self.table([])))
        self._require([])

    def promise_many_rows(self) -> None:
        """Every record arrives once and is counted, however they are cut into batches."""
        records = _rows(*((n, f"v{n}") for n in range(MANY)))
        report = self._load(records, batch_size=MANY // 3 - 1)
        require_success(report)
        require(report.written == MANY, f"the report says that {report.written:,} were written")
        require_same(records, self._read(fetch_size=MANY // 3 - 1))

    def promise_misfits(self) -> None:
        """A value that its column cannot hold is refused: never rounded, cut or wrapped."""
        names = [f"c{number}" for number in range(len(_NARROW))]
        require_success(
            self._load(pa.table([[0], *(first for first, _ in _NARROW)], ["id", *names]))
        )
        given = [(name, v) for name, (_, odd) in zip(names, _NARROW, strict=True) for v in odd]
        records = [{"id": key, name: value} for key, (name, value) in enumerate(given, 1)]
        self._load_what_fits(records)
        for found in self._read()[1:]:
            self._require_unchanged(records[int(found["id"]) - 1], found)

    def promise_declared_sizes(self) -> None:
        """So is one that is too fine or too long for a table that another program made."""
        self.sql(f"CREATE TABLE {self.table_name} (id integer, n numeric(5, 2), t varchar(3))")
        records: list[Record] = [{"id": 0, "n": Decimal("1.239")}, {"id": 1, "t": "abc  "}]
        self._load_what_fits(records)
        for found in self._read():
            self._require_unchanged(records[int(found["id"])], found)

    def promise_constraints(self) -> None:
        """A repeated key is a reject, or else fails the whole load."""
        require_success(self._load(_rows((1, "a")), keys=["id"]))
        records = _rows((2, "b"), (1, "again"), (3, "c"), (2, "again"))
        report = self._load(records, mode="append", job=_LENIENT)
        whole = report.status == "succeeded"
        self._require(_rows((1, "a"), (2, "b"), (3, "c"))[: 3 if whole else 1])
        require(not whole or report.rejected == 2, f"{report.rejected} were rejected, not 2")

    def promise_failure(self) -> None:
        """A load that fails after its last row leaves no row, no column and no table."""
        failing = stand_ins.sink(None) | {"from": "source"}
        require_failure(self._load(_rows((1, "a")), failing), "another target failed")
        report, _ = self.collect(self._reader())
        require_failure(report, "its table should not exist")
        require_success(self._load(_rows((1, "a"))))
        for mode in ("append", "replace"):
            wider = [{"id": 2, "v": "b", "more": "x"}]
            require_failure(self._load(wider, failing, mode=mode), "another target failed")
            self._require(_rows((1, "a")))
            require("more" not in self._read()[0], "the added column has stayed")

    def promise_dry_run(self) -> None:
        """A dry run changes nothing."""
        require_success(self._load(_rows((1, "a"))))
        require_success(self._load([{"id": 2, "more": "x"}], mode="replace", dry_run=True))
        self._require(_rows((1, "a")))

    def promise_replace(self) -> None:
        """A table that has rows needs a mode, and `replace` swaps them."""
        require_success(self._load(_rows((1, "a"), (2, "b"))))
        require_failure(self._load(_rows((3, "c"))), "the table has rows, and there is no mode")
        require_success(self._load(_rows((2, "new")), mode="replace"))
        self._require(_rows((2, "new")))

    def promise_replace_by(self) -> None:
        """`replace_by` swaps only the rows with the load's values, null included."""
        require_success(self._load(_rows((1, "a"), (2, "A"), (3, None), (4, "b"))))
        require_success(self._load(_rows((5, "a"), (6, None)), mode="replace", replace_by=["v"]))
        self._require(_rows((2, "A"), (4, "b"), (5, "a"), (6, None)))

    def promise_upsert(self) -> None:
        """An upsert updates and inserts, the last record for a key wins, and all are counted."""
        require_success(self._load(_rows((1, "a"), (2, "b")), mode="upsert", keys=["id"]))
        report = self._load(_rows((2, "old"), (3, "c"), (2, "new")), mode="upsert", keys=["id"])
        require_success(report)
        self._require(_rows((1, "a"), (2, "new"), (3, "c")))
        counts = report.steps[-1].details["tables"][self.table_name]
        require((counts["inserted"], counts["updated"]) == (1, 1), f"the report says {counts}")

    def promise_mirror(self) -> None:
        """A mirror inserts, updates and deletes, and writes no row that is the same."""
        first, second = _rows((1, "a"), (2, "b"), (3, None)), _rows((2, "B"), (3, None), (4, "d"))
        require_success(self._load(first, mode="mirror", keys=["id"]))
        require_success(report := self._load(second, mode="mirror", keys=["id"]))
        self._require(second)
        counts = report.written, report.deleted
        require(counts == (2, 1), f"the report says that {counts} were written and deleted")

    def promise_history(self) -> None:
        """A key gets a version for each change, and none for a run that changes nothing."""
        for value, wanted in zip("abba", (1, 1, 0, 1), strict=True):
            require_success(report := self._load(_rows((1, value)), mode="history", keys=["id"]))
            require(report.written == wanted, f"{report.written} versions in place of {wanted}")

    def promise_new_columns(self) -> None:
        """A new field adds a column."""
        records: list[Record] = [{"id": 1}, {"id": 2, "more": "x"}]
        for record in records:
            require_success(self._load([record], mode="append"))
        self._require(records)

    def promise_evolve(self) -> None:
        """`evolve` widens a column, and keeps every digit that was there."""
        records = _rows((1, 2**53 + 1), (2, Decimal("0.5")), (3, "n/a"))
        for record in records:
            require_success(self._load([record], mode="append", schema_changes="evolve"))
        self._require(records)

    def promise_scripts(self) -> None:
        """`before_sql` and `after_sql` share the load's transaction."""
        require_success(self._load(_rows((1, "a"))))
        emptying: Options = {"mode": "append", "before_sql": f"DELETE FROM {self.table_name}"}
        report = self._load(_rows((2, "b")), after_sql="SELECT kit_nothing", **emptying)
        require_failure(report, "`after_sql` is mistaken")
        self._require(_rows((1, "a")))
        after = f"UPDATE {self.table_name} SET id = id + 10"
        require_success(self._load(_rows((2, "b")), after_sql=after, **emptying))
        self._require(_rows((12, "b")))

    def promise_state(self) -> None:
        """Incremental state moves with the commit, and only with it."""
        records = _rows(*((n, "x") for n in range(4)))

        def load(count: int, *more: Options) -> Report:
            source = self._source(records[:count]) | {"incremental": {"field": "id"}}
            return self.run(source, self._writer(mode="append"), *more)

        require_success(load(2))
        require_failure(load(4, stand_ins.sink(None) | {"from": "source"}), "a target failed")
        for _ in range(2):
            require_success(load(4))
        self._require(records)

    def promise_rerun(self) -> None:
        """After a kill before the commit, and a failure after it, each record arrives once."""
        records = _rows(*((n, "x") for n in range(4)))
        failing, sound = map(stand_ins.last_target, (True, False))
        if CAN_FORK:
            dying = sound | {"before_write": die}
            has_died = killed(lambda: self._load(records, dying, mode="append"))
            require(has_died, "the first run failed before it was killed")
        require_failure(self._load(records[:2], failing, mode="append"), "another target failed")
        require_success(self._load(records, sound, mode="append"))
        self._require(records)

    def promise_read_back(self) -> None:
        """A first incremental run knows the records that the table has, and adds only the rest."""
        records = self._records(FEW)
        require_success(self._load(self.table(records[: FEW // 2])))
        source = self._source(self.table(records)) | {"incremental": {"field": "id"}}
        require_success(self.run(source, self._writer(mode="append")))
        require_same(self.expected(records), self._read())

    def promise_incremental_read(self) -> None:
        """A cursor in a number, a text or a time hides no newer row."""
        steps = [(9, "Zz", _NOON), (10, "aa", _NOON.replace(microsecond=1))]
        for key, text, moment in steps:
            record = {"id": key, "v": text, "seen": moment}
            require_success(self._load([record], mode="append"))
            for field in record:
                report, found = self.collect(
                    self._reader(incremental={"field": field}), target=field
                )
                require_success(report)
                require_same([record], found, f"with the cursor in `{field}`")

    def promise_queries(self) -> None:
        """`query` and `where` take parameters as values, and `tables` finds a table."""
        require_success(self._load(records := _rows((1, "50%?"), (2, "' OR ''='"))))
        query = f"SELECT id, v FROM {self.table_name} WHERE v LIKE '50%' OR v = ${{v}}"
        for options in ({"table": None, "query": query}, {"where": "v = ${v} OR id = 1"}):
            require_same(records[:1], self._read({"v": "other"}, **options))
            require_same(records, self._read({"v": records[1]["v"]}, **options))
        require_same(records, self._read(table=None, tables=f"{self.table_name}*"))

    def promise_read_only(self) -> None:
        """A query changes nothing."""
        require_success(self._load(_rows((1, "a"))))
        deleting = f"DELETE FROM {self.table_name}"
        for query in (deleting, f"{deleting} RETURNING id", f"SELECT 1; {deleting}"):
            self.collect(self._reader(table=None, query=query))
            self._require(_rows((1, "a")))

    def promise_refusal(self) -> None:
        """A refused login fails the run, and does not show the password."""
        require_failure(self._load(_rows((1, "a")), url=self.refusing()), "the login is wrong")

    @property
    def name(self) -> str:
        return self.component if isinstance(self.component, str) else str(self.tested.scheme)

    def _applies(self, promise: str) -> bool:
        conditions = {
            "upsert": self.tested.temporary_tables,
            "replace_by": self.tested.temporary_tables,
            "nested": self.nests,
            "evolve": self.tested.widens,
            "refusal": self._overrides("refusing"),
        }
        return bool(conditions.get(promise, True))

    @contextmanager
    def _sandbox(self) -> Iterator[None]:
        with super()._sandbox():
            self.table_name = f"kit_{os.urandom(6).hex()}"
            try:
                yield
            finally:
                self.sql(f"DROP TABLE IF EXISTS {self.table_name}")

    def _source(self, records: list[Record] | pa.Table) -> Options:
        if isinstance(records, list):
            return stand_ins.source(lambda _: [records])
        batch = pa.RecordBatch.from_pylist(records.to_pylist(), records.schema)
        return stand_ins.source(lambda _: [batch], fixed=True)

    def _writer(self, **options: Any) -> Options:
        return {
            "name": "target",
            "write": "sql",
            "url": self.url(),
            "table": self.table_name,
        } | options

    def _reader(self, **options: Any) -> Options:
        step = {"read": "sql", "url": self.url(), "table": self.table_name} | options
        return {name: value for name, value in step.items() if value is not None}

    def _load(
        self,
        records: list[Record] | pa.Table,
        *more: Options,
        job: Options | None = None,
        dry_run: bool = False,
        **options: Any,
    ) -> Report:
        steps = self._source(records), self._writer(**options), *more
        if job is None:
            return self.run(*steps, dry_run=dry_run)
        return levada_engine.run({"name": "kit", "steps": list(steps)} | job, check=False)

    def _load_what_fits(self, records: list[Record]) -> None:
        """One at a time if need be, so that a record that fails the load hides no other."""
        if self._load(records, mode="append", job=_LENIENT).status != "succeeded":
            for record in records:
                self._load([record], mode="append")

    def _read(self, params: Options | None = None, **options: Any) -> list[Record]:
        report, found = self.collect(self._reader(**options), params=params)
        require_success(report)
        return sorted(found, key=lambda record: Decimal(record["id"]))

    def _require(self, records: list[Record]) -> None:
        require_same(records, self._read())

    def _require_unchanged(self, record: Record, found: Record) -> None:
        for name, value in record.items():
            kept = found[name]
            same = samples.is_same(value, kept) or value == _exact_text(kept)
            require(same, f"{value!r} was stored as {kept!r}")


def _exact_text(value: Any) -> str:
    return samples.text_of(value).replace("+00:00", "Z")
