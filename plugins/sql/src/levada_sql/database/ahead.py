"""How many tables to ask a server about before they are needed."""

_MOST_TABLES = 256


class Window:
    """It starts small again after a wrong guess, so that little is ever asked in vain."""

    def __init__(self) -> None:
        self._size = _MOST_TABLES

    def open(self) -> int:
        size, self._size = self._size, min(self._size * 4, _MOST_TABLES)
        return size

    def shrink(self) -> None:
        self._size = 1
