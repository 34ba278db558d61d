"""The entries of `_levada_state` for many tables, in a few queries."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile

from levada_sql.database import Answer, Database, Name, listed
from levada_sql.load.state import Entry, State

_SMALL_BYTES = 8 << 10  # Such a value comes with the list.
_TABLE_BYTES = 256 << 10  # Of the others, so much of each table comes when one is asked for.
_HELD_BYTES = 8 << 20


def list_entries(db: Database, place: Name, states: Mapping[Name, State]) -> None:
    """Tells each state its entries by the next round trip, unless the user may not read them."""
    sql, by_table = db.qualified(place), {name.table: state for name, state in states.items()}
    values = _Values(db, sql, list(states.values()))

    def tell(answers: Sequence[Answer]) -> None:
        for state in states.values():
            state.entries, state.fetch = {}, values.fetch
        for target, id_, key, saved, size, text in answers[0].rows if answers else ():
            if (own := by_table.get(target)) and own.entries is not None:
                own.entries[id_] = Entry(key, saved, int(size), text)

    # By way of the ids, or MySQL would read the values of all other tables too.
    query = (
        "SELECT target, id, name, saved, octet_length(state), "
        f"CASE WHEN octet_length(state) <= {_SMALL_BYTES} THEN state END FROM {sql} "
        f"WHERE id IN (SELECT id FROM {sql} WHERE target IN (",
        *listed(by_table),
        ")) ORDER BY saved DESC",
    )
    if db.memo[place]:
        db.defer([query], tell, lambda _: None)
    else:
        tell(())


class _Values:
    """The larger ones, of which the newest are the likeliest to be asked for."""

    def __init__(self, db: Database, sql: str, states: Sequence[State]) -> None:
        self._db, self._sql, self._states = db, sql, states
        self._held: dict[str, str] = {}
        self._asked: set[State] = set()

    def fetch(self, asking: State, id_: str) -> str | None:
        """None if it was not fetched with the others."""
        if asking not in self._asked:
            ids, room = [id_], _HELD_BYTES
            for state in dropwhile(lambda each: each is not asking, self._states):
                if room < _TABLE_BYTES:
                    break
                self._asked.add(state)
                size = 0
                for other, entry in (state.entries or {}).items():
                    if entry.text is None and size + entry.size <= _TABLE_BYTES:
                        ids.append(other)
                        size += entry.size
                room -= size
            query = f"SELECT id, state FROM {self._sql} WHERE id IN ("
            self._held = dict(self._db.rows(query, *listed(ids), ")"))
        return self._held.get(id_)
