"""Gives the tables that a step creates the structure of their sources, and tells what it cannot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attrs import evolve

from levada.contract import Context
from levada.errors import LevadaError
from levada_sql.database import (
    Column,
    Database,
    Definition,
    ForeignKey,
    Index,
    Name,
    Origin,
    Table,
    column_named,
    ddl,
    some_of,
)
from levada_sql.load.plan import Plan
from levada_toolkit.columns import match_name

_MOST_LINKED = 12  # A row of MySQL has room for only so many texts that a key can hold.
_NONE = Column("", "", "")
Level = Literal["all", "indexes", "none"]


class Source(NamedTuple):
    origin: Origin
    level: Level
    target: Callable[[Database], Name]
    is_replaced: bool  # Whether all of the target's rows give way to the source's.


class _Loaded(NamedTuple):
    source: Source
    name: Name
    table: Table
    columns: Mapping[str, str]  # The target's, by the source's.
    is_new: bool


class Cloning:
    def __init__(self, context: Context, sources: Mapping[str, Source]) -> None:
        """`sources` are by the names of their streams."""
        self._context, self.sources = context, sources
        self._loaded: dict[Name, _Loaded] = {}  # By the name of the source's definition.
        self.left = defaultdict[str, list[str]](list)
        self._known: dict[Name, Definition] = {}
        self._built: dict[Name, Definition] = {}  # What an earlier run has made before it ended.
        self._is_prepared = False

    def _definition(self, stream: str) -> Definition | None:
        source = self.sources.get(stream)
        return source.origin.definition if source and source.level == "all" else None

    def before_planning(self, plan: Plan) -> None:
        """Of a new table."""
        db, definition = plan.db, self._definition(plan.stream.table)
        if not definition:
            return
        if not self._is_prepared:
            every = list(filter(None, map(self._definition, self.sources)))
            self._known, self._is_prepared = {each.name: each for each in every}, True
            if definition.engine == db.scheme and not self._context.dry_run:
                db.structure.prepare(every, self._leave)
        if db.structure.match_types and definition.engine != db.scheme:
            self._match_types(plan, definition)

    def _match_types(self, plan: Plan, definition: Definition) -> None:
        for key in definition.foreign_keys:
            parent = self._known.get(key.parent)
            theirs = {c.name: c for c in parent.table.columns} if parent else {}
            for own, target in zip(key.columns, key.targets, strict=True):
                kinds = {column_named(definition.table, own).kind, theirs.get(target, _NONE).kind}
                if kinds == {"integer"}:
                    plan.widths[own] = theirs[target].arrow
                elif parent and len(plan.linked) < _MOST_LINKED:
                    plan.linked[own] = len(key.columns)
        for child in filter(None, map(self._known.get, definition.children)):
            for key in child.foreign_keys:
                if key.parent == definition.name:
                    plan.linked |= dict.fromkeys(key.targets, len(key.targets))

    def shaped(self, plan: Plan, table: Table) -> Table:
        source, definition = (
            self.sources.get(plan.stream.table),
            self._definition(plan.stream.table),
        )
        if source and source.level != "none" and (of := source.origin.definition):
            table = evolve(table, unbuilt=plan.db.structure.marks and any(_parts(of)))
        if not definition or _key_of(definition.table) != _key_of(table):
            return table
        table = plan.db.structure.shaped(table, definition)
        plan.targets = dict(zip(plan.targets, table.columns, strict=True))
        return table

    def note(self, plan: Plan, name: Name, table: Table, is_new: bool) -> None:
        """A table has been loaded."""
        if (source := self.sources.get(plan.stream.table)) and (of := source.origin.definition):
            columns = {field: column.name for field, column in plan.targets.items()}
            self._loaded[of.name] = _Loaded(source, name, table, columns, is_new)

    def take_up(self, db: Database, unbuilt: Collection[Name]) -> None:
        """Tables whose run ended between its commit and `build` count as new, loaded or not."""
        wanted = {
            of.name: (source, source.target(db), of)
            for source in self.sources.values()
            if (of := source.origin.definition)
        }
        db.claim_all([name for _, name, _ in wanted.values() if name in unbuilt])
        tables = db.describe_all([name for _, name, _ in wanted.values()])
        left, marks = dict[Name, Table](), db.structure.marks
        for key, (source, name, of) in wanted.items():
            loaded, table = self._loaded.get(key), tables.get(name)
            if not table or (loaded and loaded.is_new):
                continue
            names = [column.name for column in table.columns]
            pairs = ((c.name, match_name(db.legal(c.name), names)) for c in of.table.columns)
            columns = loaded.columns if loaded else {own: found for own, found in pairs if found}
            is_due = (table.unbuilt if marks else name in unbuilt) and source.level != "none"
            if is_due and not marks and source.level == "all":  # It may be defined anew.
                table = db.structure.shaped(table, of)
            self._loaded[key] = _Loaded(source, name, table, columns, is_due)
            left |= {name: table} if is_due else {}
        self._loaded = {key: self._loaded[key] for key in wanted if key in self._loaded}
        if left:
            names_of = {db.structure.full(*each): each[0] for each in left.items()}
            found = db.structure.definitions({full: left[name] for full, name in names_of.items()})
            self._built = {names_of[each.name]: each for each in found}
            self._context.note(
                f"An earlier run left without indexes: {some_of([*map(str, left)])}."
            )

    @property
    def has_loaded(self) -> bool:
        return bool(self._loaded)

    def finish(self, db: Database) -> Callable[[], None] | None:
        """After the last rows. Returns what has to wait for the commit."""
        found = [self._adapted(db, each) for each in self._loaded.values() if each.is_new]
        found = [_without(db, each, self._built.get(each.name)) for each in found]
        definitions = [each for each in found if any(_parts(each)) or each.table.unbuilt]
        self._loaded.clear()

        def build() -> None:
            if definitions and not self._context.dry_run:
                db.structure.build(definitions, self._leave)
            db.defer([], lambda _: self._report())

        def build_late() -> None:
            try:
                build()
                db.flush()
            except LevadaError as error:
                self._context.warn(f"The new tables lack indexes until the next copy: {error}")

        if self._context.dry_run and (count := sum(len(p) for d in found for p in _parts(d))):
            self._context.note(f"Would then add {count:,} indexes, constraints and defaults.")
        if definitions and db.writes and not db.structure.can_build_now(definitions):
            return build_late
        build()
        return None

    def _adapted(self, db: Database, loaded: _Loaded) -> Definition:
        """What the target is to get, in its own names. The rest is left behind."""
        source, name, table, columns, _ = loaded
        of = source.origin.definition
        assert of
        level = source.level if db.structure.builds else "none"
        if [columns.get(c.name) for c in of.table.primary] != _key_of(table):
            level = "indexes" if level == "all" else level  # Its rows are not the source's.
        is_like = of.engine == db.scheme
        now = {column.name: column for column in table.columns}
        alike = {c.name for c in of.table.columns if columns.get(c.name) == c.name}
        retyped = [
            c for c in of.table.columns if c.name in alike and c.declared != now[c.name].declared
        ]
        alike -= {column.name for column in retyped}
        changed = {column.name.lower() for column in of.table.columns if column.name not in alike}

        def leave(kind: str, label: str) -> bool:
            self._leave(kind, name, label, None)
            return False

        def holds(sql: str) -> bool:
            return is_like and not ddl.mentions(sql, changed)

        def by_column(kind: str, found: Mapping[str, Any]) -> dict[str, Any]:
            kept = alike if is_like and level == "all" else ()
            return {
                c: v for c, v in found.items() if c in columns and (c in kept or leave(kind, c))
            }

        def index_of(index: Index) -> Iterator[Index]:
            is_plain = bool(index.columns) and {*index.columns} <= columns.keys()
            if level == "indexes" and (index.is_unique or index.is_constraint):
                leave("unique constraint", index.label)
                if not is_plain:
                    return
                index = Index(index.name, index.columns, False, index.descending)
            if level != "none" and index.own and holds(index.own):
                yield index
            elif level != "none" and is_plain:
                parts, down = (
                    [columns[c] for c in some] for some in (index.columns, index.descending)
                )
                yield index._replace(columns=parts, descending=down, own="")
            else:
                leave("index", index.label)

        for kind, label in of.others:
            leave(kind, label)
        for column in of.table.columns:
            if column.generated and column.name in columns:
                leave("generation expression", column.name)
            is_enum = column.base == "enum" or column.name in of.enums
            if column.name in columns and (column in retyped if is_like else is_enum):
                leave("type", column.name)
        keys = [(key, level == "all" and self._linked(loaded, key)) for key in of.foreign_keys]
        return Definition(
            of.engine,
            name,
            table,
            [each for index in of.indexes for each in index_of(index)],
            [
                linked if is_like else linked._replace(own="")
                for key, linked in keys
                if linked or leave("foreign key", key.label)
                if linked
            ],
            checks=[
                (label, check)
                for label, check in of.checks
                if (level == "all" and holds(check)) or leave("check", label or check)
            ],
            defaults=by_column("default", of.defaults),
            identities=by_column("identity", of.identities),
            collations=by_column("collation", of.collations),
        )

    def _linked(self, child: _Loaded, key: ForeignKey) -> ForeignKey | None:
        """None unless all of the parent's rows have come too."""
        parent = self._loaded.get(key.parent)
        if not (parent and parent.source.level == "all" and parent.source.origin.is_whole):
            return None
        spelt = {name.lower(): column for name, column in parent.columns.items()}
        columns = [child.columns.get(name, "") for name in key.columns]
        targets = [parent.columns.get(name) or spelt.get(name.lower(), "") for name in key.targets]
        linked = key._replace(columns=columns, parent=parent.name, targets=targets)
        return linked if all(columns + targets) else None

    def _leave(self, kind: str, table: Name, label: str, why: object) -> None:
        place = f"{table}.{label}" if label.isidentifier() else f"{table} {label}".strip()
        self.left[kind].append(place)
        if why:
            self._context.warn(f"The {kind} {place} could not be made: {why}")

    def _report(self) -> None:
        for kind, places in self.left.items():
            self._context.note(f"Left behind ({kind}): {some_of(places)}.")


def _without(db: Database, wanted: Definition, built: Definition | None) -> Definition:
    """A default can be set again, as can MySQL's numbering."""
    if not built:
        return wanted
    there = Counter((*index.columns, index.is_unique) for index in built.indexes)
    indexes = []
    for index in wanted.indexes:  # They were made in this order.
        there[kind := (*index.columns, index.is_unique)] -= 1
        indexes += [index] * (there[kind] < 0)
    links = {(*key.columns, key.parent.table) for key in built.foreign_keys}
    checks = {part for check in built.checks for part in check if part}
    numbered = built.identities if db.atomic_ddl else ()
    return evolve(
        wanted,
        indexes=indexes,
        foreign_keys=[k for k in wanted.foreign_keys if (*k.columns, k.parent.table) not in links],
        checks=[check for check in wanted.checks if checks.isdisjoint(check)],
        identities={name: how for name, how in wanted.identities.items() if name not in numbered},
    )


def _key_of(table: Table) -> list[str]:
    return [column.name for column in table.primary]


def _parts(of: Definition) -> Sequence[Any]:
    return of.indexes, of.foreign_keys, of.checks, of.defaults, of.identities, of.collations
