"""The option `poll`, and what it finds in the replies about an export."""

import re
from collections.abc import Collection
from contextlib import suppress

import httpx
from attrs import frozen

from levada.contract import Json
from levada.errors import LevadaError
from levada.options import option
from levada_rest import envelope, failures, replies
from levada_rest.options import check_paths, refuse
from levada_rest.paging import hints
from levada_rest.template import steps_to, text_of
from levada_toolkit import paths
from levada_toolkit.values import Url

# These match a key in lower case, without its punctuation.
_ROW_COUNT = (
    r"(num|number|numberof|total|exported)?(rows|records)(count|processed|exported|total)?"
    r"|(total)?(row|record|object)count"
)
_LINK = r"(download|signed|file)?(url|uri|link|href)|location"
_ASKED = r"(?i)(request|option|param|filter).*\."  # A status may repeat what was asked for.


@frozen
class Poll:
    url: Url | None = option(None, help="Where to ask for the status; unset, the reply's Location.")
    status_path: str = option("status", help="Where that reply holds the status.")
    done: list[str] = option([], help="The statuses of a finished export; unset, a redirect.")
    failed: list[str] = option([], help="The statuses of one that will not finish.")
    result_url: Url | None = option(None, help="The address of the result.")
    result_url_path: str | None = option(None, help="Or where the status reply has one, or a list.")
    count_path: str | None = option(
        None, help='Where it counts the records; unset, found by name; "", nowhere.'
    )
    every_seconds: float | None = option(
        None, help="The pause between polls; unset, it grows from 0.25 to 15.", minimum=0.001
    )
    timeout_seconds: float = option(3600, help="How long to wait for the export.", minimum=0.001)

    def __attrs_post_init__(self) -> None:
        check_paths(self, "status_path", "result_url_path", "count_path")
        places = bool(self.result_url) + bool(self.result_url_path)
        if places > 1 or (self.done and not places):
            raise refuse("result_url", "set one of `result_url` and `result_url_path`.")
        if places and not self.done:
            raise refuse("done", "is required, unless the status redirects to the result.")
        if both := set(self.done) & set(self.failed):
            raise refuse("failed", f'"{min(both)}" is in `done` too.')


class Status:
    """One reply about an export."""

    def __init__(
        self, poll: Poll, response: httpx.Response, is_vouched: bool = False, result: str = ""
    ) -> None:
        self.result = result  # Where it redirects, once the export is done.
        self._poll, self.response, self._is_vouched = poll, response, is_vouched
        self._body = response.content.removeprefix(b"\xef\xbb\xbf").strip()

    def find(self, path: str) -> Json:
        with suppress(ValueError, ArithmeticError, RecursionError):
            raw = paths.find_raw(self._body, path)
            return None if raw is None else paths.decode(raw)
        return None

    @property
    def name(self) -> str | None:
        value = self.find(self._poll.status_path)
        if paths.steps_of(self._poll.status_path) is None and value and len(value) == 1:
            value = value[0]
        return None if value is None else text_of(value)[:100]

    @property
    def is_json(self) -> bool:
        """An empty reply may be one that is not ready."""
        return not self._body or self._body[:1] in b'{["' or self._body == b"null"

    @property
    def has_error(self) -> bool:
        """Beside its status, or in place of one."""
        top = failures.decoded(self.response)
        if self._is_vouched or not isinstance(top, dict):
            return False
        status = steps_to(self._poll.status_path)[0]
        return bool(failures.failure_in({key: v for key, v in top.items() if key != status}))

    def is_in(self, names: list[str]) -> bool:
        return self.name is not None and self.name.lower() in map(str.lower, names)

    @property
    def text(self) -> str:
        """For a message. The query of a link may be a signature."""
        unsigned = re.sub(rb"(/[^\s\"?]*)\?[^\s\"]*", rb"\1", self._body)
        return replies.excerpt(httpx.Response(200, content=unsigned), 600) or "It is empty."

    @property
    def count(self) -> tuple[str, int] | None:
        """The path and the number by which it counts the export's records."""
        if (path := self._poll.count_path) is not None:
            number = envelope.whole_number(self.find(path)) if path else None
            if path and number is None:
                raise LevadaError(f'there is no number at "{path}" (count_path): {self.text}')
            return None if number is None else (path, number)
        counts = [
            (path, number)
            for path, value in _values(self._body).items()
            if re.fullmatch(_ROW_COUNT, envelope.plain(path.rpartition(".")[2]))
            and (number := envelope.whole_number(value)) is not None
            and not re.search("(?i)limit|max|quota|request|option|param|error|fail|skip", path)
        ]
        return min(counts, key=lambda each: each[1], default=None)

    def links(self, path: str) -> list[str]:
        """Of every part of the result."""
        found, (_, count) = self.find(path), self.count or ("", None)
        links = list(map(_link_in, found if isinstance(found, list) else [found]))
        is_empty_list = found == [] and self._listed(path) == 0
        if count == 0 and not any(links):
            return []
        if not all(links) or (not links and (count or not is_empty_list)):
            raise LevadaError(f'the export is done, but has no URL at "{path}": {self.text}')
        if len(links) < (listed := self._listed(path) or 0):
            raise LevadaError(
                f'the export lists {listed:,} parts, and "{path}" gives {len(links):,}. '
                "A path such as $.files[*].url takes them all."
            )
        if sign := tells_of_more(self._body, links):
            raise LevadaError(f'"{sign}" says that the export has more parts than its reply lists.')
        return list(dict.fromkeys(filter(None, links)))

    def _listed(self, path: str) -> int | None:
        """The length of the list that the path leads to, or into."""
        whole = self.find(re.split(r"\[(?:-?\d+|\*)\]", path)[0] or "$")
        return len(whole) if isinstance(whole, list) else None


def tells_of_more(body: bytes, known: Collection[Json] = ()) -> str | None:
    """The path of a flag, or of a token or link that is not `known`, by which more follows."""
    found = _values(body).items()
    values = {path: v for path, v in found if not re.search(_ASKED, path)}
    onward = (path for path, value in hints.onward_values(values).items() if value not in known)
    return hints.says_more(values) or next(onward, None)


def _values(body: bytes) -> dict[str, Json]:
    with suppress(ValueError, ArithmeticError, RecursionError):
        leaves = hints.leaves_of(envelope.members(body), ())
        return {envelope.path_text(steps): value for steps, value in leaves.items()}
    return {}


def _link_in(value: Json) -> str | None:
    if isinstance(value, dict):
        value = next(
            (v for key, v in value.items() if re.fullmatch(_LINK, envelope.plain(key))), None
        )
    return value if isinstance(value, str) and value else None
