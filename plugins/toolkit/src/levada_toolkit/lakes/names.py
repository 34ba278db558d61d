"""What a table's state and rows tell of which field has which column."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Stream
from levada_toolkit.columns import match_name
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.lakes.model import Version
from levada_toolkit.lakes.state import State
from levada_toolkit.naming import FIELDS, Naming
from levada_toolkit.nesting import Nesting

# The engines that read a table take `Id` and `id` for one name.
NAMING = Naming(ignores_case=True)


class Names:
    """It gives the records' fields their lasting names, so it comes before any use of those."""

    def __init__(self, version: Version, stream: Stream, state: State) -> None:
        self._version, self._stream, self._state = version, stream, state
        self.recorded: dict[str, str] = state.get(FIELDS) or {}
        owners = {column: field for field, column in self.recorded.items()}
        self.field_of = {name: owners.get(name, name) for name in version.schema.names}
        self.column_of = {field: column for column, field in self.field_of.items()}
        self.nesting = Nesting(stream, list(self.column_of), state.get)
        self.nesting.keep_names()

    def trace(self, stated: Mapping[str, bool]) -> None:
        given = self._stream.schema.names
        alike, joined = {*map(str.casefold, given)}, (f for f in self.column_of if SEPARATOR in f)
        lacking = [f for f in joined if not (f.casefold() in alike and match_name(f, given))]
        self.nesting.trace(lacking, stated, self._beside)

    def _with_values(
        self, fields: list[str], by: Sequence[str], rows: Callable[[pa.RecordBatch], pa.Array]
    ) -> list[str]:
        """In the table's rows that are picked by some other columns."""
        names, found = [self.column_of[field] for field in fields], set[str]()
        for file in self._version.files:
            for batch in self._version.read(file, list(dict.fromkeys([*by, *names]))):
                picked = batch.select(names).filter(rows(batch.select(by)))
                found.update(name for name in names if picked[name].null_count < len(picked))
        return [field for field in fields if self.column_of[field] in found]

    def _beside(self, parent: str, parts: list[str]) -> list[str]:
        if not (whole := match_name(parent, list(self.column_of))):
            return []
        return self._with_values(parts, [self.column_of[whole]], lambda rows: rows[0].is_valid())

    def settle_doubts(
        self,
        keys: Sequence[str],
        keys_in: Callable[[Iterable[pa.RecordBatch]], pa.Array],
        saying: Callable[[str, str], pa.Array],
    ) -> None:
        """`saying` gives the keys of the records that have a field, by it and a column within."""
        is_matched = {*keys} <= self.field_of.keys()
        for parent, parts in self.nesting.doubts.items() if is_matched else ():
            given = saying(parent, self.column_of[parts[0]])

            def changing(rows: pa.RecordBatch, given: pa.Array = given) -> pa.Array:
                return pc.is_in(keys_in([rows]), given)

            if len(given) and (found := self._with_values(parts, keys, changing)):
                self.nesting.settle(self._version.name, parent, found, self._beside(parent, found))

    def save(self, now: Mapping[str, str]) -> None:
        self.nesting.save(self._state.put)
        if (recorded := NAMING.record(self.recorded, now)) != self.recorded:
            self._state.put(FIELDS, recorded)
