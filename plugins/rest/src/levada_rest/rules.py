"""The option `replies`: what a job says that an API's replies mean."""

import re
from collections.abc import Sequence
from typing import Literal

import httpx
from attrs import frozen

from levada.contract import Json
from levada.errors import JobError, Problem
from levada.options import option
from levada_toolkit import paths
from levada_toolkit.json import encode
from levada_toolkit.values import Body

Verdict = Literal["ok", "retry", "skip", "reject", "fail"]


@frozen
class ReplyRule:
    status: list[int] = option([], help="The statuses that it holds for; unset, all.")
    path: str | None = option(None, help="The place in the reply's JSON to look at.")
    header: str | None = option(None, help="The header to look at instead.")
    equals: Body | None = option(None, help="The value that must be there.")
    matches: str | None = option(None, help="A regular expression to find there, or in the body.")
    then: Verdict = option(help="What such a reply means.")

    def __attrs_post_init__(self) -> None:
        if self.path and self.header:
            raise JobError(Problem("a rule looks at a `path` or a `header`.", ("header",)))
        if self.equals is not None and not (self.path or self.header):
            raise JobError(Problem("needs a `path` or a `header`.", ("equals",)))
        try:
            paths.steps_of(self.path or "")
            re.compile(self.matches or "")
        except JobError as error:
            raise JobError(*error.under("path")) from None
        except re.error as error:
            raise JobError(Problem(f"is not valid: {error}.", ("matches",))) from None

    def holds_for(self, response: httpx.Response) -> bool:
        if self.status and response.status_code not in self.status:
            return False
        if not (self.path or self.header):
            return self.matches is None or bool(re.search(self.matches, response.text))
        return any(map(self._accepts, self._values(response)))

    def _values(self, response: httpx.Response) -> Sequence[Json]:
        if self.path is None:
            return response.headers.get_list(self.header or "")
        try:
            raw = paths.find_raw(response.content.removeprefix(b"\xef\xbb\xbf"), self.path)
            found = [] if raw is None else [paths.decode(raw)]
        except (ValueError, ArithmeticError, RecursionError):
            return []
        return found[0] if found and paths.steps_of(self.path) is None else found

    def _accepts(self, value: Json) -> bool:
        if self.equals is None and self.matches is None:
            return bool(value)
        if self.equals is not None and _text(value) != _text(self.equals.value):
            return False
        return bool(re.search(self.matches or "", _text(value)))


def verdict_on(response: httpx.Response, rules: Sequence[ReplyRule]) -> Verdict | None:
    return next((rule.then for rule in rules if rule.holds_for(response)), None)


def _text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value)
