"""Checks a paginator's view of where the pages begin and end against what the replies say."""

import re

from levada.contract import Paginator
from levada.errors import LevadaError
from levada_rest import envelope
from levada_rest.paging import hints, suggestions
from levada_rest.paging.page import Page
from levada_rest.paging.paginators import Cursors, Following
from levada_toolkit import paths
from levada_toolkit.json import encode

_NEXT_TOKEN = re.compile(r"next(page)?(url|uri|link|cursor|token)?")
_IS_FIRST = re.compile(r"(is)?first(page)?")
_HAS_EARLIER = re.compile(r"hasprev(ious)?(page)?")
_NO_NEXT_PAGE = "`paginate` finds no next page"
_IF_ABSENT = "If the API leaves the key out on its last page, set `may_be_absent: true`."


def unpaged(
    sign: hints.Hint,
    problem: str = "the step has no `paginate`",
    otherwise: str = "To read this page alone, use `paginate: {type: none}`.",
) -> LevadaError:
    return LevadaError(
        f"there seem to be more pages ({sign.what}), and {problem}. Put this in the step, with the "
        f"parameter's name as the API spells it:\n\n  paginate: {sign.block}\n\n{otherwise}"
    )


def check_unpaged(page: Page, is_first: bool) -> None:
    """For a step without `paginate`."""
    sign = _sign(page, page.outside)
    if is_first:
        sign = sign or hints.page_count(page.response, page.outside)
    # The last of several pages often keeps its cursor, but not its link.
    if sign and (is_first or hints.says_more(page.outside) or hints.next_values(page.outside)):
        raise unpaged(sign)


def check_flag(
    page: Page, paginator: Paginator, has_more: bool | None, problem: str = _NO_NEXT_PAGE
) -> None:
    path = paginator.has_more_path
    if has_more or (path is None and (path := hints.says_more(page.outside))):
        raise LevadaError(
            f'"{path}" says that there is more, but {problem}. {envelope.contents(page.reply.body)}'
        )


def check_is_first(page: Page) -> None:
    """For the page that was asked for as number 1."""
    for steps, value in page.outside.items():
        names = _HAS_EARLIER if value else _IS_FIRST
        if isinstance(value, bool) and names.fullmatch(envelope.plain(steps[-1])):
            raise LevadaError(
                f'"{envelope.path_text(steps)}" says that this is not the first page, so the API '
                "seems to count from 0. Set `start: 0` in `paginate`, or if that flag means "
                'something else, `total_path: ""`.'
            )


def calls_itself_last(page: Page, number: int) -> bool:
    """By a flag or a number of pages. `page` is the `number`th that was read."""
    if hints.says_more(page.outside):
        return False
    counts = hints.page_counts(page.response, page.outside).values()
    return max(counts) == number if counts else hints.says_last(page.outside)


def check_page_count(last: Page, number: int) -> None:
    """`last` is the last page with records, and the `number`th that was read."""
    for place, pages in hints.page_counts(last.response, last.outside).items():
        if pages > number:
            raise LevadaError(
                f'"{place}" says {pages:,} pages, and records came only up to page {number:,}. '
                "If the API counts from 0, set `start: 0` in `paginate`; to go on past an empty "
                'page, `total_pages_path`; if that number means something else, `total_path: ""`.'
            )


def check_only_page(page: Page, paginator: Paginator, is_counted: bool) -> None:
    """The first page gave no token, so nothing shows that the path is right.

    `is_counted` says that the reply's total is the number of its records.
    """
    # A plugin's paginator that found its key may have its own reason to stop.
    if paginator.may_be_absent if isinstance(paginator, Following) else page.answered:
        return
    leaves = suggestions.without_sync_tokens(page.outside)
    if page.answered:  # With null, as the wrong key may be too.
        leaves = {s: v for s, v in leaves.items() if (v and _is_next(s)) or v is False}
    if sign := _sign(page, leaves) or hints.page_count(page.response, leaves):
        if isinstance(paginator, Following):
            raise unpaged(sign, _NO_NEXT_PAGE, _IF_ABSENT)
        raise unpaged(sign, _NO_NEXT_PAGE)
    is_last = page.answered or hints.says_last(leaves) or (is_counted and paginator.total_path)
    if isinstance(paginator, Following) and not is_last:
        _check_unused_tokens(page, paginator)


def _check_unused_tokens(page: Page, paginator: Following) -> None:
    header = paginator.cursor_header if isinstance(paginator, Cursors) else None
    path = page.missing[0] if page.missing else None
    name = "cursor_path" if isinstance(paginator, Cursors) else "next_path"
    lack = f'nothing at "{path}" ({name})' if path else f"no header {header or 'Link'}"
    if path and page.reply.lines:
        raise LevadaError(f"there is {lack}: in JSON Lines only a header can lead to another page.")
    if path and _lies_in_records(page, path):
        raise LevadaError(f"there is {lack}: the last record lacks that field.")
    near = path and suggestions.near_miss(page, path)
    unused = near if near and page.find(near) else None
    if unused := unused or suggestions.next_token_path(page):
        found, fix = f'"{unused}"', f"{name}: {encode(unused)}"
    elif unused := suggestions.header_like(page.response, header):
        found, fix = f"the header {unused}", f"cursor_header: {unused}"
    else:
        return
    raise LevadaError(
        f"there is {lack}, and {found} may lead to another page. If it does, use `{fix}` in "
        f"`paginate`. {_IF_ABSENT} {envelope.contents(page.reply.body)}"
    )


def _lies_in_records(page: Page, path: str) -> bool:
    steps, records = paths.steps_of(path) or (), page.steps or ()
    is_item = steps[: len(records)] == records and steps[len(records) :][:1] == (-1,)
    return is_item and not page.is_empty


def _is_next(steps: paths.Steps) -> bool:
    return bool(_NEXT_TOKEN.fullmatch(envelope.plain(steps[-1])))


def _sign(page: Page, leaves: hints.Leaves) -> hints.Hint | None:
    return hints.further_pages(page.response, leaves, f"{page.path}[-1].id")
