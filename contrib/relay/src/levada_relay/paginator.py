"""`paginate: {type: relay}`."""

from collections.abc import Iterator
from typing import Literal

from attrs import frozen

from levada.contract import Json, Page, PageRequest, Paginator
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit import paths


@frozen
class Relay(Paginator):
    """Follows a GraphQL connection's `pageInfo`."""

    page_info_path: str = option(help="Where a reply holds `pageInfo`, as `data.orders.pageInfo`.")
    cursor_param: str = option("variables.after", help="Where the cursor goes in the body.")
    size_param: str | None = option("variables.first", help="Where `size` goes in the body.")
    in_: Literal["body"] = option("body", help="Where the paging values go.")

    def __attrs_post_init__(self) -> None:
        if self.has_more_path or self.is_last_path:
            name = "has_more_path" if self.has_more_path else "is_last_path"
            raise JobError(Problem("is not needed: `hasNextPage` ends paging.", (name,)))
        try:
            paths.steps_of(self.page_info_path)
        except JobError as error:
            raise JobError(*error.under("page_info_path")) from None

    @classmethod
    def propose(cls, page: Page) -> Iterator[tuple[float, dict[str, Json]]]:
        asked = page.asked.get("body", {})
        unset = [
            name for name, value in asked.items() if name.startswith("variables.") and not value
        ]
        for path in page.values:
            if path.endswith(".hasNextPage"):
                block = {"page_info_path": path.removesuffix(".hasNextPage")}
                for name in unset:
                    is_usual = name == "variables.after"
                    yield (
                        0.95 if is_usual else 0.9,
                        block | ({} if is_usual else {"cursor_param": name}),
                    )

    def request(self, token: Json) -> PageRequest:
        return PageRequest({} if token is None else {self.cursor_param: token})

    def next(self, token: Json, page: Page) -> Json:
        info = page.find(self.page_info_path)
        if not isinstance(info, dict) or not isinstance(info.get("hasNextPage"), bool):
            raise LevadaError(
                f'there is no `hasNextPage` at "{self.page_info_path}" (page_info_path). '
                "The query must ask for `pageInfo { hasNextPage endCursor }`."
            )
        if not info["hasNextPage"]:
            return None
        if (cursor := info.get("endCursor")) in (None, token):
            raise LevadaError(
                "`hasNextPage` is true, but there is no new `endCursor`, so paging would loop. "
                f"The query must ask for it, and hand `{self.cursor_param}` to the "
                "connection's `after`."
            )
        return cursor


@hookimpl
def levada_paginators() -> dict[str, type[Paginator]]:
    return {"relay": Relay}
