"""Rules out many parameters with one request: an API that ignores them all gives the same page."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

from levada.contract import Json, PageRequest, Paginator
from levada_rest.paging.fetching import counts
from levada_toolkit.json import encode

_GROUP_SIZES = (1, 1, 4)  # The likeliest go first and alone, as a search of a group costs more.
_LARGEST_GROUP = 32


class Candidate(NamedTuple):
    weight: float
    block: dict[str, Json]
    paginator: Paginator
    token: Json  # Of its second page.
    request: PageRequest

    @property
    def name(self) -> str:
        """What it is known by once ignored. An API may ignore a wrong token, and not the right."""
        own = [list(self.request.values), self.paginator.in_]
        return encode(own if counts(self.paginator) else self.block)


@frozen
class _AllAtOnce(Paginator):
    values: Mapping[str, Json] = field(factory=dict, kw_only=True)

    def request(self, token: Json) -> PageRequest:
        return PageRequest(self.values)


class Sieve:
    """`has_news` asks for a paginator's first page: True, False for the old page, else None."""

    def __init__(self, has_news: Callable[[Paginator], bool | None], ignored: set[str]) -> None:
        self._has_news, self._ignored = has_news, ignored
        self._sizes, self._works = iter(_GROUP_SIZES), True

    def choose(self, waiting: Sequence[Candidate]) -> Candidate | None:
        """The one to try next; None if some were ruled out instead."""
        group = _group(waiting, next(self._sizes, _LARGEST_GROUP) if self._works else 1)
        if len(group) < 2:
            return waiting[0]
        if (has_news := self._ask(group)) is None:  # It refuses or filters by unknown names.
            self._works = False
        while has_news and len(group) > 1:
            middle = len(group) // 2
            group = group[:middle] if self._ask(group[:middle]) else group[middle:]
        return group[0] if has_news else None

    def _ask(self, group: Sequence[Candidate]) -> bool | None:
        values = {name: value for each in group for name, value in each.request.values.items()}
        has_news = self._has_news(_AllAtOnce(values=values, in_=group[0].paginator.in_))
        if has_news is False:
            self._ignored.update(each.name for each in group)
        return has_news


def _group(waiting: Sequence[Candidate], size: int) -> list[Candidate]:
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
        if not group or len(group) == size:
            break
    return group
