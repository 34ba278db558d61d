"""Finds the records in a reply for which the job gives no path, and the names of their columns."""

import msgspec

from levada.errors import LevadaError
from levada_rest import envelope, failures
from levada_rest.paging import hints
from levada_rest.paging.reply import Reply
from levada_toolkit import paths
from levada_toolkit.json import column_names
from levada_toolkit.paths import Steps
from levada_toolkit.patterns import lazy

EMPTY = lazy(rb"\[\s*\]")
OF_ARRAYS = lazy(rb"\[\s*\[")
_OF_OBJECTS = lazy(rb"\[\s*\{")
_NOTHING = (b"0", b"null", b"false")
_NEVER_RECORDS = ("error", "errors", "warnings", "links", "link", "_links")
# These match a key in lower case, without its punctuation.
_COLUMNS = lazy(r"col(umn)?s|(column|field)(names|headers)|fields|headers?|schema|meta")
_ABOUT_RECORDS = lazy(rf"{_COLUMNS.pattern}|.*facet(s|results|counts)?|included|aggregations")
_ROWS = lazy(r"rows|data|values|results?|records|items|features|hits")


class Unlocated(LevadaError):
    def __init__(self, reply: Reply, message: str) -> None:
        super().__init__(message)
        self.reply = reply


def records_path(reply: Reply) -> str | None:
    """None if the only arrays are empty, so that any of them may be the records."""
    if reply.body.startswith(b"["):
        return "$"
    values = [pair for pair in envelope.branches(reply.top) if _may_hold_records(pair[0])]
    arrays = {steps: raw for steps, raw in values if envelope.first_byte(raw) == b"["}
    if any(_ROWS.fullmatch(envelope.plain(steps[-1])) for steps in arrays):
        arrays = {steps: raw for steps, raw in arrays.items() if not _describes_records(steps)}
    tables = [steps for steps, raw in arrays.items() if OF_ARRAYS.match(raw)]
    filled = [steps for steps, raw in arrays.items() if _OF_OBJECTS.match(raw)]
    named = [steps for steps in tables if names_beside(reply, steps, arrays[steps])]
    # Beside objects, bare arrays may be a matrix or a shape; under such a name they are rows.
    rows = [steps for steps in tables if _ROWS.fullmatch(envelope.plain(steps[-1]))]
    found = list(map(envelope.path_text, named or filled + rows or tables))
    if len(found) == 1:
        return found[0]
    # An object with an id and an empty array is more likely one record than a page of none.
    if not found and "id" not in reply.top and any(map(EMPTY.fullmatch, arrays.values())):
        return None
    choice = " or ".join(f"`records: {path}`" for path in found)
    advice = f"Set {choice}." if found else "Set `records` to their path."
    raise Unlocated(
        reply,
        f"it is not clear where the records are. {envelope.contents(reply.body)} {advice} "
        "`records: $` takes the whole reply as one record.",
    )


def is_one_record(reply: Reply) -> bool:
    """Rather than an envelope: it has an id, and nothing under a name such as `rows`."""
    return bool(hints.id_fields(reply.top)) and not any(
        _ROWS.fullmatch(envelope.plain(key)) and envelope.first_byte(raw) in b"[{"
        for key, raw in reply.top.items()
    )


def may_hold_list(reply: Reply) -> bool:
    """Or tell of one, or of an error. An empty array beside other data is a record's."""
    values = list(envelope.branches(reply.top))
    return (
        any(_OF_OBJECTS.match(raw) or OF_ARRAYS.match(raw) for _, raw in values)
        or any(EMPTY.fullmatch(raw) and _ROWS.fullmatch(envelope.plain(s[-1])) for s, raw in values)
        or all(
            EMPTY.fullmatch(raw) or bytes(raw) in _NOTHING or any(map(failures.is_telling, steps))
            for steps, raw in values
        )
    )


def names_beside(reply: Reply, place: Steps, rows: bytes | msgspec.Raw) -> list[str] | None:
    """The one list of columns that is as long as the first row."""
    width = len(envelope.items(envelope.items(rows)[0]))
    found = []
    for steps, raw in envelope.branches(reply.top, place):
        if envelope.first_byte(raw) == b"[" and _COLUMNS.fullmatch(envelope.plain(steps[-1])):
            names = column_names(paths.decode(raw))
            found += [names] if names and len(names) == width and names not in found else []
    return found[0] if len(found) == 1 else None


def _may_hold_records(steps: Steps) -> bool:
    return not any(step in _NEVER_RECORDS for step in steps)


def _describes_records(steps: Steps) -> bool:
    names = list(map(envelope.plain, steps))
    is_rows = _ROWS.fullmatch(names[-1]) and not any("facet" in name for name in names)
    return not is_rows and any(map(_ABOUT_RECORDS.fullmatch, names))
