"""Checks a paginator's view of where the pages end against what the replies say, and by trial."""

from collections.abc import Iterator
from contextlib import contextmanager

from levada.contract import Json, Paginator
from levada.errors import LevadaError
from levada.registry import registry
from levada_rest import envelope
from levada_rest.client import Client, shown
from levada_rest.paging import hints
from levada_rest.paging.discovery import Proof, Sign, Trial, says_last, seems_full, text_of
from levada_rest.paging.page import Page
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Incomplete
from levada_toolkit import paths

NO_NEXT_PAGE = "`paginate` finds no next page"
_CONNECTION = (
    " A GraphQL query must declare `$after: String`, hand it to its connection, and ask for "
    "`pageInfo { hasNextPage endCursor }`."
)
_IF_ABSENT = "If the API leaves the key out on its last page, set `may_be_absent: true`."


def unpaged(page: Page, sign: Sign, trial: Trial) -> Incomplete:
    """For a step without `paginate`, whose trials have all failed."""
    tried = f" These parameters gave no new records: {', '.join(trial.tried)}." * bool(trial.tried)
    return Incomplete(
        f"there seem to be more pages ({sign.what}), and no way to them was found.{tried}"
        f"{_CONNECTION * _is_connection(page)}{relay_advice(page)}"
        " Set `paginate` as the API's docs describe it, or take this page "
        "alone with `paginate: {type: none}`."
    )


def relay_advice(page: Page) -> str:
    is_wanted = _is_connection(page) and "relay" not in registry().names("paginator")
    return " The plugin levada-relay is made for GraphQL's connections." * is_wanted


def _is_connection(page: Page) -> bool:
    return any(path.endswith("pageInfo.hasNextPage") for path in page.values)


def advice(proof: Proof | None) -> str:
    return f"\nThis was tried, and reads on:\n\n  {text_of(proof.block)}\n" if proof else ""


def check_flag(
    page: Page, paginator: Paginator, has_more: bool | None, problem: str = NO_NEXT_PAGE
) -> None:
    path = paginator.is_last_path or paginator.has_more_path
    if has_more or (path is None and (path := hints.says_more(page.values))):
        found = envelope.contents(page.reply.body)
        raise Incomplete(f'"{path}" says that there is more, but {problem}. {found}')


def check_flag_sense(page: Page, paginator: Paginator, token: Json, trial: Trial) -> None:
    """The first page's flag has ended paging, and its name does not say that it should."""
    own, other = "has_more_path", "is_last_path"
    own, other = (other, own) if paginator.is_last_path else (own, other)
    path = getattr(paginator, own)
    if hints.flag_option(path) == own or page.is_empty:
        return
    if (following := paginator.next(token, page)) is not None and trial.leads_to_more(
        paginator, following
    ):
        raise LevadaError(
            f'"{path}" ({own}) ends paging here, yet the next page has new records. It seems to '
            f"mean the opposite: write `{other}: {path}` instead."
        )


def calls_itself_last(page: Page, number: int) -> bool:
    """By a flag or a number of pages. `page` is the `number`th that was read."""
    if hints.says_more(page.values):
        return False
    counts = hints.page_counts(page.response, page.outside).values()
    return max(counts) == number if counts else bool(hints.last_flags(page.values))


def check_page_count(last: Page, number: int) -> None:
    """`last` is the last page with records, and the `number`th that was read."""
    for place, pages in hints.page_counts(last.response, last.outside).items():
        if pages > number:
            raise Incomplete(
                f'"{place}" says {pages:,} pages, and records came only up to page {number:,}. '
                "To go on past an empty page, set `total_pages_path` in `paginate`; if that "
                'number means something else, `total_path: ""`.'
            )


def check_only_page(page: Page, paginator: Paginator, sign: Sign | None, trial: Trial) -> None:
    """The first page gave no token, so nothing shows that its path is right."""
    path = page.missing[0] if page.missing else None
    if path and page.reply.lines:
        raise LevadaError(f'there is nothing at "{path}": in JSON Lines only a header can lead on.')
    if path and _lies_in_records(page, path):
        raise LevadaError(f'there is nothing at "{path}": the last record lacks that field.')
    # An empty `cursor` may only repeat the request, so after a full page it is no last word.
    is_told = page.found and (not seems_full(page) or "next" in "".join(page.found).lower())
    if not sign and (is_told or says_last(page)):
        return
    proof = trial.correct(paginator, is_failing=bool(sign))
    if proof or (sign and not (sign.is_token and trial.token_led_to_end)):
        lack = f'there is nothing at "{path}"' if path else NO_NEXT_PAGE
        why = f" ({sign.what})" if sign else ""
        error = Incomplete(
            f"{lack}, yet there seem to be more pages{why}. {envelope.contents(page.reply.body)}"
            + (advice(proof) or f" {_IF_ABSENT}")
        )
        error.is_explained = True
        raise error


def _lies_in_records(page: Page, path: str) -> bool:
    steps, records = paths.steps_of(path) or (), page.steps or ()
    is_item = steps[: len(records)] == records and steps[len(records) :][:1] == (-1,)
    return is_item and not page.is_empty


@contextmanager
def noting_total(client: Client, at: Progress, label: str) -> Iterator[None]:
    """A read that is left early, as a preview is, tells how many records there are in all."""
    try:
        yield
    except GeneratorExit:
        if at.total and at.total >= at.rows and not label:  # A label marks a part of a table.
            address = shown(client.options.address)
            client.context.note(f"{address} says that it has {at.total:,} records.")
        raise
