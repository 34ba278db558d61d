"""Finds how an API pages, by trying what the installed paginators propose."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal, NamedTuple

from levada.contract import Json, Paginator
from levada.errors import JobError, LevadaError
from levada.registry import registry
from levada_rest import envelope
from levada_rest.paging import hints
from levada_rest.paging.fetching import Fetcher, counts
from levada_rest.paging.page import Page
from levada_rest.paging.sieve import Candidate, Sieve, Together, is_reserved, together
from levada_toolkit.json import encode
from levada_toolkit.options import build, given_options

Block = dict[str, Json]
STATED, HINTED, WORTH_A_CHECK, WORTH_A_GUESS = 1.0, 0.5, 0.3, 0.1
MAX_PROBES, MAX_PROBES_BEFORE_FAILING = 6, 30
_MOST_GUESSES = MAX_PROBES - 1  # The last request asks for a larger page.
_USUAL_GUESSES, _LARGEST_ODD_PAGE = 3, 100
_SIZE_PARAMS = (
    *("limit", "per_page", "perPage", "page_size", "pageSize", "size", "count", "max", "take"),
    *("rows", "max_results", "maxResults", "_limit", "_size", "$top", "$limit", "page[size]"),
)


class Sign(NamedTuple):
    """A reply's word that more follows. A mere token is settled by the empty page it leads to."""

    what: str
    is_token: bool = False


class Proof(NamedTuple):
    block: Block
    paginator: Paginator
    first: Page  # As this paginator asks for it.


class Findings:
    """What trials have shown of an endpoint, so that its other requests need not repeat them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.proved: Block | None = None
        self.largest_page = 0  # A page with fewer records is not a full one.
        self.had_effect = False  # Whether any parameter has changed a reply.
        # Of the blocks tried on a page that stayed alone.
        self.crashes: dict[str, LevadaError] = {}
        self.has_page_zero: bool | None = None
        self.has_led_on = False  # Whether the job's own paginator has found a second page.


def text_of(block: Mapping[str, Json]) -> str:
    def spelt(value: Json) -> str:
        is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", value)
        return str(value) if is_word and value not in ("true", "false", "null") else encode(value)

    return "paginate: {" + ", ".join(f"{key}: {spelt(v)}" for key, v in block.items()) + "}"


def sign_of_more(page: Page, total_at: str | None, is_first: bool = True) -> Sign | None:
    sent = {str(value) for asked in page.asked.values() for value in asked.values()}
    if flag := hints.says_more(page.values):
        return Sign(f'"{flag}" is {encode(page.values[flag])}')
    if "next" in hints.header_links(page.response):
        return Sign("a Link header")
    if is_first and not starts_late(page):
        if total_at and (total := page.number_at(total_at) or 0) > page.count:
            return Sign(f'"{total_at}" says {total:,} records, and {page.count:,} were served')
        for place, pages in hints.page_counts(page.response, page.outside).items():
            if pages > 1:
                return Sign(f'"{place}" is {pages:,}')
    for path, value in hints.onward_values(page.values).items():
        if str(value) not in sent:
            return Sign(f'a value at "{path}"', is_token=True)
    headers = [] if hints.last_flags(page.values) else hints.onward_headers(page.response)
    return Sign(f"the header {headers[0]}", is_token=True) if headers else None


def says_last(page: Page) -> bool:
    """By a flag or a number of pages."""
    pages = hints.page_counts(page.response, page.outside).values()
    return bool(hints.last_flags(page.values)) or 1 in pages


def blank_tokens(page: Page) -> list[str]:
    """The places for a token or link that the reply leaves empty."""
    return [p for p, v in page.values.items() if hints.is_onward_name(p) and not hints.is_filled(v)]


def _has_no_next(page: Page) -> bool:
    """An empty `cursor` may only repeat the request. Some APIs never fill in `next` either."""
    return any("next" in path.lower() for path in blank_tokens(page))


def seems_full(page: Page) -> bool:
    """By a size that was asked for or is stated, or as limits are round numbers."""
    count = page.count
    is_round = count % (5 if count <= _LARGEST_ODD_PAGE else 10) == 0
    return count in _sizes(page) or (count > 4 and (is_round or count.bit_count() == 1))


def starts_late(page: Page) -> bool:
    """Whether the job's own parameters leave out the first records, which a total includes."""
    asked = (pair for each in page.asked.values() for pair in each.items())
    # Under the name `from` there may be a year.
    positions = (value for name, value in asked if hints.is_position(name) and name != "from")
    return any((hints.position_in(value) or 0) > 1 for value in positions)


class Trial:
    """A proposal is proved if its first page is the one at hand, and its second has new records."""

    def __init__(self, fetcher: Fetcher, page: Page, findings: Findings) -> None:
        self._fetcher, self._page, self._findings = fetcher, page, findings
        self.tried: list[str] = []
        self.token_led_to_end = self.is_unsteady = False
        self.failure: LevadaError | None = None  # Of a parameter that the API does know.
        self.sign: Sign | None = None
        self._has_ended = False
        self._ignored = set[str]()
        self._crashes: dict[str, LevadaError] = {}
        self._touched = set[str]()  # The candidates whose parameter may have had an effect.

    def discover(self, sign: Sign | None, total: int | None, is_first: bool) -> Proof | None:
        """For a step without `paginate`."""
        page, findings, self.sign = self._page, self._findings, sign
        is_last = says_last(page) or (_has_no_next(page) and not seems_full(page))
        if not sign and (page.is_empty or is_last or page.count < findings.largest_page):
            return None
        proposals = [each for each in _proposals(page) if each[0] >= WORTH_A_GUESS]
        proposals.sort(key=lambda each: each[0] < STATED and each[1] != findings.proved)
        guesses = MAX_PROBES_BEFORE_FAILING if sign else _guesses(page, total)
        with findings.lock:
            if not (sign or findings.had_effect) and page.count <= findings.largest_page:
                # An API that repeats its last page has only seemed to ignore `page`.
                guesses = int(guesses == _MOST_GUESSES)
            proof = self._first_proved(proposals, guesses, bool(sign), is_first)
            is_open = not proof and guesses > 1
            if is_open and self._fetcher.refusal and not (self._ignored or self._has_ended):
                proof = self._first_proved(self._unrefused(proposals), 0, False, is_first)
            elif is_open and not (sign or total) and self._is_cut_off():
                self.sign = Sign("asked for a larger page, it gives more records")
                proof = self._first_proved(proposals, MAX_PROBES_BEFORE_FAILING, True, is_first)
            findings.proved = proof.block if proof else findings.proved
            findings.crashes |= {} if proof else self._crashes
            if findings.proved and (crash := findings.crashes.get(text_of(findings.proved))):
                raise LevadaError(f"one of the endpoint's requests lacks its second page: {crash}")
            findings.had_effect |= bool(proof or self._fetcher.has_met_end)
            findings.largest_page = max(findings.largest_page, page.count)
        return proof

    def correct(self, own: Paginator, is_failing: bool) -> Proof | None:
        """Another block than the job's. Only a failure or a full page is worth a guess."""
        may_guess = is_failing or _guesses(self._page, None) == _MOST_GUESSES
        given = given_options(own)
        missing = [*self._page.missing, *(v for k, v in given.items() if k.endswith("_header"))]
        proposals = []
        for weight, block in _proposals(self._page):
            place = next((v for k, v in block.items() if k.endswith(("_path", "_header"))), None)
            if place and any(_are_alike(place, path) for path in missing):
                weight = max(weight, 0.9)
            if not (may_guess or (place and weight > WORTH_A_CHECK)):
                continue
            if place and registry().load("paginator", block["type"]) is type(own):
                # The job's own parameter is the likeliest to be right.
                names = {k: getattr(own, k) for k in block if k.endswith("_param")}
                kept = {k: v for k, v in given.items() if k in ("in", "size", "size_param")}
                proposals.append((weight + 0.1, block | names | kept))
            if weight >= (WORTH_A_GUESS if may_guess else HINTED):
                proposals.append((weight, block))
        proposals.sort(key=lambda each: -each[0])
        guesses = MAX_PROBES_BEFORE_FAILING if is_failing else MAX_PROBES
        # Advice is given only for what was tried, even if the reply states it.
        tried = [(min(weight, 0.99), block) for weight, block in proposals]
        return self._first_proved(tried, guesses, is_failing, is_first=True)

    def leads_to_more(self, paginator: Paginator, token: Json) -> bool:
        other = self._fetcher.probe(paginator, token, self._page.layout)
        return bool(other and any(self._new_in(other)))

    def _unrefused(self, proposals: Iterable[tuple[float, Block]]) -> list[tuple[float, Block]]:
        """A strict API that is sent all names at once may list those that it does not know."""
        candidates = list(self._candidates(proposals, is_first=True))
        sent = together(candidates)
        self._ask(sent)
        text = self._fetcher.refusal
        known = {
            n for n in sent.values if not re.search(rf"(?<![\w$\[]){re.escape(n)}(?![\w\[])", text)
        }
        if len(known) > _USUAL_GUESSES:
            return []
        return [(HINTED, each.block) for each in candidates if known & each.request.values.keys()]

    def _is_cut_off(self) -> bool:
        """Whether the API has a limit of its own. One that the job sets may be all it wants."""
        page, asked = self._page, self._page.asked
        if self._has_ended or self.is_unsteady or _sizes_in(*asked.values()):
            return False
        # An API that has ignored nothing may take each name for a filter, except its own.
        groups = [_SIZE_PARAMS] * bool(self._ignored) + [filter(is_reserved, _SIZE_PARAMS)]
        place: Literal["body", "query"] = "body" if "body" in asked else "query"
        larger = (Together(values=dict.fromkeys(g, page.count + 1), in_=place) for g in groups)
        other = next((each for each in map(self._ask, larger) if each and each.count), None)
        if not (other and other.count > page.count):
            return False
        return (again := self._again()) is not None and again.count == page.count

    def _first_proved(
        self, proposals: Iterable[tuple[float, Block]], guesses: int, must: bool, is_first: bool
    ) -> Proof | None:
        fetcher, ignored = self._fetcher, self._ignored
        sieve = Sieve(self._page, self._sift, lambda other: any(self._new_in(other)), ignored)
        began, rest = fetcher.probes, self._candidates(proposals, is_first)
        waiting = list(islice(rest, 1))  # The first is mostly right, so the others are not built.
        while waiting:
            first = waiting[0]
            if first.weight >= STATED:
                return Proof(first.block, first.paginator, self._page)
            is_touched = first.name in self._touched
            most = MAX_PROBES_BEFORE_FAILING if sieve.has_seen_news else guesses
            is_likely = first.weight >= HINTED or is_touched
            if fetcher.probes - began >= max(most, MAX_PROBES * is_likely):
                break
            if first.name not in ignored and (must or first.weight > WORTH_A_GUESS):
                chosen = first if is_touched else sieve.choose(waiting)
                self._has_ended |= sieve.has_seen_tail
                if chosen and (page := self._try(chosen)):
                    return Proof(chosen.block, chosen.paginator, page)
            else:
                chosen = first
            if not must and (self._has_ended or self.is_unsteady):
                break
            waiting = [c for c in (*waiting, *rest) if c is not chosen and c.name not in ignored]
            # What has had an effect is followed up at once.
            waiting.sort(key=lambda each: each.name not in self._touched)
        return None

    def _candidates(
        self, proposals: Iterable[tuple[float, Block]], is_first: bool
    ) -> Iterator[Candidate]:
        for weight, block in proposals:
            try:
                paginator = build(Paginator, block)
            except JobError:
                continue
            token = _next(paginator, None, self._page)
            if token is not None and (is_first or not counts(paginator)):
                request = paginator.request(token)
                if self._fetcher.pinned.isdisjoint(request.values):
                    yield Candidate(weight, block, paginator, token, request)

    def _ask(self, paginator: Paginator) -> Page | None:
        return self._fetcher.probe(paginator, None, self._page.layout)

    def _sift(self, paginator: Paginator) -> Page | None:
        self._note(paginator.request(None).values)
        return self._ask(paginator)

    def _note(self, names: Iterable[str]) -> None:
        self.tried += [name for name in names if name not in self.tried]

    def _try(self, candidate: Candidate) -> Page | None:
        """Its first page, if it is proved."""
        page, fetcher, (_, block, paginator, token, request) = self._page, self._fetcher, candidate
        is_following, is_from_zero = not counts(paginator), block.get("start") == 0
        self._note(request.values)
        findings, error = self._findings, fetcher.probe_error
        second = fetcher.probe(paginator, token, page.layout, is_known=block == findings.proved)
        if fetcher.probe_error and fetcher.probe_error is not error and seems_full(page):
            self._crashes[text_of(block)] = fetcher.probe_error
        # A refused page 2 may only lie past the end; a refused offset is no parameter here.
        if second or block.get("start") == 1:
            self._touched.add(candidate.name)
        if second is None:
            return None
        if second.is_empty:
            following = _next(paginator, token, second) if is_following else None
            if following is not None and following != token:
                return page
            self.token_led_to_end |= is_following and not (page.is_empty and following == token)
            return None
        if any(new := self._new_in(second)):
            if is_following:
                return page if all(new) else None
            return self._first_page(paginator, token, second)
        if not is_from_zero:
            self._ignored.add(candidate.name)
        else:  # Page 1 is the page at hand, so what came of page 2 counts.
            self._has_ended |= fetcher.has_met_end
            if _guesses(page, None) == _MOST_GUESSES and not says_last(page):
                self.failure = fetcher.probe_error
        return None

    def _first_page(self, paginator: Paginator, token: Json, second: Page) -> Page | None:
        """New records prove little unless the paginator also leads to the old ones."""
        page, fetcher = self._page, self._fetcher
        # One record in, an offset still shows most of the page; a page's number would not.
        near = paginator.earlier(token, page.count - 1) if page.count > 1 else None
        other = fetcher.probe(paginator, near, page.layout, is_known=True)
        # A filter of that name would answer both alike.
        if other and other.keys != second.keys and not all(self._new_in(other)):
            return page if near is not None else other
        self.is_unsteady |= (
            bool(other)
            and (again := self._again()) is not None
            and again.key_set.isdisjoint(page.key_set)
        )
        return None

    def _new_in(self, other: Page) -> list[bool]:
        """For each of its records, whether the page at hand lacks it."""
        page, rows = self._page, set(self._page.rows)
        by_key = [key not in page.key_set for key in other.keys]
        by_content = [row not in rows for row in other.rows]
        if by_key == by_content:
            return by_key
        # The same keys with other values: the records have changed, or the keys are none.
        again = self._again()
        return by_content if again and again.rows == page.rows else by_key

    def _again(self) -> Page | None:
        return self._fetcher.probe(None, None, self._page.layout)


def _next(paginator: Paginator, token: Json, page: Page) -> Json:
    with suppress(LevadaError):
        return paginator.next(token, page)


def _proposals(page: Page) -> list[tuple[float, Block]]:
    found: list[tuple[float, Block]] = []
    for name in registry().names("paginator"):
        with suppress(JobError):  # A plugin that does not load fails only the jobs that name it.
            proposed = registry().load("paginator", name).propose(page)
            found += [(weight, {"type": name, **options}) for weight, options in proposed]
    return sorted(found, key=lambda each: -each[0])


def _guesses(page: Page, total: int | None) -> int:
    """How many requests a page without any sign is worth."""
    count = page.count
    if page.response.headers.get("accept-ranges") == "bytes" and count not in _sizes(page):
        return 0  # A file.
    if total is not None:  # It may count only this page.
        return _USUAL_GUESSES * seems_full(page)
    if seems_full(page):
        return _MOST_GUESSES
    is_short = any(size > count for size in _sizes(page))
    return _USUAL_GUESSES * (1 < count <= _LARGEST_ODD_PAGE and not is_short)


def _sizes(page: Page) -> list[int]:
    return _sizes_in(*page.asked.values(), page.values)


def _sizes_in(*places: Mapping[str, Json]) -> list[int]:
    return [
        size
        for values in places
        for name, value in values.items()
        if hints.PAGE_SIZE.fullmatch(plain := envelope.plain(name.rpartition(".")[2]))
        and plain != "count"
        and (size := envelope.whole_number(value))
    ]


def _are_alike(one: str, other: str) -> bool:
    own, found = (envelope.plain(path.rpartition(".")[2]) for path in (one, other))
    return SequenceMatcher(None, own, found).ratio() >= 0.75
