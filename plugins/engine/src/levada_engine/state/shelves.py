"""Where one target's state is kept: with the target, or else in the job's state store."""

import os
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from levada.contract import Change, Context, Json, StateKeeper
from levada.errors import LevadaError
from levada_engine.roles import Store
from levada_engine.running.scratch import Scratch
from levada_engine.state.stores import HomeStore

T = TypeVar("T")
_PIECE_CHARACTERS = 1 << 20


class Overtaken(LevadaError):
    """Another run has moved the state that this one began from."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "another run has just delivered the same feed to this target, so this "
            "one stops. Run it again for whatever is still new."
        )


class Shelf:
    """Values under `put` never change; `swap` changes one only as it stands."""

    name = ""  # In a store, of its target.

    def get(self, key: str) -> Json:
        raise NotImplementedError

    def put(self, key: str, value: Json) -> None:
        raise NotImplementedError

    def swap(self, key: str, change: Change) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        """Makes the changes so far outlast a power cut."""

    def require(self, key: str) -> Json:
        if (value := self.get(key)) is None:
            raise Overtaken(
                "a part of this job's state is gone. If another run was going, run this one "
                "again; else `levada state reset` or --start-over begins anew."
            )
        return value

    def save(self, document: object) -> list[str]:
        """A document of any size, under the keys that are returned."""
        text, keys = msgspec.json.encode(document).decode(), []
        for start in range(0, len(text), _PIECE_CHARACTERS):
            keys.append(f"feed:{os.urandom(12).hex()}")
            self.put(keys[-1], text[start : start + _PIECE_CHARACTERS])
        return keys

    def load(self, keys: list[str], kind: type[T]) -> T:
        return msgspec.json.decode("".join(map(self.require, keys)), type=kind)

    def drop(self, keys: set[str]) -> None:
        for key in sorted(keys):
            self.put(key, None)


class TargetShelf(Shelf):
    """Changes are staged in the writer's `transaction`, and commit with the records."""

    def __init__(self, writer: StateKeeper, context: Context, table: str) -> None:
        self.writer, self.context, self._table = writer, context, table
        self.transaction: Any = None

    def get(self, key: str) -> Json:
        return self.writer.read_state(self.context, self._table, key)

    def put(self, key: str, value: Json) -> None:
        self.writer.write_state(self.transaction, self._table, key, value)

    def swap(self, key: str, change: Change) -> None:
        self.writer.update_state(self.context, self.transaction, self._table, key, change)


class StoreShelf(Shelf):
    """Changes take effect at once."""

    def __init__(self, store: Store, context: Context, target: str) -> None:
        self._store, self._context, self.name = store, context, target

    def get(self, key: str) -> Json:
        return self._store.get(self._context, self.name, key)

    def put(self, key: str, value: Json) -> None:
        self._store.put(self._context, self.name, key, value)

    def swap(self, key: str, change: Change) -> None:
        self._store.swap(self._context, self.name, key, change)

    def sync(self) -> None:
        if isinstance(self._store, HomeStore):  # The others sync each change.
            self._store.journal.sync()


class ScratchShelf(Shelf):
    """For a log that is put together before it is stored."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._places, self._values = scratch, dict[str, int](), dict[str, Json]()

    def get(self, key: str) -> Json:
        return (
            self._scratch[self._places[key]][0].as_py()
            if key in self._places
            else self._values.get(key)
        )

    def put(self, key: str, value: Json) -> None:
        self._places[key] = self._scratch.count
        self._scratch.add(pa.array([value], pa.string()))

    def swap(self, key: str, change: Change) -> None:
        self._values[key] = change(self.get(key))
