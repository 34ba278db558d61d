"""Notices an API that serves the same records again."""


class Repeats:
    """Two pages may be alike by chance, so only the ways in which APIs go round are looked for."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._last: int | None = None
        self._pairs: dict[int, int] = {}

    def earlier(self, fingerprint: int, number: int) -> int | None:
        """The page that this one repeats: the first, the one before, or one in a longer cycle."""
        first, last = self._first, self._last
        self._first, self._last = fingerprint if first is None else first, fingerprint
        if fingerprint in (first, last):
            return 1 if fingerprint == first else number - 1
        earlier = self._pairs.setdefault(hash((last, fingerprint)), number)
        return earlier if earlier < number else None
