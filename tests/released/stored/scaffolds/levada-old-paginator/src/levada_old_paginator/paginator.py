"""`paginate: {type: old-paginator}`."""

from attrs import frozen
from levada.contract import Json, Page, PageRequest, Paginator
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option


@frozen
class OldPaginatorPaginator(Paginator):
    """Asks for the records after the last one seen, until a page is empty."""

    param: str = option("after", help="The parameter that carries the last record's key.")
    key_path: str = option("data[-1].id", help="Where a reply holds its last record's key.")

    def request(self, token: Json) -> PageRequest:
        return PageRequest({} if token is None else {self.param: token})

    def next(self, token: Json, page: Page) -> Json:
        key = page.find(self.key_path)
        if key is None and page.count:  # Ending here would lose the later pages unnoticed.
            raise LevadaError(f'there is nothing at "{self.key_path}" (key_path).')
        return key


@hookimpl
def levada_paginators() -> dict[str, type[Paginator]]:
    return {"old-paginator": OldPaginatorPaginator}
