"""Binds users' SQL to its tables, and says what is wrong with it if that fails."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import product
from typing import NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from levada.errors import JobError
from levada_transform.as_written import keep_places
from levada_transform.database import Database, Failure, failure_of
from levada_transform.division import PLACES, heed_guards, places_of
from levada_transform.exactness import make_exact, unquote_factors
from levada_transform.ordering import compare_by_value, quote_beside_wide
from levada_transform.relations import align_relations, name_stars
from levada_transform.rounding import refuse_rounding
from levada_transform.rows import no_such_field
from levada_transform.syntax import Query
from levada_transform.tables import Table

_PLACEHOLDERS = ("TIMESTAMP", "DATE", "DOUBLE", "VARCHAR", "BIGINT[]", "JSON")
_MAX_TRIES = 400
_UNKNOWN = re.compile(
    r'(?:Referenced column|column named|find key|^Column) ("[^"]*"|\S+)', re.IGNORECASE
)
_Choice = dict[tuple[int, int], str]


class Columns(NamedTuple):
    names: list[str]
    types: list[DuckDBPyType]
    quotients: list[bool]  # Which come from a division that may not have ended.


class TypeMismatch(JobError):
    """The SQL's names exist, but their types do not fit it."""


def bind(database: Database, query: Query, tables: Sequence[Table]) -> Columns:
    """Leaves the query ready to run."""
    unquote_factors(query)
    quote_beside_wide(query, tables)
    # Unlike a relation, a statement that fails tells which part of it did.
    text, values = f"DESCRIBE {query.text()}", query.values()

    def attempt(choice: _Choice) -> Failure | None:
        for number, table in enumerate(tables):
            table.define(database, {i: to for (n, i), to in choice.items() if n == number})
        try:
            database.run(text, values)
        except duckdb.CatalogException as error:
            raise query.refusal(failure_of(error).message) from None
        except duckdb.Error as error:
            failure = failure_of(error)
            # The keys of a placeholder say nothing about the user's names.
            if (unknown := _UNKNOWN.search(failure.message)) and not (
                choice and "key" in unknown[0]
            ):
                samples = (table.sample for table in tables)
                raise query.refusal(no_such_field(unknown[1].strip('"'), samples)) from None
            return failure
        return None

    if (failure := attempt({})) and not _find_placeholders(attempt, failure, text, tables):
        raise TypeMismatch(*query.refusal(_explained(failure.message)).problems)
    plain = database.relation(query.text(), values)
    names, floats = plain.columns, plain.types
    if reads_quotients := any(table.quotients for table in tables):
        with ExitStack() as stack, suppress(duckdb.Error):
            for table in tables:
                types = dict.fromkeys(table.quotients, "DOUBLE")
                stack.enter_context(table.disguised(database, types))
            floats = database.relation(query.text(), values).types
    keep_places(database, query, tables)
    name_stars(query)
    heed_guards(query)
    compare_by_value(database, query, tables)
    divides = make_exact(database, query, reads_quotients)
    align_relations(database, query)
    refuse_rounding(database, query, tables)
    exact = database.relation(query.text(), query.values()).types
    quotients = [
        divides and old.id == "double" and (places_of(str(new)) or 0) >= PLACES
        for old, new in zip(floats, exact, strict=True)
    ]
    return Columns(names, exact, quotients)


def _find_placeholders(
    attempt: Callable[[_Choice], Failure | None], first: Failure, text: str, tables: Sequence[Table]
) -> bool:
    """A column without values has no type. Any gives the same result, so look for one that fits."""
    pending: list[tuple[_Choice, Failure]] = [({}, first)]
    seen, tries = [first], 0
    while pending and tries < _MAX_TRIES:
        choice, failure = pending.pop()
        culprit = text.encode()[failure.span].decode(errors="ignore")
        places = [place for place in _suspects(culprit, tables) if place not in choice]
        for place, to in product(places, _PLACEHOLDERS):
            outcome, tries = attempt(choice | {place: to}), tries + 1
            if outcome is None:
                return True
            if outcome not in seen:
                seen.append(outcome)
                # A choice that moves the failure elsewhere is followed up first.
                moved = outcome.span != failure.span
                pending.insert(len(pending) if moved else 0, (choice | {place: to}, outcome))
    return False


def _suspects(culprit: str, tables: Sequence[Table]) -> list[tuple[int, int]]:
    """The columns without values that the failing part names, or else all of them."""
    empty = [(number, index) for number, table in enumerate(tables) for index in table.empty]
    return [(n, i) for n, i in empty if tables[n].labels[i].lower() in culprit.lower()] or empty


def _explained(message: str) -> str:
    message = message.partition(". You might need")[0].partition(" - an explicit")[0]
    if "VARCHAR" in message:
        message += (
            ". A field is text unless all of its values have one type, within 38 digits; "
            "a `cast` step converts it and rejects the records that do not fit"
        )
    return message
