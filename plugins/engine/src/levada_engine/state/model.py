"""What is stored about a target: state format 2.

One head for each target changes by compare-and-swap. All that it points to is written once.
"""

from typing import Any

import msgspec
from msgspec import Struct

from levada.contract import Json
from levada.errors import LevadaError
from levada_engine.jobs.logins import Login
from levada_engine.state.index import Segment

HEAD, FORMAT = "feeds", 2


class Digests(Struct, frozen=True):
    """Short digests by which selections are compared, since their text has secrets masked."""

    source: str
    filters: str
    target: str  # What tells apart the audiences of one target, such as a header.
    server: str
    account: str
    params: str
    environment: str  # Bindings and variables.
    dates: str


class Signature(Struct, frozen=True, omit_defaults=True):
    """A selection of a source's records, readably and without secrets."""

    digests: Digests
    source: Any
    filters: dict[str, Any] = {}  # The reader's, and the transforms on the way.
    server: Any = None
    params: dict[str, Any] = {}
    name: str = ""
    uses_variables: bool = False  # In its filters.
    transforms: str = ""  # Their digest, if there are any.
    is_dated: bool = False  # Whether its reader has a date placeholder.
    login: Login = Login()  # The target's.


class Mark(Struct, frozen=True, array_like=True):
    """A cursor as the source spells it, and in a standard spelling."""

    cursor: str
    value: str


def value_of(mark: Mark | None) -> str | None:
    return mark.value if mark else None


class Anchor(Struct, frozen=True, array_like=True):
    """One of the newest records, by which its source is known again."""

    key: str
    cursor: str
    fields: dict[str, str]


class LoadedFile(Struct, frozen=True, array_like=True):
    version: str
    number: int = 0  # It stays with the file when that grows or is renamed.
    rows: int = -1  # Unknown for a file that format 1 has noted.
    first: str = ""
    digest: str = ""
    is_open: bool = False  # Whether its last record had no line break after it.
    sample: str = ""  # Of its records, by which it is found again after an edit.
    dropped: int = 0  # How many of them another day's transforms may pass on.


class OpenEnd(Struct, frozen=True, array_like=True):
    """A file whose last record had no line break after it."""

    version: str
    first: str  # The digest of its first record, if that is another one.
    waiting: str = ""  # That of its last, if it was left for the next run.
    taken: tuple[str, str] | None = None  # Otherwise, with and without its last field.


class Progress(Struct, omit_defaults=True):
    """How far a feed has come."""

    field: str = ""
    start: Mark | None = None  # Set by hand: older records are not wanted.
    cursor: Mark | None = None  # The highest that is not in the future.
    watermark: Mark | None = None  # Nothing can still arrive behind it, so reading starts here.
    unheld: Mark | None = None  # Where the watermark would be, but for open transactions.
    held: dict[str, Mark | None] = {}  # For each of those, the last mark that is safe from it.
    watermarks: dict[str, Mark] = {}  # For a reader with a cursor for each parent.
    postdated: int = 0  # How many records lay past the cursor, in the future.
    anchors: list[Anchor] = []
    bookmark: Any = None  # The place that a source has named itself.
    files: dict[str, LoadedFile] = {}
    former: dict[str, LoadedFile] = {}  # What each name had before it was last rewritten.
    open_ends: dict[str, OpenEnd] = {}
    segments: list[Segment] = []
    outputs: list[Segment] = []  # What its transforms have made of the records, if it appends.
    fields: list[list[str]] = []
    types: dict[str, tuple[str, str]] = {}  # Of a database's columns: their own, and their kinds.
    drops_by_date: bool = False  # Whether a transform with a date placeholder has dropped records.
    indexed_from: str | None = None  # Of records behind this cursor the segments know nothing.
    trusted: bool = False  # The user vouches for it, so the next run asks for no evidence.
    emptied: bool = False  # By the user, who wants records that may have been delivered before.
    format_1: str | None = None  # That format's digests of the records at the cursor.


class Feed(Struct, omit_defaults=True):
    signature: Signature
    progress: list[str] = []  # Its keys on the shelf.
    job: str = ""  # A digest of its name, to tell an edit from a second job.
    high: str | None = None  # Of all its segments.
    servers: list[str] = []  # Digests of each address at which its source has been found.


class Head(Struct):
    format: int = FORMAT
    feeds: dict[str, Feed] = {}
    loads: dict[str, str] = {}  # Those that are unfinished, each with a digest of its call.
    finished: str = ""  # The last load that finished, whose caller may not have heard of that.
    run: str = ""  # The last that has moved a feed.
    foreign: bool = False  # Whether the target holds records that no feed's segments cover.
    upgraded: list[str] = []  # The keys of format 1 that a feed has taken over.


def head_of(stored: Json) -> Head:
    if stored and stored["format"] > FORMAT:
        raise LevadaError("the target's state was written by a newer Levada. Upgrade this one.")
    return msgspec.convert(stored or {}, Head)


def stored(value: object) -> Json:
    return msgspec.to_builtins(value)
