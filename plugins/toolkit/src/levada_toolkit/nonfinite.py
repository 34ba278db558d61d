"""`NaN` and `Infinity` as Python writes them, which JSON lacks."""

import re

__all__ = ["LONGEST", "quoted"]

_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"?'
_UP_TO_ONE = re.compile(rb'((?:[^"NI-]++|%s|-(?!I))*+)(?:(NaN|-?Infinity)|(.|\Z))' % _STRING)
LONGEST = len("-Infinity")
"""The most bytes that one of them takes."""


def quoted(data: bytes) -> bytes:
    """With each as a string, as Levada writes them. `data` must not begin inside a string."""
    if b"NaN" not in data and b"Infinity" not in data:
        return data
    return _UP_TO_ONE.sub(lambda at: b'%s"%s"' % (at[1], at[2]) if at[2] else at[0], data)
