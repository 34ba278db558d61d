"""The option `capture`."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from attrs import frozen

from levada.contract import Context, Reader
from levada.errors import JobError, Problem
from levada.options import option
from levada.shape import Incremental
from levada_sql import connection
from levada_sql.database import Capturing, ChangeLog, Name, Watched
from levada_sql.read.source import Source
from levada_toolkit.capture import Demand
from levada_toolkit.columns import match_name
from levada_toolkit.projection import needed_columns

_UNFIT = {
    "query": "`capture` follows tables. Name them, and put the query in a `sql` step.",
    "where": "`capture` follows whole tables. Put the condition in a `filter` step.",
    "allow_hidden_rows": "the log has every row, so `capture` cannot leave out hidden ones.",
    "split_by": "`capture` reads a table in one part. Leave it out.",
}


@frozen
class Capture:
    slot: str | None = option(None, help="The replication slot; one for this job if unset.")
    publication: str | None = option(None, help="The publication; named as the slot if unset.")

    def __attrs_post_init__(self) -> None:
        if self.slot is not None and not re.fullmatch(r"[a-z0-9_]{1,63}", self.slot):
            raise JobError(Problem("takes up to 63 of a to z, digits and `_`.", ("slot",)))
        if self.publication is not None and not 0 < len(self.publication.encode()) < 64:
            raise JobError(Problem("takes a name of up to 63 bytes.", ("publication",)))


def refuse_unfit(reader: Reader) -> None:
    problems = [Problem(why, (name,)) for name, why in _UNFIT.items() if getattr(reader, name)]
    if isinstance(reader.incremental, Incremental):
        problems.append(Problem("`capture` needs no cursor. Leave it out.", ("incremental",)))
    if problems:
        raise JobError(*problems)


def subscribe(
    context: Context, source: Source, given: bool | Capture, slot: str, demands: Sequence[Demand]
) -> ChangeLog:
    """`slot` serves unless one is given."""
    given, tables = given if isinstance(given, Capture) else Capture(), dict[Hashable, Watched]()
    for demand in demands:
        reader: Any = demand.reader
        name, table = source.listed[own := (reader.schema, reader.table)]
        paths = {field.name: field.path or field.name for field in reader.fields or ()}
        keys = [paths.get(match_name(key, list(paths)) or "", key) for key in demand.keys]
        needed = needed_columns(reader, names := [column.name for column in table.columns])
        dropped = [each for place, each in enumerate(names) if place not in needed]
        full = Name(name.table, table.home)
        tables[own] = Watched(full, reader.exclude_tables, demand.wants, keys, dropped)
    slot = given.slot or slot
    capturing = Capturing(context, source, slot, given.publication or slot, tables)
    source.log = connection.engine_of(source.address.url).change_log(capturing)
    return source.log
