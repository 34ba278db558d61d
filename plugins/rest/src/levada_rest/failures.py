"""Tells from a reply's content that a request failed, whatever the status says."""

import re
from collections.abc import Mapping
from functools import lru_cache

import httpx
import msgspec

from levada.contract import Json
from levada_rest.envelope import plain, truth, whole_number
from levada_toolkit import paths
from levada_toolkit.json import encode
from levada_toolkit.patterns import lazy

# These match a key in lower case, without its punctuation.
_SUCCESS = lazy(r"ok|(is)?success(ful)?|succeeded")
_UNFINISHED = lazy(r"timedout|incomplete(results|search)?|(is)?partial(results?|response)?")
_STATUS = lazy(r"stat|result|outcome|(request|response)?status(code)?")
_ERROR = lazy(r"(has|is)?errors?|errormessages?|err(or)?code")
_MESSAGE = lazy(r"message|(err)?msg|detail")
_ABOUT_THE_REPLY = lazy(r"(response)?(meta(data)?|head(er)?)")
_TELLING = lazy(
    "|".join(each.pattern for each in (_SUCCESS, _UNFINISHED, _STATUS, _ERROR, _MESSAGE)) + "|code"
)
_BAD_STATUS = lazy(
    r"(?i)(\w+[_ ])?(error|fail(ed|ure)?|denied|rejected|refused|invalid|incomplete|partial"
    r"|throttled|timeout|unauthori[sz]ed|forbidden|limit(ed)?|exceeded)([_ ]\w+)?|[45]\d\d"
)
_ALL_IS_WELL = lazy(
    r"(?i)0+|20\d0*|ok|none|null|false|success\w*|succeeded|.*成功.*"
    r"|no[ _](error|more|data|record|result).*|(?!.*\b(not|no)\b).*\bsucce.*"
)
_DONE = lazy(
    r"(?i)(?!.*\b(0|no|not|never|none|nothing|be|to|too|already|part\w*|invalid|error)\b)"
    r"(\w+ ){0,2}(created|saved|stored|added|inserted|updated|accepted|queued|fetched|done)\W*"
)
_NOTHING_THERE = lazy(r"(?i)no[ _](data|record|result)")
_RATE_LIMIT = lazy(r"(?i)throttl|rate.?limit|too.?many.?requests")
_STATUS_429 = lazy(r'"(status|code)":"?429\b')
_CREDENTIALS = lazy(
    r"(?i)not.?authed|un.?auth|(invalid|expired|missing|revoked).?(access.?)?(auth|token|api.?key)"
    r"|(token|session|api.?key).?(is.|has.)?(expired|invalid|revoked)|authentication"
)
_PAGE = lazy(rb"(?is)\s*(<!--.*?-->\s*)?<(!doctype html|html|head|body|form)\b")
_SIGN_IN = lazy(rb"(?i)type=.?password|<(title|h1)[^<]*\b(sign|log).?(in|on)\b")
_LOGIN_HEADER = lazy(rb"(?i)login|authenticat")
_COMPLAINT = lazy(rb"(?i)\s*(?:error(?: \d+)?|failed|failure)\s*(?:=(.*)|(?::|- )\s*(.+)|:?\s*\Z)")
_NEXT_VALUE = lazy(rb"[,;&|]|\s\w+[:=]")
_SHORT_BYTES = 1 << 11


@lru_cache(maxsize=4096)
def is_telling(key: object) -> bool:
    """Whether `failure_in` looks at this key."""
    return bool(_TELLING.fullmatch(plain(key)))


def is_about_the_reply(key: object) -> bool:
    """Whether an object under this key may hold the reply's status, as `meta` does."""
    return bool(_ABOUT_THE_REPLY.fullmatch(plain(key)))


def failure_in(members: Mapping[str, Json], by_message: bool = False) -> str | None:
    """The key by which an object says that it failed. `by_message` is the wider net."""
    for key, value in members.items():
        if not is_telling(key):
            continue
        name = plain(key)
        if _SUCCESS.fullmatch(name):
            failed = truth(value) is False
        elif _UNFINISHED.fullmatch(name):
            failed = value is True
        elif _STATUS.fullmatch(name):
            if isinstance(value, dict):
                value = value.get("type") or value.get("code") or value.get("status")
            is_code = isinstance(value, int) and name != "result"
            failed = (is_code or isinstance(value, str)) and bool(_BAD_STATUS.fullmatch(str(value)))
        else:
            is_error = _ERROR.fullmatch(name) or (by_message and _MESSAGE.fullmatch(name))
            failed = bool(is_error) and is_amiss(value)
        if failed:
            return key
    return None


def is_amiss(error: Json) -> bool:
    """Whether the value at an error's place is one. Many APIs fill that place with "none"."""
    if isinstance(error, dict):
        code = error.get("code")
        return any(map(is_amiss, error.values())) if code is None else is_amiss(code)
    if isinstance(error, list):
        return any(item and (isinstance(item, dict) or is_amiss(item)) for item in error)
    return bool(error) and not _ALL_IS_WELL.fullmatch(str(error))


def has_error_code(members: Mapping[str, Json]) -> bool:
    """Whether a code and a message agree on a failure; alone, either may mean anything."""
    if not (key := failure_in(members, by_message=True)) or _DONE.fullmatch(str(members[key])):
        return False
    is_barred = is_about_credentials(members[key]) or is_about_rate(str(members[key]))
    # `status: false` is also said of an empty list.
    return is_amiss(members.get("code")) or (members.get("status") is False and is_barred)


def finds_nothing(members: Mapping[str, Json]) -> bool:
    """As by the error "no data". To a reader that is an empty list, and to a writer a refusal."""
    if members.get("status") is False and has_message(members):
        return True
    errors = (value for key, value in members.items() if _ERROR.fullmatch(plain(key)))
    return any(_NOTHING_THERE.match(str(error)) for error in errors)


def has_message(members: Mapping[str, Json]) -> bool:
    return any(value for key, value in members.items() if _MESSAGE.fullmatch(plain(key)))


def denies_success(key: str) -> bool:
    """Whether this failing key speaks of the whole request, as `ok` does and `errors` may not."""
    return bool(_SUCCESS.fullmatch(plain(key)))


def is_about_rate(result: str) -> bool:
    return bool(_RATE_LIMIT.search(result) or _STATUS_429.search(result))


def is_about_credentials(value: Json) -> bool:
    return bool(_CREDENTIALS.search(encode(value)))


def says_slow_down(response: httpx.Response) -> bool:
    """A rate limit that only the body tells of."""
    body = response.content
    if len(body) > _SHORT_BYTES or not _RATE_LIMIT.search(body.decode(errors="replace")):
        return False
    if not response.is_success:
        return response.status_code in (403, 420, 503)
    reply = decoded(response)
    if not isinstance(reply, dict) or not (failure_in(reply) or has_error_code(reply)):
        return False
    # Anything else that it holds may be work that was done.
    rest = (v for k, v in reply.items() if not is_telling(k) and k != "extensions")
    has_more = any(value and (isinstance(value, list | dict)) for value in rest)
    errors = reply.get("errors")
    is_itemized = isinstance(errors, list) and any(index_in(each) is not None for each in errors)
    told = {key: value for key, value in reply.items() if is_telling(key)}
    return bool(_RATE_LIMIT.search(encode(told))) and not (has_more or is_itemized)


def index_in(result: Json) -> int | None:
    """The place in a batch that one of a reply's results speaks of."""
    if not isinstance(result, dict):
        return None
    places = (v for key, v in result.items() if re.fullmatch(r"(row|record|item)?_?[iI]ndex", key))
    return whole_number(next(places, None))


def decoded(response: httpx.Response) -> Json:
    """None if it is not JSON."""
    try:
        return paths.decode(response.content.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, ArithmeticError, RecursionError):
        return None


def breaks_off(response: httpx.Response) -> bool:
    """Whether it is the start of a JSON text, whose rest may have told of a failure."""
    try:
        msgspec.json.decode(response.content, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return response.content.lstrip()[:1] in (b"{", b"[") and "truncated" in str(error)
    return False


def complaint(response: httpx.Response) -> dict[str, Json]:
    """Plain text such as `ERROR: no such list`, as an object would say it."""
    if not (words := _COMPLAINT.match(response.content)):
        return {}
    said = _NEXT_VALUE.split(words[words.lastindex or 0])[0]
    return {"error": said.decode(errors="replace").strip()}


def is_complaint(response: httpx.Response) -> bool:
    """One line of it would pass for the header of an empty table."""
    return bool(failure_in(complaint(response))) and b"\n" not in response.content.strip()


def is_web_page(response: httpx.Response) -> bool:
    return bool(_PAGE.match(response.content[:_SHORT_BYTES]))


def refused_login(response: httpx.Response) -> str | None:
    """What shows that the server did not know us, though it answered with a success."""
    for name, value in response.headers.raw:
        if _LOGIN_HEADER.search(name) and re.search(b"(?i)fail|denied", value):
            return f"the header {name.decode()} says {value[:100].decode(errors='replace')}"
    if is_web_page(response) and _SIGN_IN.search(response.content):
        return "the reply is a sign-in page"
    return None
