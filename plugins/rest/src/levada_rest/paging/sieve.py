"""Finds among many parameters the one that an API takes, by sending them together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, cycle
from typing import NamedTuple

from attrs import field, frozen

from levada.contract import Json, PageRequest, Paginator
from levada_rest.paging.fetching import counts
from levada_rest.paging.page import Page
from levada_toolkit.json import encode

_LARGEST_GROUP = 64
_TRIES_BEFORE_RESERVED = 3


class Candidate(NamedTuple):
    weight: float
    block: dict[str, Json]
    paginator: Paginator
    token: Json  # Of its second page.
    request: PageRequest

    @property
    def name(self) -> str:
        """What it is known by once ignored. An API may ignore a wrong token, and not the right."""
        own = [list(self.request.values), self.paginator.in_, self.paginator.size]
        return encode(own if counts(self.paginator) else self.block)


@frozen
class Together(Paginator):
    """Sends these values with the first page's request."""

    values: Mapping[str, Json] = field(factory=dict, kw_only=True)

    def request(self, token: Json) -> PageRequest:
        return PageRequest(self.values)


class Sieve:
    """It only says which candidate is worth a trial, so a wrong guess costs requests, no more."""

    def __init__(
        self,
        page: Page,
        ask: Callable[[Paginator], Page | None],
        has_news: Callable[[Page], bool],
        ignored: set[str],
    ) -> None:
        self._page, self._probe, self._has_news, self._ignored = page, ask, has_news, ignored
        self._suspects: Sequence[Candidate] = ()
        self._news: Page | None = None  # What the suspects gave together.
        self._turns = self._groups = 0
        self.has_seen_news = self.has_seen_tail = False

    def choose(self, waiting: Sequence[Candidate]) -> Candidate | None:
        """The one to try next; None if a request has narrowed the choice instead."""
        self._turns += 1
        if self._suspects:
            self._narrow()
        elif len(group := self._group(waiting)) > 1:
            self._sift(group)
        else:
            return waiting[0]
        if len(self._suspects) != 1:
            return None
        (chosen,), self._suspects = self._suspects, ()
        return chosen

    def _group(self, waiting: Sequence[Candidate]) -> list[Candidate]:
        if self._ignored:
            return _sharing_a_request(waiting)
        reserved = [c for c in waiting if is_reserved("".join(c.request.values))]
        return _sharing_a_request(reserved) if self._turns == _TRIES_BEFORE_RESERVED + 1 else []

    def _sift(self, group: Sequence[Candidate]) -> None:
        """At first each offset skips another number of records, so the reply tells which counts."""
        page, self._groups = self._page, self._groups + 1
        skips = cycle(range(2, page.count, 2) if self._groups == 1 else ())
        marks = {c.name: next(skips, 0) for c in group if c.paginator.earlier(c.token, 1)}
        tokens = [
            c.paginator.earlier(c.token, page.count - skip)
            if (skip := marks.get(c.name))
            else c.token
            for c in group
        ]
        other = self._ask(group, tokens)
        if self._is_old(other):  # An API may round an offset down to its page.
            self._ignored.update(each.name for each in group if not marks.get(each.name))
        elif other or self._ignored:
            self._suspects, self._news = group, other if other and self._has_news(other) else None
            self.has_seen_news |= bool(self._news)
        if self._suspects and other and other.count and other.keys[0] in page.key_set:
            skipped = page.keys.index(other.keys[0])
            # Where offsets count from 1, one record fewer is skipped.
            if hit := [c for c in group if marks.get(c.name) == skipped + skipped % 2 > 0]:
                self._suspects = hit
                if other.keys == page.keys[skipped:]:  # A short page alone is not the end.
                    after = self._ask(hit, [each.token for each in hit])
                    self.has_seen_news |= bool(after and self._has_news(after))
                    self.has_seen_tail = not self.has_seen_news
            self._news = None
        elif self._news:
            self._suspects = [each for each in group if not marks.get(each.name)] or group

    def _narrow(self) -> None:
        """The likelier ask for their second page, some others for their third, the rest not."""
        suspects, page, news = self._suspects, self._page, self._news
        thirds = {
            each.name: token
            for each in (suspects if news and self._groups == 1 else ())
            if (token := next(iter(each.paginator.ahead(None, page)), None)) is not None
        }
        second, rest = _split(suspects, 3 if thirds else 2)
        third = [each for each in rest if each.name in thirds][: len(rest) // 2]
        other = self._ask(
            [*second, *third], [*(c.token for c in second), *(thirds[c.name] for c in third)]
        )
        if self._is_old(other):
            self._ignored.update(each.name for each in second)
            self._suspects = [each for each in rest if each not in third]
        else:
            is_second = not third or (other and news and other.keys[:1] == news.keys[:1])
            self._suspects = second if is_second else third
            self.has_seen_news |= bool(other and self._has_news(other))

    def _ask(self, group: Sequence[Candidate], tokens: Sequence[Json]) -> Page | None:
        requests = (c.paginator.request(token) for c, token in zip(group, tokens, strict=True))
        return self._probe(_merged(group, requests))

    def _is_old(self, other: Page | None) -> bool:
        return bool(other and 0 < other.count == self._page.count and not self._has_news(other))


def is_reserved(name: str) -> bool:
    """An API that takes every unknown name for a filter sets its own apart, as `_page`."""
    return name.startswith("_")


def together(candidates: Sequence[Candidate]) -> Together:
    """The second pages of as many as fit into one request."""
    group = _sharing_a_request(candidates)
    return _merged(group, (each.request for each in group))


def _merged(group: Sequence[Candidate], requests: Iterable[PageRequest]) -> Together:
    values = {name: value for each in requests for name, value in each.values.items()}
    return Together(values=values, in_=group[0].paginator.in_ if group else "query")


def _split(
    group: Sequence[Candidate], parts: int
) -> tuple[Sequence[Candidate], Sequence[Candidate]]:
    """The first of so many parts that are equally likely, and the others."""
    sums = list(accumulate(each.weight for each in group))
    size = max(1, sum(so_far <= sums[-1] / parts * 1.1 for so_far in sums[:-1]))
    return group[:size], group[size:]


def _sharing_a_request(waiting: Sequence[Candidate]) -> list[Candidate]:
    """The first, and others that fit into its request."""
    group: list[Candidate] = []
    taken = set[str]()
    for each in waiting:
        request, paginator = each.request, each.paginator
        is_plain = request.values and not (request.url or request.headers or paginator.size)
        if (
            is_plain
            and paginator.in_ == waiting[0].paginator.in_
            and taken.isdisjoint(request.values)
        ):
            group.append(each)
            taken.update(request.values)
        if not group or len(group) == _LARGEST_GROUP:
            break
    return group
