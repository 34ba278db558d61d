"""The size of a sheet and of a cell, and how columns are lettered."""

from functools import cache

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
DIGITS = 15


def letters_of(column: int) -> str:
    """The letters of a column that is counted from 0."""
    higher, last = divmod(column, 26)
    return (letters_of(higher - 1) if higher else "") + chr(ord("A") + last)


@cache
def column_of(letters: str) -> int:
    """The number, from 0, of the column with these letters."""
    higher = column_of(letters[:-1]) + 1 if letters[:-1] else 0
    return higher * 26 + ord(letters[-1].upper()) - ord("A")


def excel_length(text: str) -> int:
    """Excel counts in UTF-16, where an emoji is two."""
    return len(text.encode("utf-16-le")) // 2
