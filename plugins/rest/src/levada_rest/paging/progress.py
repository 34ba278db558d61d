"""How far a read has come, beside the total that the API states."""

from typing import Any, Self

import msgspec

from levada.errors import LevadaError
from levada_rest import envelope
from levada_rest.paging.page import Layout, Page
from levada_rest.template import holds_credential

_OWN_PATH = "\t"  # Stands for it in a checkpoint. JSON text has no raw tab.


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
    last: tuple[str, str] | None = None  # A numbered page's token, and its last record's mark.
    end: str | None = None  # Of any other page, the digest of its last record.
    next_id: int | None = None  # The number that would show that no record has slipped past since.
    is_numbered: bool | None = None
    starts_late: bool = False  # By the step's own parameters.
    most: int = 0  # Records on one page.
    extra_pages: int = 0  # 1 if a page 0 was found.
    gap: str | None = None  # Why the read is partial.

    def saved(self, own_path: str) -> dict[str, Any] | None:
        """None if a link repeats our key elsewhere than in the step's path: it is never stored."""
        token, last = (
            text.replace(own_path, _OWN_PATH) if own_path and holds_credential(text) else text
            for text in (self.token, self.last[0] if self.last else "")
        )
        if holds_credential(token) or holds_credential(last):
            return None
        places = {"token": token, "last": self.last and [last, self.last[1]]}
        return dict(msgspec.to_builtins(self)) | places

    @classmethod
    def restored(cls, saved: object, own_path: str) -> Self:
        at = msgspec.convert(saved, cls)
        at.token = at.token.replace(_OWN_PATH, own_path)
        at.last = at.last and (at.last[0].replace(_OWN_PATH, own_path), at.last[1])
        return at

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

    @property
    def is_far_short(self) -> bool:
        """By more records than were seen to come and go, any of which may have been passed."""
        first, moved = self.first_total or 0, (self.total or 0) + 2 * self.removed
        return self.rows < first - self.removed - (moved - first)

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
