"""Exact JSON: every digit and every key is kept, and whole columns are handled at once."""

from levada_toolkit.json.containers import (
    items_of,
    member_named,
    members_of,
    owners_of,
    valid_json,
    value_texts,
)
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
    "items_of",
    "lone_surrogate",
    "member_named",
    "members_of",
    "named_rows",
    "objects",
    "owners_of",
    "python_batch",
    "python_column",
    "quote",
    "syntax_fault",
    "valid_json",
    "value_texts",
    "without_nulls",
]
