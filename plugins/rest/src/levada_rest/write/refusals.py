"""Tells whether an object in a reply refuses a write."""

import re
from collections.abc import Iterator

from levada.contract import Json
from levada_rest import failures
from levada_rest.envelope import plain
from levada_toolkit.patterns import lazy

Members = dict[str, Json]
DEPTH = 4
# These match a key in lower case, without its punctuation.
_REFUSED = lazy(
    r"(num|total)?(failed|failures|rejected|unprocessed|invalid)(records?|items?|rows?|put)?(count)?"
    r"|(user|insert|write|validation|num)errors|errors?count"
)
_PAYLOAD = lazy(r"d|data|results?|response")
_GRADE = lazy(r".*(level|severity|type|state|status)")
_REMARKS = "validationmessages"

_MILD = lazy(r"(?i)(warn(ings?)?|info(rmation(al)?)?|notice|hint)\b")
_YES = lazy(r"(?i)true|20\d|ok|success(ful)?|created")


def is_refusal(members: Members) -> bool:
    if says_no(members) or failures.has_error_code(members) or _refusals_in(members):
        return True
    inner, *others = [value for key, value in members.items() if key != "extensions"] or [None]
    if others or not isinstance(inner, dict) or has_id(inner):
        return False
    # A mere wrapper, as GraphQL's `data` is. It may also wrap a record, with its own status.
    return is_refusal(without_status(inner))


def says_no(members: Members) -> bool:
    """By the signs that count in one result of a batch as well."""
    if failures.failure_in(members) or failures.finds_nothing(members):
        return True
    return any(map(is_refusal, _verdicts(members))) and not _affirms(members)


def _verdicts(members: Members) -> Iterator[Members]:
    """The members that speak for the whole, each as a reply of its own would."""
    for key, value in members.items():
        if faults := faults_in(key, value):
            yield {"errors": faults}
        elif not (value is False or isinstance(value, dict)):
            continue
        elif has_id(members) and "jsonrpc" not in members:
            continue  # A record may have a `meta` or a `result` too.
        elif value and failures.is_about_the_reply(key):
            yield value
        elif is_payload(key) and _is_bare(members, key) and _is_bare(value or {}):
            told = {"ok": False} if value is False else value
            # A code in there may be a voucher's, so it counts only as an HTTP status would.
            yield {"status": told.get("code")} | {k: v for k, v in told.items() if k != "code"}


def _is_bare(members: Members, but: str = "") -> bool:
    """Whether it holds nothing that could be a record's."""
    return all(failures.is_telling(key) or key in (but, "jsonrpc", "id") for key in members)


def _affirms(members: Members) -> bool:
    return any(failures.is_telling(k) and _YES.fullmatch(str(v)) for k, v in members.items())


def is_payload(key: str) -> bool:
    return bool(_PAYLOAD.fullmatch(plain(key)))


def is_remarks(key: str) -> bool:
    return plain(key) == _REMARKS


def faults_in(key: str, value: Json) -> list[Json]:
    """The validation messages that are more than warnings."""
    if not (value and is_remarks(key)):
        return []
    return [each for each in (value if isinstance(value, list) else [value]) if _is_grave(each)]


def _is_grave(message: Json) -> bool:
    if not isinstance(message, dict):
        return failures.is_amiss(message) and not _MILD.match(str(message))
    grades = (str(value) for key, value in message.items() if _GRADE.fullmatch(plain(key)))
    has_more = any(value and not _MILD.match(key) for key, value in message.items())
    return has_more and not any(map(_MILD.match, grades))


def has_id(members: Members) -> bool:
    return "id" in map(plain, members)


def without_status(record: Members) -> Members:
    return {key: value for key, value in record.items() if plain(key) not in ("status", "code")}


def gives_reason(members: Members) -> bool:
    return failures.has_message(members) or any(re.match("(?i)reason", key) for key in members)


def may_tell(key: str, value: Json) -> bool:
    return isinstance(value, dict | list) or failures.is_telling(key) or _names_refused(key)


def _names_refused(key: str) -> bool:
    return bool(_REFUSED.fullmatch(plain(key))) or is_remarks(key)


def holds_errors(key: str, value: Json) -> bool:
    return _names_refused(key) or bool(failures.failure_in({key: value}, by_message=True))


def error_lists(reply: Json) -> Iterator[list[Json]]:
    for key, value in reply.items() if isinstance(reply, dict) else ():
        if isinstance(value, list) and holds_errors(key, value):
            yield faults_in(key, value) if is_remarks(key) else value


def _refusals_in(members: Members, depth: int = DEPTH) -> bool:
    """A count or a list of refused records, such as `failed: 2` or GraphQL's `userErrors`."""
    for key, value in members.items():
        is_nested_list = depth < DEPTH and key == "errors" and isinstance(value, list)
        if (_REFUSED.fullmatch(plain(key)) or is_nested_list) and failures.is_amiss(value):
            return True
        # A search engine counts the replicas that it missed, though the record is stored.
        is_block = isinstance(value, dict) and not key.startswith("_")
        if is_block and depth and _refusals_in(value, depth - 1):
            return True
    return False
