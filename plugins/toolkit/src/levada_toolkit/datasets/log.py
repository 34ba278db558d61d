"""Commits a load of many files in one step, on storage that can only create one file at a time.

All new files go into `_levada/` first, joined in one pack. The state that names the pack and the
files to remove is the commit. Any run can carry that out, and none commits before it is done.
"""

import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from itertools import accumulate
from typing import IO, Any

from levada.contract import Context, Json, Storage
from levada.errors import LevadaError
from levada_toolkit.datasets.layout import UNFINISHED
from levada_toolkit.files.dataset import STATE, Dataset
from levada_toolkit.globs import STATE_FOLDER
from levada_toolkit.streams import CHUNK_BYTES, seekable
from levada_toolkit.threads import ordered_map
from levada_toolkit.values import Location

_WORKERS = 8
_CONTESTED_KEPT = 8
_ORPHAN_SECONDS = 86_400
_ATTEMPTS = 100
_PACK = re.compile(r"pending-(\d+)-(\w+)-\w+$")
# Its `token` and `pack`, the `files` in that with their sizes, the `layouts` by path, the `roots`,
# and the `stale` files. Paths are relative, so that the folder can be moved.
Load = dict[str, Any]
Chunks = Generator[bytes, None, None]


class _Moved(Exception):
    """Another run has committed since this one looked."""


class Log(Dataset):
    """The state holds the `number` of loads, and the `load` that is not wholly in place.

    A run that is thought dead may only be slow, and bring back a file that a later load has
    replaced. So `contested` lists the replaced files of each load that a second run took up.
    """

    def __init__(self, context: Context, storage: Storage, path: Location) -> None:
        super().__init__(context, storage, path)
        self._owner = (
            f"{zlib.crc32(ascii([context.job, context.step, context.params]).encode()):08x}"
        )
        self.base = self.folder.path.rpartition(f"{STATE_FOLDER}/")[0]

    def read(self, table: str, key: str) -> Json:
        if entry := ":" in key and self.folder.get(key):
            return entry
        return self.settled().get("values", {}).get(self._key(table, key))

    def stage(self, table: str, key: str, value: Json) -> None:
        """The pieces of a feed are written once. A run's mark changes, so it is in the state."""
        if key.startswith("commit:") or ":" not in key:
            self.update(table, key, lambda _: value)
        else:
            super().stage(table, key, value)

    def _state(self) -> dict[str, Any]:
        return self.folder.get(STATE) or {}

    def settled(self) -> dict[str, Any]:
        """The state, once the files are as it says."""
        while (load := (state := self._state()).get("load")) and not self._context.dry_run:
            self._take_up(load)
        return state

    def steady(self, look: Callable[[], Any]) -> tuple[int, Any]:
        """What `look` sees between two loads, and the number of the first."""
        for _ in range(_ATTEMPTS):
            number = (state := self.settled()).get("number", 0)
            if not self._context.dry_run:
                self._remove_revived(state)
            try:
                seen = look()
            except LevadaError:
                if self._state().get("number", 0) == number:
                    raise
                continue
            if self._state().get("number", 0) == number:
                return number, seen
        raise LevadaError(f"other runs keep changing {self.base}. Run this one again.")

    def store_pack(self, file: IO[bytes]) -> str:
        name = f"pending-{int(time.time())}-{self._owner}-{os.urandom(6).hex()}"
        file.seek(0)
        self.folder.create(self.folder.path + name, file)
        return name

    def orphans(self, own: str) -> list[str]:
        """The packs that killed runs seem to have left: this job's, and any that are old.

        Only a load removes them. A run that is alive after all must then look again, and sees that.
        """
        found = []
        for entry in self.folder.storage.find(self._context, self.folder.path):
            if (pack := _PACK.search(entry.path)) and pack[0] != own:
                is_old = time.time() - int(pack[1]) > _ORPHAN_SECONDS
                found += [entry.path] if is_old or pack[2] == self._owner else []
        return found

    def commit_load(self, number: int, load: Load | None) -> bool:
        """With the staged state. False if `number` is no longer the last load's."""

        def change(old: Json) -> Json:
            state = dict(old or {})
            if load and (state.get("load") or state.get("number", 0) != number):
                raise _Moved
            state["values"] = self.changed(state.get("values", {}))
            if not load:
                return state
            contested = {
                token: [*paths, *(path for path in load["stale"] if token in path)]
                for token, paths in state.get("contested", {}).items()
            }
            return state | {"number": number + 1, "load": load, "contested": contested}

        try:
            self.folder.swap(STATE, change)
        except _Moved:
            return False
        self._changes, self._added = [], []
        return True

    def _take_up(self, load: Load) -> None:
        token = load["token"]

        def contest(state: Json) -> Json:
            if (state.get("load") or {}).get("token") != token:
                raise _Moved
            contested = [*({token: []} | state["contested"]).items()]
            return state | {"contested": dict(contested[:_CONTESTED_KEPT])}

        with suppress(_Moved), ExitStack() as stack:
            self.folder.swap(STATE, contest)
            try:
                if not (entry := self.folder.find(path := self.folder.path + load["pack"])):
                    raise LevadaError(
                        f"{path} is gone, and with it a load that was only partly in place. "
                        f"Remove {self.base}{STATE_FOLDER}, and replace the data set."
                    )
                pack = stack.enter_context(self.folder.storage.open(self._context, entry))
                self.carry_out(load, stack.enter_context(seekable(self._context, pack)))
            except LevadaError:
                if (self._state().get("load") or {}).get("token") == token:
                    raise
                self._clear(load, self._state())
            self._context.note(f"{self.base}: put in place what an earlier run had committed.")

    def carry_out(self, load: Load, pack: IO[bytes]) -> None:
        """Safe to repeat, and to do twice at once. New files appear before old ones go."""
        lock, sizes = threading.Lock(), load["files"].values()

        def chunks(start: int, size: int) -> Chunks:
            for at in range(start, start + size, CHUNK_BYTES):
                with lock:
                    pack.seek(at)
                    data = pack.read(wanted := min(CHUNK_BYTES, start + size - at))
                if len(data) != wanted:
                    raise LevadaError(f"{self.folder.path}{load['pack']} is cut short.")
                yield data

        for path in self._markers(load):
            self._create((path, b"A load is being put in place.\n"))
        contents = map(chunks, accumulate(sizes, initial=0), sizes)
        _each(self._create, list(zip(load["files"], contents, strict=True)))
        for path, text in load["layouts"].items():
            self._create((path, text.encode()))
        _each(self._remove, load["stale"])
        _each(self._remove, self._markers(load))
        after: dict[str, Any] = {}

        def done(state: Json) -> Json:
            after.update(state)
            is_own = (state.get("load") or {}).get("token") == load["token"]
            return state | {"load": None} if is_own else state

        self.folder.swap(STATE, done)
        self._clear(load, after)

    def _clear(self, load: Load, state: dict[str, Any]) -> None:
        self._remove_revived(state, load["token"])
        self.folder.remove(self.folder.path + load["pack"])

    def _markers(self, load: Load) -> list[str]:
        return [root + UNFINISHED + load["token"] for root in load["roots"]]

    def has(self, token: str) -> bool:
        """Whether a load is committed that its own run has not seen to the end."""
        state = self._state()
        return token in (*state.get("contested", {}), (state.get("load") or {}).get("token"))

    def _remove_revived(self, state: dict[str, Any], only: str = "") -> None:
        for token, paths in state.get("contested", {}).items():
            _each(self._remove, paths if only in ("", token) else [])

    def _place(self, path: str) -> str:
        if ".." in path.split("/"):
            raise LevadaError(f"the state in {self.folder.path} is damaged: it names {path}.")
        return self.base + path

    def _create(self, file: tuple[str, bytes | Chunks]) -> None:
        try:
            self.folder.create(self._place(file[0]), file[1])
        except LevadaError:
            if not self.folder.find(self._place(file[0])):  # No other load has such a name.
                raise

    def _remove(self, path: str) -> None:
        if entry := self.folder.find(self._place(path)):
            self.folder.storage.remove(self._context, entry)


def _each(action: Callable[[Any], None], items: list[Any]) -> None:
    list(ordered_map(action, items, _WORKERS))
