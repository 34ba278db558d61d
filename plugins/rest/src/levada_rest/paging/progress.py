"""How far a read has come, beside the total that the API states."""

import msgspec

from levada.errors import LevadaError
from levada_rest import envelope
from levada_rest.paging import hints
from levada_rest.paging.page import Page
from levada_toolkit import paths


class Progress(msgspec.Struct):
    """What a checkpoint holds."""

    token: str = "null"  # The next page's, as JSON text, which keeps every digit.
    pages: int = 0
    rows: int = 0
    records: str | None = None
    total: int | None = None
    total_at: str | None = None
    first_total: int | None = None  # Set once the total has changed.
    has_more: bool | None = None

    @property
    def has_all(self) -> bool:
        return self.total is not None and self.rows >= self.total

    def note_total(self, page: Page) -> None:
        if not self.total_at:
            return
        raw = page.reply.raw(self.total_at)
        if raw is None:
            total = hints.header_number(page.response, self.total_at)
        else:
            total = envelope.whole_number(paths.decode(raw))
        if total is None and self.total is None and not page.is_empty:
            found = envelope.contents(page.reply.body)
            raise LevadaError(f'there is no number at "{self.total_at}" (total_path). {found}')
        # Many APIs count only on the first page, or not past the end.
        if total is not None and not (total == 0 and self.total):
            if self.total not in (None, total) and self.first_total is None:
                self.first_total = self.total
            self.total = total
