"""MySQL, PostgreSQL and SQLite readers and writers, as `sql` steps."""

import re
from typing import NamedTuple

from levada_dataworks import jdbc
from levada_dataworks.block import Block
from levada_dataworks.ends import PLATFORM_KEYS, Options, Setting, Source, Target, given
from levada_dataworks.sql_text import statement
from levada_dataworks.variables import PLACEHOLDER

_MAX_TABLES = 1024
_TUNING = (
    "encoding",
    "fetchSize",
    "splitFactor",
    "batchSize",
    "batchByteSize",
    "driver",
    "socketTimeout",
)
_IDENTIFIER = rf'`[^`]+`|"[^"]+"|(?:[^\W\d]|{PLACEHOLDER})(?:[\w$]|{PLACEHOLDER})*'
_KEYWORD = re.compile(r"(?i)null|true|false|(current|session|utc)_\w+|localtime(stamp)?|user|rowid")
_CLAUSE = re.compile(r"(?i)\b(order\s+by|group\s+by|limit)\b")  # Scripts put these in `where`.
_RANGE = re.compile(r"(.*)\[(\d{1,9})-(\d{1,9})\](.*)")


class _Database(NamedTuple):
    """One entry of `connection`, or the parameters themselves if there is none."""

    entry: Block
    options: Options
    dialect: str

    def sql(self, text: str) -> str:
        return statement(self.entry.variables.parts(text), self.dialect).strip().rstrip(";")

    def tables(self, block: Block) -> list[str]:
        owner = self.entry if self.entry.has("table") else block
        tables = []
        for name in (n.strip() for listed in owner.texts("table") for n in _split(listed)):
            if not (span := _RANGE.fullmatch(name)):
                tables.append(name)
                continue
            (first, last), digits = (
                sorted((int(span[2]), int(span[3]))),
                min(map(len, span.group(2, 3))),
            )
            if last - first >= _MAX_TABLES:
                raise owner.error("table", f"a range may have at most {_MAX_TABLES:,} tables.")
            tables += [f"{span[1]}{n:0{digits}}{span[4]}" for n in range(first, last + 1)]
        for name in tables:
            if not re.fullmatch(rf"({_IDENTIFIER})(\.({_IDENTIFIER}))?", name):
                advice = "Put quotes around an unusual name, and a query in `querySql`."
                raise owner.error("table", f'"{name}" is not the name of a table. {advice}')
        return tables

    def named(self, table: str) -> Options:
        *schema, name = map(self.unquoted, re.findall(_IDENTIFIER, table))
        return {"schema": "".join(schema) or None, "table": name}

    def identifier(self, table: str) -> str:
        """A name as it goes into a statement."""
        return statement(["", table], self.dialect)

    def unquoted(self, name: str) -> str:
        if name[0] in '`"':
            return name[1:-1]
        return name.lower() if self.dialect == "postgresql" else name

    def is_column(self, fragment: str) -> bool:
        text = self.dialect == "mysql" and fragment.startswith('"')
        dated = re.search(PLACEHOLDER, fragment)
        return bool(re.fullmatch(_IDENTIFIER, fragment)) and not (
            text or dated or _KEYWORD.fullmatch(fragment)
        )


def _split(names: str) -> list[str]:
    return re.findall(r'(?:`[^`]*`|"[^"]*"|[^,])+', names)


def _databases(plugin: str, block: Block, setting: Setting) -> list[_Database]:
    found = []
    for entry in block.blocks("connection") or [block]:
        owner = entry if entry.has("datasource") else block
        owner.raw("datasource")
        if url := jdbc.address(entry, block, setting):
            options = {"url": url}
        elif owner.has("datasource"):
            url = str(setting.connection(owner).get("url"))
            options = {"connection": owner.required("datasource")}
        else:
            raise entry.error("jdbcUrl", "is required, unless there is a `datasource`.")
        schemes = {"my": "mysql", "ma": "mysql", "po": "postgresql", "sq": "sqlite"}
        found.append(_Database(entry, options, schemes.get(url[:2], plugin)))
    block.raw("datasource")
    return found


def _finish(block: Block, databases: list[_Database], *ignored: str) -> None:
    for each in dict.fromkeys([block, *(database.entry for database in databases)]):
        each.finish(*PLATFORM_KEYS, *_TUNING, *ignored)


def source(plugin: str, block: Block, setting: Setting) -> Source:
    databases, steps, widths = _databases(plugin, block, setting), [], set[int | None]()
    for database in databases:
        entry = database.entry
        written = ((each, key) for each in (entry, block) for key in ("querySql", "querysql"))
        queries = next(filter(None, (each.texts(key, database.sql) for each, key in written)), [])
        if queries and setting.is_datax and entry.has("table"):
            raise entry.error("querySql", "cannot be combined with `table`.")
        selections, width = [{"query": query} for query in queries], None
        if not queries:
            selections, width = _selections(block, database, setting)
        steps += [given({"read": "sql", **database.options, **each}) for each in selections]
        widths.add(width)
    _finish(block, databases, "table", "column", "where", "splitPk", "querySql", "querysql")
    return Source(steps, widths.pop() if len(widths) == 1 else None)


def _selections(
    block: Block, database: _Database, setting: Setting
) -> tuple[list[Options], int | None]:
    if not (tables := database.tables(block)):
        raise database.entry.error("table", "is required, unless there is a `querySql`.")
    columns, where = block.texts("column", database.sql), block.text("where", database.sql)
    if not columns:
        raise block.error("column", 'is required; ["*"] takes every column.')
    # A fragment such as "a,b" or "t.*" stands for several columns.
    width = None if any(re.search(r",|\*$", column) for column in columns) else len(columns)
    names = [database.unquoted(column) for column in columns if database.is_column(column)]
    computed = columns != ["*"] and len({name.lower() for name in names}) < len(columns)
    if computed or _CLAUSE.search(where or ""):
        end = f" WHERE {where}" if where else ""
        start = f"SELECT {', '.join(columns)} FROM "
        return [{"query": start + database.identifier(table) + end} for table in tables], width
    key = (block.text("splitPk") or "").strip()
    splits = database.dialect == "postgresql" and (setting.channels or 1) > 1
    split_by = database.unquoted(key) if splits and database.is_column(key) else None
    options = {"fields": names, "where": where, "split_by": split_by}
    return [database.named(table) | options for table in tables], width


def target(plugin: str, block: Block, setting: Setting) -> Target:
    databases = _databases(plugin, block, setting)
    database, tables = databases[0], [table for each in databases for table in each.tables(block)]
    if len(tables) != 1:
        raise database.entry.error("table", f"a writer takes one table; found {len(tables)}.")
    columns = [name.strip() for listed in block.texts("column") for name in _split(listed)]
    if not columns:
        raise block.error("column", 'is required; ["*"] takes every column.')

    def statements(key: str) -> list[str]:
        table = database.identifier(tables[0])
        return block.texts(key, lambda text: database.sql(text.replace("@table", table)))

    step = {
        "write": "sql",
        **database.options,
        **database.named(tables[0]),
        "by_position": columns == ["*"] or None,
        "create_table": False,
        "schema_changes": "fail",
        "before_sql": statements("session") + statements("preSql"),
        "after_sql": statements("postSql"),
    }
    mode = _mode(block, database)
    block.word("nullMode", "writeNull", default="writeNull")
    _finish(block, databases, "table", "pgType", "skipNullColumn", "updateColumn")
    into = [] if columns == ["*"] else list(map(database.unquoted, columns))
    to = "sqlite" if database.dialect == "sqlite" else "sql"
    return Target(given(step) | mode, given({"into": into, "to": to}))


def _mode(block: Block, database: _Database) -> Options:
    written = block.text("writeMode") or "insert"
    mode = " ".join(written.lower().split()).removesuffix(" into")
    if mode in ("insert", "copy"):
        return {"mode": "append"}
    if mode in ("insert ignore", "insert or ignore"):
        return {"mode": "upsert", "update_fields": []}
    if mode in ("replace", "insert or replace"):
        return {"mode": "upsert"}
    update = re.fullmatch(r"(?i)update\s*(?:\((.+)\))?|on duplicate key update", written.strip())
    if not update:
        known = "insert, insert ignore, replace, update, update(KEYS), copy"
        raise block.error("writeMode", f'"{written}" is not supported. Levada takes: {known}.')
    keys = [database.unquoted(key.strip()) for key in _split(update[1] or "") if key.strip()]
    narrowed = [database.unquoted(name.strip()) for name in block.texts("updateColumn")]
    return given({"mode": "upsert", "keys": keys, "update_fields": narrowed})
