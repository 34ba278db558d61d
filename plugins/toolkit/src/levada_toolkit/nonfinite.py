"""`NaN` and `Infinity` as Python writes them, which JSON lacks."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.strings import content, each, where

__all__ = ["LONGEST", "quoted", "quoted_texts"]

_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"?'
_UP_TO_ONE = re.compile(rb'((?:[^"NI-]++|%s|-(?!I))*+)(?:(NaN|-?Infinity)|(.|\Z))' % _STRING)
LONGEST = len("-Infinity")
"""The most bytes that one of them takes."""


def quoted(data: bytes) -> bytes:
    """With each as a string, as Levada writes them. `data` must not begin inside a string."""
    if b"NaN" not in data and b"Infinity" not in data:
        return data
    return _UP_TO_ONE.sub(lambda at: b'%s"%s"' % (at[1], at[2]) if at[2] else at[0], data)


def quoted_texts(texts: pa.Array) -> pa.Array:
    """`quoted`, for each text of a column."""
    if b"NaN" not in (data := content(texts)) and b"Infinity" not in data:
        return texts
    found = pc.match_substring_regex(texts, "NaN|Infinity")
    return where(found, texts, lambda part: each(part, lambda text: quoted(text.encode()).decode()))
