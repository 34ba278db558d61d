"""Binds users' SQL to its tables, and says what is wrong with it if that fails."""

import re
from collections import deque
from collections.abc import Sequence

import duckdb

from levada.errors import JobError, suggest
from levada_toolkit.forms import flatten
from levada_transform.comparisons import make_exact
from levada_transform.database import Database, Failure, failure_of
from levada_transform.rows import data_columns
from levada_transform.syntax import Query
from levada_transform.tables import Table

_PLACEHOLDERS = ("TIMESTAMP", "DATE", "DOUBLE", "VARCHAR", "BIGINT[]", "JSON")
_MAX_TRIES = 400
_UNKNOWN = re.compile(r'(?:Referenced column|column named|find key|^Column) "(.*?)"', re.IGNORECASE)
_Choice = dict[tuple[int, int], str]


class Mistyped(JobError):
    """The SQL's names exist, but their types do not fit it."""


def bind(database: Database, query: Query, tables: Sequence[Table]) -> duckdb.DuckDBPyRelation:
    """The query as it was written. Its tree is left ready to run."""
    text, values = query.text(), query.values()

    def attempt(choice: _Choice) -> duckdb.DuckDBPyRelation | Failure:
        for number, table in enumerate(tables):
            table.define(database, {i: to for (n, i), to in choice.items() if n == number})
        try:
            return database.relation(text, values)
        except duckdb.CatalogException as error:
            raise query.refusal(failure_of(error).message.partition(" but it exists")[0]) from None
        except duckdb.Error as error:
            return failure_of(error)

    first = attempt({})
    bound = first
    # A column without values has no type. Any type gives the same result, so find one that fits.
    pending, seen, tries = deque[tuple[_Choice, Failure]](), set[str](), 0
    if isinstance(first, Failure):
        pending.append(({}, first))
    while isinstance(bound, Failure) and pending and tries < _MAX_TRIES:
        choice, failure = pending.popleft()
        if unknown := _UNKNOWN.search(failure.message):
            if not choice or not failure.message.startswith("Could not find key"):
                raise _unknown(unknown[1], query, tables)
            continue
        for place in _suspects(text.encode()[failure.span].decode(errors="ignore"), tables):
            for to in _PLACEHOLDERS if place not in choice and isinstance(bound, Failure) else ():
                bound, tries = attempt(choice | {place: to}), tries + 1
                if not isinstance(bound, Failure):
                    break
                if bound.span != failure.span and repr(bound) not in seen:
                    seen.add(repr(bound))
                    pending.appendleft((choice | {place: to}, bound))
    if isinstance(bound, Failure):
        assert isinstance(first, Failure)
        raise Mistyped(*query.refusal(_explained(first.message)).problems)
    make_exact(database, query)
    return bound


def _suspects(culprit: str, tables: Sequence[Table]) -> list[tuple[int, int]]:
    """The columns without values that the failing part names, or else all of them."""
    empty = [(number, index) for number, table in enumerate(tables) for index in table.empty]
    return [(n, i) for n, i in empty if tables[n].labels[i].lower() in culprit.lower()] or empty


def _unknown(name: str, query: Query, tables: Sequence[Table]) -> JobError:
    batches = (each for table in tables for each in (table.sample, flatten(table.sample)))
    known = {column.field.name for batch in batches for column in data_columns(batch)}
    return query.refusal(f'there is no field "{name}". {suggest(name, known, "Found")}')


def _explained(message: str) -> str:
    message = message.partition(". You might need")[0].partition(" - an explicit")[0]
    if "VARCHAR" in message:
        message += (
            ". A field is text unless all of its values have one type; "
            "a `cast` step converts it and rejects the records that do not fit"
        )
    return message
