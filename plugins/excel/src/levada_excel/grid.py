"""The size of a sheet and of a cell."""

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
DIGITS = 15


def excel_length(text: str) -> int:
    """Excel counts in UTF-16, where an emoji is two."""
    return len(text.encode("utf-16-le")) // 2
