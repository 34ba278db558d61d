"""How far a read has come, beside the total that the API states."""

from typing import Any

import msgspec

from levada.errors import LevadaError
from levada_rest import envelope
from levada_rest.paging.page import Layout, Page


class Progress(msgspec.Struct):
    """What a checkpoint holds."""

    token: str = "null"  # The next page's, as JSON text, which keeps every digit.
    pages: int = 0
    rows: int = 0
    records: str | None = None
    names: list[str] | None = None  # Of the columns, for rows that are arrays.
    paginate: dict[str, Any] | None = None  # The block that was proved.
    total: int | None = None
    total_at: str | None = None
    first_total: int | None = None  # Set once the total has changed.
    removed: int = 0  # Records that the API has lost since then.
    has_more: bool | None = None
    last: tuple[str, str] | None = None  # A numbered page's token, and its last record's key.
    is_numbered: bool | None = None
    starts_late: bool = False  # By the step's own parameters.
    most: int = 0  # Records on one page.
    extra_pages: int = 0  # 1 if a page 0 was found.
    gap: str | None = None  # Why the read is partial.

    @property
    def layout(self) -> Layout:
        return Layout(self.records, self.names)

    @property
    def has_all(self) -> bool:
        return self.total is not None and self.rows >= self.total + self.removed

    @property
    def is_short(self) -> bool:
        """Whether fewer records came than existed all along."""
        return self.rows < (self.first_total or self.total or 0) - self.removed

    def total_of(self, page: Page | None) -> int | None:
        """Many APIs count only on the first page, or not past the end."""
        total = page.number_at(self.total_at) if page and self.total_at else None
        return None if total == 0 and self.total else total

    def note_total(self, page: Page) -> None:
        total = self.total_of(page)
        if self.total_at and total is None and self.total is None and not page.is_empty:
            found = envelope.contents(page.reply.body)
            raise LevadaError(f'there is no number at "{self.total_at}" (total_path). {found}')
        if total is None:
            return
        if self.total is not None and self.total != total:
            self.removed += max(0, self.total - total)
            self.first_total = self.total if self.first_total is None else self.first_total
        self.total = total
