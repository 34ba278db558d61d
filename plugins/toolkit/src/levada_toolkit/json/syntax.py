"""Why and where msgspec stopped. No other module may read its messages.

Its errors have no fields, and their wording is not promised. So an error is known by having the
message of one that was provoked here, and its place is the number in that message.
"""

from typing import Literal, NamedTuple

import msgspec

from levada_toolkit.patterns import lazy

_NUMBER = lazy(r"\d+(?=\D*$)")
_FRAME = lazy(r"^JSON is malformed: | \(byte \d+\)$")  # Left out only for brevity.
Kind = Literal["truncated", "trailing", "surrogate", "other"]


class SyntaxFault(NamedTuple):
    """What `syntax_fault` found: its `kind`, a `reason` to show, and the `offset` if it has one.

    The kinds are `truncated`, `trailing` (more follows a whole value, from `offset - 1` on),
    `surrogate` (half of a character) and `other`.
    """

    kind: Kind
    reason: str
    offset: int | None


def _message_for(text: bytes) -> str:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return _NUMBER.sub("", str(error))
    return ""


_HALVES = (rb"\ud800", rb"\udc00", rb"\ud800\u0041", rb"\ud800\n")
_KINDS: dict[str, Kind] = {_message_for(b'"%s      "' % half): "surrogate" for half in _HALVES}
_KINDS |= {_message_for(b"[1"): "truncated", _message_for(b"1 2"): "trailing"}


def syntax_fault(error: Exception) -> SyntaxFault:
    """What an error from decoding JSON with msgspec means."""
    message = str(error)
    is_syntax = type(error) is msgspec.DecodeError
    number = _NUMBER.search(message) if is_syntax else None
    kind = _KINDS.get(_NUMBER.sub("", message), "other") if is_syntax else "other"
    return SyntaxFault(kind, _FRAME.sub("", message), int(number[0]) if number else None)
