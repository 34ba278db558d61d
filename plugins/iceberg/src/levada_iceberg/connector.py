"""`read: iceberg` and `write: iceberg`. pyiceberg is imported only when a table is opened."""

import re
from typing import Any, Self

from attrs import frozen

from levada.contract import Context, Selection
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.lake import LakeReader, LakeWriter, Version, file_name
from levada_toolkit.options import build
from levada_toolkit.text import Text
from levada_toolkit.values import Location, Url, guard, scheme_of

_CATALOG_HELP = "pyiceberg's properties of the catalog, such as `uri`, `warehouse` and `name`."
_TIMEOUT_HELP = "How long the catalog may take to answer."


class Properties(dict[str, Any]):
    """Secrets are concealed, and the paths of a local catalog start at the job's folder."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        given = build(dict[str, Any], value)
        found = cls({name: _property(name, each) for name, each in given.items()})
        if not (found.get("uri") or found.get("name") or found.get("type")):
            raise JobError("needs a `uri`, or the `name` of a catalog in .pyiceberg.yaml.")
        if "uri" in found:
            found["uri"] = str(Url.from_option(given["uri"]))
        if file := re.fullmatch(r"(sqlite[+\w]*:///)([^:?]+)(\?.*)?", found.get("uri", "")):
            found["uri"] = file[1] + _path(file[2], given["uri"]) + (file[3] or "")
        if "warehouse" in found and found.is_sql and not scheme_of(found["warehouse"]):
            found["warehouse"] = "file://" + _path(found["warehouse"], given["warehouse"])
        return found

    @staticmethod
    def json_schema() -> dict[str, Any]:
        return {"type": "object"}

    @property
    def is_sql(self) -> bool:
        guessed = scheme_of(self.get("uri", "")).startswith(("sqlite", "postgresql"))
        return bool(self.get("type", "sql" if guessed else "").lower() == "sql")

    @property
    def place(self) -> list[str]:
        """What tells it from another catalog, without any password."""
        uri = re.sub(r"(?<=://)[^/]*@", "", self.get("uri", "").partition("?")[0])
        return [uri, self.get("name", ""), "" if self.is_sql else self.get("warehouse", "")]


def _property(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _property(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_property(name, each) for each in value]
    guard(name, value)
    text = str(value).lower() if isinstance(value, bool) else str(build(str, value))
    if name == "credential":  # It is `id:secret`, and a server may repeat either.
        guard(name, text.rpartition(":")[2])
    return text


def _path(path: str, given: object) -> str:
    return str(Location.from_option(Text.of(path, given if isinstance(given, Text) else None)))


def _require_namespace(table: str) -> None:
    if "." not in table or "" in table.split("."):
        raise JobError(Problem(f'expected `namespace.name`, found "{table}".', ("table",)))


@frozen(kw_only=True)
class IcebergReader(LakeReader):
    """Read an Iceberg table."""

    catalog: Properties = option(help=_CATALOG_HELP)
    table: str = option(help="The table, as `namespace.name`.")
    snapshot: int | None = option(None, help="The id of the snapshot to read; else the latest.")
    timeout_seconds: float = option(60, help=_TIMEOUT_HELP, minimum=0.01)

    def check(self, context: Context) -> None:
        _require_namespace(self.table)

    def identity(self) -> str:
        return str(self.table)

    def selects(self) -> Selection:
        uri, *names = self.catalog.place
        file, server = (uri, None) if uri.startswith("sqlite") else (None, uri)
        return Selection([file, *names, self.table], server=server)

    def version_at(self, context: Context, label: int | None) -> Version:
        from levada_iceberg.catalog import catalog_of
        from levada_iceberg.version import IcebergVersion

        snapshot = self.snapshot if label is None else label
        return IcebergVersion(catalog_of(context, self), self.table, snapshot)


@frozen(kw_only=True)
class IcebergWriter(LakeWriter):
    """Load records into an Iceberg table."""

    catalog: Properties = option(help=_CATALOG_HELP)
    table: str = option(help="The table, as `namespace.name`. It may hold `{table}`.")
    timeout_seconds: float = option(60, help=_TIMEOUT_HELP, minimum=0.01)

    def check(self, context: Context) -> None:
        _require_namespace(self.table)
        super().check(context)

    def identity(self) -> str:
        return f"{self.table} in {' '.join(filter(None, self.catalog.place)) or 'its catalog'}"

    def selects(self) -> Selection:
        return Selection([*self.catalog.place, self.table])

    def place(self, table: str) -> str:
        return self.table.replace("{table}", file_name(table).replace(".", "%2E"))

    def latest(self, context: Context, place: str) -> Version:
        from levada_iceberg.catalog import catalog_of
        from levada_iceberg.draft import WritableVersion

        return WritableVersion(catalog_of(context, self), place, None)


@hookimpl
def levada_readers() -> dict[str, Any]:
    return {"iceberg": IcebergReader}


@hookimpl
def levada_writers() -> dict[str, Any]:
    return {"iceberg": IcebergWriter}
