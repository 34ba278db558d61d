"""What the translation of a script's reader or writer is given, and what it gives."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from levada.errors import suggest
from levada_dataworks.block import Block
from levada_dataworks.variables import Variables
from levada_engine import find_connections

Options = dict[str, Any]
# Keys of a `parameter` that only the platform's editor or scheduler reads.
PLATFORM_KEYS = ("envType", "tableComment", "resourceGroup", "datasourceType", "guid", "comment")
_TYPES = {
    **dict.fromkeys(("long", "int", "integer", "bigint"), "long"),
    **dict.fromkeys(("double", "float", "decimal"), "double"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    **{name: name for name in ("string", "date", "bytes")},
}


class Setting(NamedTuple):
    """What both ends need to know of the script as a whole."""

    is_datax: bool
    channels: int | None
    folder: Path
    profile: str | None
    variables: Variables

    def local(self, path: str) -> str:
        """Absolute, so that an imported mapping works wherever it is saved."""
        if self.variables.shown(path).startswith("${env:"):
            return path
        return os.path.abspath(self.folder / os.path.expanduser(path))

    def connection(self, block: Block) -> Options:
        """The options of the block's `datasource`, if it has one."""
        if (name := block.text("datasource")) is None:
            return {}
        known = find_connections({}, self.folder, self.profile)
        if name not in known:
            advice = "Define it in connections.yaml, beside the script or in LEVADA_HOME."
            message = f'there is no connection "{name}". {advice} {suggest(name, known)}'
            raise block.error("datasource", message)
        return dict(known[name])


class Source(NamedTuple):
    steps: list[Options]
    width: int | None  # The number of columns, if the script tells it.
    options: Options = {}  # Of the `datax` transform.


class Target(NamedTuple):
    step: Options
    options: Options  # Of the `datax` transform.


def given(options: Options) -> Options:
    return {name: value for name, value in options.items() if value not in (None, [], {})}


def type_of(column: Block) -> Options:
    """A column's type and date format, as the `datax` transform takes them."""
    kind = column.choice("type", _TYPES) if column.has("type") else None
    pattern = column.text("format") or column.text("dateFormat")
    return given({"type": kind, "format": pattern if kind == "date" else None})
