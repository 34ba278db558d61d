"""What stays the same through one history: the kind of source, its targets and the mode."""

from typing import NamedTuple

from hypothesis import strategies as st

SOURCES = ("sqlite", "rest", "files", "csv", "postgresql")
_TABLES = ("sqlite", "postgresql")
DELETING = ("mirror", "history", "full mirror", "full history")
# A mode is incremental unless it is `full`. `sum` upserts an aggregate.
TARGETS = {
    "append": ("sqlite", "files", "rest", "rest without keys", "postgresql", "data set"),
    "upsert": ("sqlite", "rest", "postgresql"),
    "replace_by": (*_TABLES, "data set"),
    "full append": ("sqlite", "files", "rest", "rest without keys", "postgresql", "data set"),
    "full upsert": ("sqlite", "rest", "postgresql"),
    "full replace": (*_TABLES, "files", "data set"),
    "sum": _TABLES,
}
LAKES = ("delta", "iceberg")  # They take all but history. Being slow, they are drawn only if named.
CAPTURED = {"sources": ["capture"], "modes": DELETING[:2]}
_MODES = (*TARGETS, "append", "append", "append", "upsert", "upsert")
TARGETS |= dict.fromkeys(DELETING, _TABLES)  # They are drawn only if named.


class Setup(NamedTuple):
    mode: str
    source: str
    targets: tuple[str, ...]
    cursor: str  # instant, zoneless, unix, date or id
    order: str  # In which the source gives its records: by id, oldest first or newest first.
    keyed: bool  # Whether the reader names its keys.
    selects_by: str  # What picks a region: the source, a filter after it, or nothing.
    state: str  # home, folder or database
    postdates: bool  # Whether a record may be dated hours ahead; no machine's clock is then fast.

    @property
    def is_incremental(self):
        return not self.mode.startswith("full")

    @property
    def renames(self):
        return self.source == "files" and self.order == "id"

    @property
    def appends(self):
        return self.mode.endswith("append")


@st.composite
def setups(draw, modes=_MODES, sources=SOURCES, targets=None):
    def one_of(*values):
        return draw(st.sampled_from(values))

    mode = one_of(*modes)
    # Only a database can list its keys, or log its deletes.
    source = one_of(*(s for s in sources if s in (*_TABLES, "capture") or mode not in DELETING[:2]))
    is_whole = source in ("files", "csv", "capture")
    kinds = [k for k in (*TARGETS[mode], *LAKES, "rest mirror") if k in (targets or TARGETS[mode])]
    return Setup(
        mode,
        source,
        tuple(one_of(*kinds) for _ in range(one_of(1, 1, 2))),
        cursor=one_of("instant", "id", "zoneless", "unix", "date"),
        order=one_of("id", "oldest", "newest"),
        keyed=draw(st.booleans()),
        selects_by=one_of(*["nothing" if is_whole else "source"] * 5, "filter"),
        state=one_of("folder", "database", "home"),
        postdates=source not in ("postgresql", "capture") and draw(st.booleans()),
    )
