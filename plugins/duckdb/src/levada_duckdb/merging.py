"""Moves staged rows into a table.

DuckDB has no savepoints, so a row that it refused would end the whole transaction. Instead, queries
find the rows that break a constraint, and only the others are moved. DuckDB still checks them.
"""

from collections.abc import Iterator, Sequence

from levada_duckdb.catalogue import DuckDbTable, Link
from levada_duckdb.types import NESTED
from levada_sql.database import ROW, Column, Database, Merge, Refuse

_KEY = "_levada_key"
_KNOWN = "_levada_known"
_WAITING = "_levada_waiting"
_LACKING = 'column "{}": expected a value, and the record lacks it'
Reasons = dict[int, str]  # By ROW.


class Merger:
    def __init__(self, db: Database, merge: Merge, table: DuckDbTable, refuse: Refuse) -> None:
        """`table` is as it is now, after any change to its columns."""
        self._db, self._merge, self._table, self._refuse = db, merge, table, refuse
        self._stage, self._columns = merge.stage, {column.name: column for column in table.columns}
        self._keys = [column.name for column in merge.keys]
        self._on = self._equal("t.", self._keys, "s.", self._keys) or "false"
        self._own = [link for link in table.to_parents if link.other.lower() == table.sql.lower()]
        # DuckDB updates these by deleting the row, which it refuses if another points to it.
        self._rewriting = [c for c in merge.changing if c.name in table.indexed or c.base in NESTED]

    def run(self) -> int:
        """Returns the number of rows inserted."""
        self._complete()
        # A reject may have been another row's parent, or have been about to make way for it.
        while reasons := next(filter(None, self._violations()), None):
            self._reject(reasons)
        if self._own:  # A row may come to point to a new one.
            inserted = self._insert_parents_first()
            self._update()
            return inserted
        self._update()
        return self._insert("true")

    def _complete(self) -> None:
        """Fills in what records say nothing of. No other writer can change it meanwhile."""
        merge, table = self._merge, self._table
        known = f"{table.sql} AS t WHERE {self._on}"
        for name, absent in merge.absent.items():
            quoted = self._db.quote(name)
            update = f"UPDATE {self._stage} AS s SET {quoted} ="
            if self._keys:
                self._db.execute(f"{update} t.{quoted} FROM {known} AND {absent}")
            if default := table.defaults.get(name):
                self._db.execute(f"{update} {default} WHERE {absent} AND NOT EXISTS (FROM {known})")
            if not self._columns[name].nullable:
                lacking = self._rows(f"{self._stage} WHERE {quoted} IS NULL", _LACKING.format(name))
                self._reject(lacking)
        self._merge = merge._replace(absent={})

    def _reject(self, reasons: Reasons) -> None:
        self._refuse(reasons)
        rows = f"SELECT unnest('{list(reasons)}'::BIGINT[])"
        self._db.execute(f"DELETE FROM {self._stage} WHERE {ROW} IN ({rows})")

    def _update(self) -> None:
        """Only a row in which one of them changes has its `_rewriting` columns set."""
        differs = self._differs(self._rewriting)
        plain = [column for column in self._merge.changing if column not in self._rewriting]
        parts = [
            (plain, f"NOT {differs}"),
            (self._merge.changing if self._rewriting else (), differs),
        ]
        for columns, condition in parts:
            if columns:
                merge = self._merge._replace(changing=columns)
                self._db.execute(self._db.update_from(merge, f"{self._on} AND {condition}"))

    def _insert(self, condition: str) -> int:
        db, columns = self._db, self._merge.columns
        new = f"{self._stage} AS s WHERE NOT EXISTS (FROM {self._table.sql} AS t WHERE {self._on})"
        rows = f"SELECT {db.names(columns, 's.')} FROM {new} AND {condition} ORDER BY s.{ROW}"
        return db.execute(f"INSERT INTO {self._table.sql} ({db.names(columns)}) {rows}")

    def _insert_parents_first(self) -> int:
        """Level by level, as DuckDB does not see a parent that comes in the same statement."""
        orphan = " OR ".join(self._lacks_parent("p.", link, link.other) for link in self._own)
        self._db.execute(
            f"CREATE TEMP TABLE {_WAITING} AS FROM {self._proposed()} WHERE NOT {_KNOWN}"
        )
        ready, inserted = f"{_WAITING} AS p WHERE NOT ({orphan})", 0
        while rows := self._rows(ready, ""):
            level = f"{ROW} IN (SELECT unnest('{list(rows)}'::BIGINT[]))"
            inserted += self._insert(f"s.{level}")
            self._db.execute(f"DELETE FROM {_WAITING} WHERE {level}")
        self._reject(
            self._rows(_WAITING, "DuckDB takes no rows that point to each other in a ring")
        )
        self._db.execute(f"DROP TABLE {_WAITING}")
        return inserted

    # Expressions

    def _exact(self, alias: str, name: str) -> str:
        """An index ignores a column's collation."""
        is_text = self._columns[name].base == "varchar"
        return alias + self._db.quote(name) + ' COLLATE "C"' * is_text

    def _equal(self, left: str, lefts: Sequence[str], right: str, rights: Sequence[str]) -> str:
        pairs = zip(lefts, rights, strict=True)
        return " AND ".join(
            f"{self._exact(left, a)} = {right}{self._db.quote(b)}" for a, b in pairs
        )

    def _key_of(self, alias: str) -> str:
        parts = [self._exact(alias, name) for name in self._keys]
        return f"row({', '.join(parts)})" if parts else "NULL"

    def _differs(self, columns: Sequence[Column]) -> str:
        names = [self._db.quote(column.name) for column in columns]
        tests = [f"encode(t.{n}::VARCHAR) IS DISTINCT FROM encode(s.{n}::VARCHAR)" for n in names]
        return f"({' OR '.join(tests) or 'false'})"

    def _proposed(self) -> str:
        """Each staged row that would change the table, as it would be there."""
        table, merge, quote = self._table, self._merge, self._db.quote
        given, changing = ({c.name for c in each} for each in (merge.columns, merge.changing))
        known = f"t.{quote(self._keys[0])} IS NOT NULL" if self._keys else "false"
        stored, generated = [], []
        for name, column in self._columns.items():
            default = table.defaults.get(name, "NULL")
            if column.generated:
                generated.append(f", {default} AS {quote(name)}")
                continue
            default = "NULL" if "nextval(" in default else default  # Asking would use a number up.
            new = f"s.{quote(name)}" if name in given else f"({default})::{column.declared}"
            value = new if name in changing else f"if({known}, t.{quote(name)}, {new})"
            stored.append(f"{value} AS {quote(name)}")
        marks = f"s.{ROW}, {self._key_of('s.')} AS {_KEY}, {known} AS {_KNOWN}"
        joined = f"{self._stage} AS s LEFT JOIN {table.sql} AS t ON {self._on}"
        rows = f"SELECT {marks}, {', '.join(stored)} FROM {joined}"
        return (
            f"(SELECT *{''.join(generated)} FROM ({rows}) WHERE {bool(changing)} OR NOT {_KNOWN})"
        )

    # Constraints

    def _rows(self, relation: str, reason: str) -> Reasons:
        found = self._db.rows(f"SELECT DISTINCT {ROW} FROM {relation} ORDER BY 1")
        return {row: reason for (row,) in found}

    def _violations(self) -> Iterator[Reasons]:
        table, proposed = self._table, f"{self._proposed()} AS p"
        supplied = {column.name for column in self._merge.columns} | table.defaults.keys()
        for column in table.columns:
            if not column.nullable and column.name not in supplied:
                yield self._rows(f"{proposed} WHERE NOT {_KNOWN}", _LACKING.format(column.name))
        for check in table.checks:
            yield self._rows(f"{proposed} WHERE NOT ({check})::BOOLEAN", f"it fails CHECK {check}")
        for link in table.to_parents:
            parents = [link.other, *[self._proposed()] * (link in self._own)]
            orphan = " AND ".join(self._lacks_parent("p.", link, each) for each in parents)
            reason = f"{link.other} has no row for the foreign key ({', '.join(link.columns)})"
            yield self._rows(f"{proposed} WHERE {orphan}", reason)
        for link in table.to_children if self._rewriting else ():
            yield self._held_in_place(link)
        own_key = sorted(map(self._db.quote, self._keys))
        keys = [parts for parts in table.unique_keys if sorted(parts) != own_key]
        yield from map(self._taken, keys)
        yield self._repeated(keys)

    def _held_in_place(self, link: Link) -> Reasons:
        points = self._equal("t.", link.columns, "c.", link.others)
        return self._rows(
            f"{self._stage} AS s JOIN {self._table.sql} AS t ON {self._on} WHERE "
            f"{self._differs(self._rewriting)} AND EXISTS (FROM {link.other} AS c WHERE {points})",
            f"DuckDB changes no indexed or nested value in a row that {link.other} points to",
        )

    def _lacks_parent(self, alias: str, link: Link, parents: str) -> str:
        given = " AND ".join(f"{alias}{self._db.quote(name)} IS NOT NULL" for name in link.columns)
        same = self._equal(alias, link.columns, "o.", link.others)
        return f"({given} AND NOT EXISTS (FROM {parents} AS o WHERE {same}))"

    def _unique_value(self, parts: Sequence[str]) -> str:
        """Null if a part is, as such a key repeats no other."""
        given = " AND ".join(f"({part}) IS NOT NULL" for part in parts)
        exact = {self._db.quote(name): self._exact("", name) for name in self._columns}
        return f"CASE WHEN {given} THEN row({', '.join(exact.get(p, p) for p in parts)}) END"

    def _taken(self, parts: Sequence[str]) -> Reasons:
        """The rows whose unique value another row of the table has."""
        value = self._unique_value(parts)
        new = f"(SELECT {ROW}, {_KEY}, {_KNOWN}, {value} AS value FROM {self._proposed()})"
        held = f"(SELECT {self._key_of('')} AS {_KEY}, {value} AS value FROM {self._table.sql})"
        pairs = f"{new} AS n JOIN {held} AS h USING (value)"
        if self._keys:
            pairs += f" WHERE n.{_KEY} IS DISTINCT FROM h.{_KEY}"
        if self._keys and not self._own:  # A new row may take what an update gives up.
            moves = f"m.{_KEY} = h.{_KEY} AND m.value IS DISTINCT FROM h.value"
            pairs += f" AND (n.{_KNOWN} OR NOT EXISTS (FROM {new} AS m WHERE {moves}))"
        return self._rows(pairs, f"the table already has this unique ({', '.join(parts)})")

    def _repeated(self, keys: Sequence[Sequence[str]]) -> Reasons:
        """Of staged rows that share a unique value, the first one stays."""
        groups: dict[int, list[tuple[int, int]]] = {}
        for number, parts in enumerate(keys):
            values = f"(SELECT {ROW}, {self._unique_value(parts)} AS value FROM {self._proposed()})"
            shared = (
                f"SELECT value, min({ROW}) AS first FROM {values} GROUP BY 1 HAVING count(*) > 1"
            )
            for row, first in self._db.rows(
                f"SELECT {ROW}, first FROM {values} JOIN ({shared}) USING (value)"
            ):
                groups.setdefault(row, []).append((number, first))
        taken, reasons = set[tuple[int, int]](), {}
        for row in sorted(groups):
            if clash := taken.intersection(groups[row]):
                parts = keys[min(clash)[0]]
                reasons[row] = f"an earlier record has the same unique ({', '.join(parts)})"
            else:
                taken.update(groups[row])
        return reasons
