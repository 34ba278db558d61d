"""`read: delta` and `write: delta`."""

from typing import Any

from attrs import frozen

from levada.contract import Context, Selection
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_delta.draft import WritableVersion
from levada_delta.version import DeltaVersion
from levada_toolkit.lake import Files, LakeReader, LakeWriter, Version, file_name, place_of
from levada_toolkit.values import Location, scheme_of


def _root(path: str) -> str:
    if path == "-" or scheme_of(path) in ("http", "https"):
        raise JobError(Problem("must be a folder on a disk or in object storage.", ("path",)))
    return place_of(str(path)).rstrip("/") + "/"


@frozen(kw_only=True)
class DeltaReader(LakeReader):
    """Read a Delta table."""

    path: Location = option(help="The table's folder, on any storage.")
    version: int | None = option(None, help="The version to read; else the latest.", minimum=0)

    def selects(self) -> Selection:
        return Selection(_root(self.path))

    def version_at(self, context: Context, label: int | None) -> Version:
        number = self.version if label is None else label
        return DeltaVersion(Files(context, self.storage), _root(self.path), number)


@frozen(kw_only=True)
class DeltaWriter(LakeWriter):
    """Load records into a Delta table."""

    path: Location = option(help="The table's folder, on any storage. It may hold `{table}`.")

    def selects(self) -> Selection:
        return Selection(_root(self.path))

    def place(self, table: str) -> str:
        return _root(self.path.replace("{table}", file_name(table)))

    def latest(self, context: Context, place: str) -> Version:
        return WritableVersion(Files(context, self.storage), place)


@hookimpl
def levada_readers() -> dict[str, Any]:
    return {"delta": DeltaReader}


@hookimpl
def levada_writers() -> dict[str, Any]:
    return {"delta": DeltaWriter}
