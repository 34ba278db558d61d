"""An update that merges leaves alone what it does not name, so it has to name what is gone."""

import msgspec

from levada.contract import Json
from levada_rest import envelope
from levada_rest.write.bodies import Tree
from levada_toolkit import paths
from levada_toolkit.json import encode

_NOTHING = (b"null", b"[]")  # A form can spell neither.
_NULL = msgspec.Raw(b"null")


def outline_of(body: bytes) -> str:
    """The names of its values, nested as they are."""
    return encode(_outline(body))


def _outline(raw: bytes) -> Json:
    if not raw.startswith(b"{"):
        return 0
    members = envelope.members(raw)
    names = [n for n, value in members.items() if value != _NULL] if b"null" in raw else members
    if raw.count(b"{") == 1:
        return dict.fromkeys(names, 0)
    return {name: _outline(bytes(members[name])) for name in names}


def clearing(body: bytes, outline: str, known: "Tree | int", is_form: bool) -> bytes:
    """With null for what it had and now lacks. A tree of `known` names confines that."""
    former = _within(paths.decode(outline), known)
    if not is_form:
        return _with_nulls(body, former)
    members = envelope.members(body)
    gone = (name for name in former if bytes(members.get(name, b"null")) in _NOTHING)
    return msgspec.json.encode(members | dict.fromkeys(gone, ""))


def _within(outline: Json, known: "Tree | int") -> Json:
    if isinstance(known, int) or not outline:
        return outline
    kept = {name: _within(own, known[name]) for name, own in outline.items() if name in known}
    return {name: own for name, own in kept.items() if own or not outline[name]}


def _with_nulls(raw: bytes, former: Json) -> bytes:
    if not (former and raw.startswith(b"{")):
        return raw
    members = envelope.members(raw)
    for name, own in former.items():
        # An object that is gone is emptied field by field, as the API may have others in it.
        absent = b"{}" if own else b"null"
        members[name] = msgspec.Raw(_with_nulls(bytes(members.get(name, absent)), own))
    return msgspec.json.encode(members)
