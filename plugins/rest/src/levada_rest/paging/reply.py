"""A reply's body, in UTF-8 and split at its top level."""

import codecs
import re

import httpx
import msgspec

from levada.errors import LevadaError
from levada_rest import envelope, replies
from levada_toolkit import nonfinite, paths
from levada_toolkit.http import Lost
from levada_toolkit.json import hide_lone_surrogates, syntax_fault
from levada_toolkit.paths import Steps
from levada_toolkit.strings import is_utf8

BLANK = re.compile(rb"null|\[\s*\]|\{\s*\}")
_MOST_LINES_ON_A_PAGE = 20_000
_LINES_TYPE = re.compile(r"ndjson|jsonl|json-?lines")


class Incomplete(LevadaError):
    """The API has records that this read does not get. `allow_partial` accepts that."""

    is_explained = False  # If not, other ways to page are tried, for advice.


class Capped(Incomplete):
    """A first page that counts more records than the API gives for one query."""

    is_explained = True


class NoRecords(Incomplete):
    """A reply without a place for records, as some APIs give past their last page."""

    def __init__(self, message: str, body: bytes) -> None:
        super().__init__(message)
        self.is_blank = bool(BLANK.fullmatch(body))


class Reply:
    """Raises Lost if the JSON is cut short."""

    def __init__(self, response: httpx.Response, body: bytes, lines: bool = False) -> None:
        self.response, self.body = response, body
        self.is_vouched = False  # By a rule of the job's, whatever it holds.
        self.format: str | None = None  # The reader of its records, unless they are JSON.
        self.lines: list[bytes] | None = None
        self._opened: dict[Steps, dict[str, msgspec.Raw]] = {(): {}}
        if lines or response.status_code == 204 or _LINES_TYPE.search(self._media_type):
            self._as_lines()
            return
        try:
            self._split()
        except (ValueError, RecursionError) as error:
            # With no stated length, a broken connection looks like the reply's end.
            if (kind := syntax_fault(error).kind) == "truncated":
                raise Lost("the reply's JSON breaks off before its end") from None
            if kind != "trailing" or not re.match(rb"\{.*\}\s*\n", self.body):
                raise self._not_json(f" ({error})") from None
            self._as_lines()

    def _split(self) -> None:
        try:
            if self.body.startswith(b"{"):
                self._opened[()] = envelope.members(self.body)
            elif self.body.startswith(b"["):
                msgspec.json.decode(self.body, type=msgspec.Raw)
            else:
                raise self._not_json()
        except ValueError:
            # Half a character spoils only its own record, which becomes a reject.
            if (hidden := hide_lone_surrogates(nonfinite.quoted(self.body))) == self.body:
                raise
            self.body = hidden
            self._split()

    @property
    def top(self) -> dict[str, msgspec.Raw]:
        return self._opened[()]

    @property
    def is_file(self) -> bool:
        """A CSV or XML reply can hardly say so itself, so this goes by how it is served."""
        headers = self.response.headers
        if not (self.format or self.lines) or "link" in headers:
            return False
        is_static = headers.get("accept-ranges") == "bytes"
        return is_static or self.response.content.count(b"\n") > _MOST_LINES_ON_A_PAGE

    def raw(self, path: str) -> msgspec.Raw | None:
        """`paths.find_raw`, but each object on the way is split only once."""
        steps = paths.steps_of(path)
        if self.lines is not None:
            return None
        if not steps or isinstance(steps[0], int):
            return paths.find_raw(self.body, path)
        found = msgspec.Raw(self.body)
        for depth, step in enumerate(steps):
            here, rest = self._opened[steps[:depth]], steps[depth + 1 :]
            if step not in here:  # A key may hold dots itself, as `@odata.nextLink` does.
                return here.get(".".join(map(str, steps[depth:])))
            found = paths.member(found, here, str(step))
            if not rest or isinstance(rest[0], int):
                break
            if steps[: depth + 1] not in self._opened:
                self._opened[steps[: depth + 1]] = envelope.members(found)
        return paths.walk(found, rest)

    @property
    def _media_type(self) -> str:
        return str(self.response.headers.get("content-type", ""))

    def _as_lines(self) -> None:
        self.lines = [line for line in map(bytes.strip, self.body.split(b"\n")) if line]

    def _not_json(self, why: str = "") -> LevadaError:
        start = replies.excerpt(self.response)
        kind = f" It is {self._media_type}, and starts:" if self._media_type else " It starts:"
        return NoRecords(
            f"the reply is not a JSON object or array{why}.{kind if start else ''} "
            f"{start or 'It is empty.'}",
            self.body,
        )


def json_text(response: httpx.Response, encoding: str | None) -> bytes:
    """JSON is UTF-8 (RFC 8259), so a reply's charset counts only where it cannot be that."""
    body, charset = response.content, encoding or response.charset_encoding
    try:
        if (
            charset
            and codecs.lookup(charset).name not in ("utf-8", "ascii")
            and (encoding or b"\0" in body[:4] or not is_utf8(body))
        ):
            body = body.decode(charset).encode()
    except (LookupError, UnicodeError) as error:
        raise LevadaError(f"the reply is not in {charset}: {error}. Set `encoding`.") from None
    return body.removeprefix(codecs.BOM_UTF8).strip()
