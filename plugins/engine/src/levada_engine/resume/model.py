"""What is stored about an unfinished load. It is part of state format 2."""

from msgspec import Struct

from levada_engine.jobs.logins import Login
from levada_engine.state.index import Segment

MIRROR = "mirror"  # The `call` of a log that lasts.


class LoadName(Struct, frozen=True, array_like=True):
    """Digests by which an unfinished load is known after an edit."""

    call: str = ""  # Parameters, dates and task.
    source: str = ""
    place: str = ""  # Job, server and credentials; empty for what is piped in.
    selection: str = ""  # All that makes its key, but for the target's credentials.
    job: str = ""
    account: str = ""  # The source's credentials.
    audience: dict[str, str] = {}
    login: Login = Login()  # The target's.
    feeds: str = ""  # Alike for the deltas of one source, whatever they select.


class Doubt(Struct, omit_defaults=True):
    """Records that may or may not have arrived."""

    key: str
    segments: list[Segment]


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """What a mirrored API holds under one key."""

    key: str
    digest: str | None = None  # Of its content; empty if that is unknown, None if it is not there.
    remote_id: str | None = None
    address: str | None = None
    origin: str = ""  # The selection that sent it.
    doubt: str = ""  # The key of the request that may or may not have brought it,
    place: int = 0  # and where in that it was.
    outline: str = ""  # The writer's note of which fields it was sent.
    owed: str = ""  # The JSON of a version that was refused, and that no source will give again.


class Piece(Struct, array_like=True):
    """Entries on the shelf."""

    rows: int
    keys: list[str]
    size: int  # Of their JSON, before it was packed.


class LoadLog(Struct, omit_defaults=True):
    """What an unfinished load has delivered."""

    run: str
    id: str  # With `sent` and `owner`, it makes idempotency keys.
    sent: int = 0
    last_run: str = ""  # That has worked on it.
    inherited: int = 0  # The rows that had arrived when that one took it over from `run`.
    owner: str = ""  # The home and attempt that are delivering.
    beat: int = 0
    pinned: bool = False  # Its writer names its output after `run`.
    name: LoadName | None = None
    is_refresh: bool = False
    fields: list[str] = []  # Those that its digests cover, or all if none; a mirror's keys.
    arrived: list[Segment] = []
    doubts: list[Doubt] = []
    older: list[str] = []  # Where the list of a mirror's earlier pieces is on the shelf.
    pieces: list[Piece] = []  # Its later ones.
    tail: list[Entry] = []
    owes: bool = False  # Whether an entry may be `owed`.
