"""Exact JSON: every digit and every key is kept, and whole columns are handled at once."""

from levada_toolkit.json.faults import (
    advice_at,
    has_repeated_key,
    hide_lone_surrogates,
    lone_surrogate,
)
from levada_toolkit.json.rows import column_names, named_rows
from levada_toolkit.json.shredding import Shredder, is_open, python_batch, python_column
from levada_toolkit.json.syntax import SyntaxFault, syntax_fault
from levada_toolkit.json.text import (
    as_array,
    begins,
    encode,
    from_pieces,
    objects,
    quote,
    without_nulls,
)

__all__ = [
    "Shredder",
    "SyntaxFault",
    "advice_at",
    "as_array",
    "begins",
    "column_names",
    "encode",
    "from_pieces",
    "has_repeated_key",
    "hide_lone_surrogates",
    "is_open",
    "lone_surrogate",
    "named_rows",
    "objects",
    "python_batch",
    "python_column",
    "quote",
    "syntax_fault",
    "without_nulls",
]
