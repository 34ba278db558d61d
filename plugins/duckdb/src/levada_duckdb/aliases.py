"""In a subquery, DuckDB reads `s."id"` as a member of a nested column `s`, if it has one."""

from levada_toolkit.patterns import lazy

_STAGES = ("_levada_stage_", "_levada_waiting")  # Only a load's own statements name these.
_QUOTED_OR_ALIAS = lazy(
    r"""("[^"]*"|'[^']*')|(?<=\bAS )[stp]\b|(?<![\w.])[stp](?=\.(?:["*]|_levada_))"""
)


def unshadowed(statement: str) -> str:
    """With names that no column has, for the aliases that subqueries refer to."""
    if "EXISTS" not in statement or not any(stage in statement for stage in _STAGES):
        return statement
    return _QUOTED_OR_ALIAS.sub(lambda found: found[1] or f"_levada_{found[0]}", statement)
