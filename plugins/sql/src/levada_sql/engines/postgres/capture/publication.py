"""The publication that says which tables the log is read for."""

from collections.abc import Iterator, Sequence
from typing import Any

from levada_sql.database import Catalogue, bind
from levada_sql.engines.postgres.capture.slot import may_be
from levada_sql.engines.postgres.capture.tables import Facts, Part

# As JSON, since each release of the server has more columns there.
_FOUND = """SELECT to_jsonb(p), p.xmin::text, obj_description(p.oid, 'pg_publication'),
    ARRAY(SELECT to_jsonb(r) FROM pg_publication_rel r WHERE prpubid = p.oid ORDER BY oid),
    ARRAY(SELECT c.oid::int8 FROM pg_publication_tables t JOIN pg_namespace n
        ON nspname = schemaname JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename)
        WHERE t.pubname = p.pubname), {}
    FROM pg_publication p WHERE pubname = """
_SCHEMAS = "ARRAY(SELECT oid::int8 FROM pg_publication_namespace WHERE pnpubid = p.oid ORDER BY 1)"
_MARK = "Made by Levada for the slot "
_ACTIONS = ("insert", "update", "delete", "truncate")


class Publication:
    """As it was when it was looked up. Levada alters only one that it has made for this slot."""

    def __init__(self, db: Catalogue, name: str, slot: str) -> None:
        self.db, self.name, self._sql = db, name, db.quote(name)
        self._mark = _MARK + slot
        self._release = db.connection.info.server_version // 10_000
        found = db.rows(_FOUND.format(_SCHEMAS if self._release >= 15 else "NULL"), bind(name))
        facts: Sequence[Any] = found[0] if found else ({}, "", None, [], [], None)
        row, self._written, comment, listed, tables, self._schemas = facts
        self._row, self._tables = row, set(tables)
        self._listed = {int(each["prrelid"]): each for each in listed}
        self.oid, (_, mark, owner) = row.get("oid"), (comment or "").partition(_MARK)
        self.is_own = bool(mark) and may_be(slot, owner)

    def _entries(self, part: Part) -> list[dict[str, Any]]:
        return [self._listed[oid] for oid in {part.oid, *part.above} if oid in self._listed]

    def _lacks(self, part: Part) -> bool:
        return self._tables.isdisjoint([part.oid, *part.above])

    def version(self, table: Facts) -> Any:
        """Changes if a part of the table may have been left out for a while."""
        entries = [[p.oid, sorted(e["oid"] for e in self._entries(p))] for p in table.leaves]
        return [self.oid, self._written, self._schemas, entries]

    def lists_only(self, parts: Sequence[Part]) -> bool:
        """Whether there is nothing to `publish`."""
        return bool(self.oid) and (not self.is_own or {p.oid for p in parts} == self._listed.keys())

    def problems(self, tables: Sequence[Facts]) -> Iterator[str]:
        """What keeps it from bringing every change of these."""
        db, alter = self.db, f"ALTER PUBLICATION {self._sql}"
        parts = [part for table in tables for part in table.leaves]
        lacking = [part for part in parts if self._lacks(part)]
        if not self.oid or (self.is_own and lacking):
            yield from self._missing_rights(lacking)
        elif lacking:
            names = ", ".join(part.sql(db) for part in lacking)
            yield f"The publication {self._sql} lacks tables. Run: {alter} ADD TABLE {names};"
        if self.oid and not all(self._row[f"pub{action}"] for action in _ACTIONS):
            yield (
                f"The publication {self._sql} leaves out some kinds of change. "
                f"Run: {alter} SET (publish = '{', '.join(_ACTIONS)}');"
            )
        for part in parts:
            if any(each.get("prqual") or each.get("prattrs") for each in self._entries(part)):
                yield (
                    f"The publication {self._sql} has a row filter or a column list for "
                    f"{part.sql(db)}, so the log would not match the copy. Name one without."
                )
        for table in tables if self._row.get("pubviaroot") else ():
            own = {part.oid for part in table.parts}
            if not self._tables.isdisjoint(set(table.parts[0].above) - own):
                yield (
                    f"The publication {self._sql} gives the changes of {table.name} as those of "
                    "the table above it. Capture that table, or name another publication."
                )

    def _missing_rights(self, lacking: Sequence[Part]) -> Iterator[str]:
        db, needs = self.db, []
        user, database, may_create = db.rows(
            "SELECT current_user::text, current_database()::text,"
            " has_database_privilege(current_database(), 'CREATE')"
        )[0]
        if not (self.oid or may_create):
            needs.append(
                f"{user} may not create a publication. "
                f"Run: GRANT CREATE ON DATABASE {db.quote(database)} TO {db.quote(user)};"
            )
        needs += [
            f"Only its owner may publish {part.sql(db)}. "
            f"Run: ALTER TABLE {part.sql(db)} OWNER TO {db.quote(user)};"
            for part in lacking
            if not part.is_owned
        ]
        yield from needs
        if needs and not self.oid:
            yield (
                f"Or set `capture: {{publication: {self.name}}}`, and have the owner of the tables "
                f"run: {self._creation(lacking)};"
            )

    def _only(self, parts: Sequence[Part]) -> str:
        """Never a parent with its future partitions, which may lack a replica identity."""
        return ", ".join(dict.fromkeys(f"ONLY {part.sql(self.db)}" for part in parts))

    def _creation(self, parts: Sequence[Part]) -> str:
        tables = f" FOR TABLE {self._only(parts)}" if parts else ""
        # From 18 on, an UPDATE fails if a column of the replica identity is not published.
        options = " WITH (publish_generated_columns = stored)" if self._release >= 18 else ""
        return f"CREATE PUBLICATION {self._sql}{tables}{options}"

    def publish(self, parts: Sequence[Part]) -> None:
        if not self.oid:
            self.db.execute(self._creation(parts))
            self.db.execute(f"COMMENT ON PUBLICATION {self._sql} IS ", bind(self._mark))
        elif lacking := [part for part in parts if self._lacks(part)]:
            self.db.execute(f"ALTER PUBLICATION {self._sql} ADD TABLE {self._only(lacking)}")
        self.keep_only(parts)

    def keep_only(self, parts: Sequence[Part]) -> None:
        for oid in self._listed.keys() - {part.oid for part in parts} if self.is_own else ():
            name = self.db.rows("SELECT ", bind(oid), "::oid::regclass::text")[0][0]
            self.db.execute(f"ALTER PUBLICATION {self._sql} DROP TABLE ONLY {name}")

    def drop(self) -> None:
        if self.is_own:
            self.db.execute(f"DROP PUBLICATION {self._sql}")
