"""State as files on any storage, changed by nothing but creating a file that is not there yet."""

import json
import os
import shutil
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from typing import IO

from levada.contract import Change, Condition, Context, Entry, Json, Storage, Upload
from levada.errors import InDoubt, LevadaError
from levada_toolkit.streams import CHUNK_BYTES

_VERSIONS_KEPT = 8
_ATTEMPTS = 100
_FRESH_SECONDS = 1


class StateFolder:
    """Values under `put` never change. One under `swap` has numbered versions; the last counts."""

    def __init__(self, context: Context, storage: Storage, path: str) -> None:
        self._context, self.storage, self.path = context, storage, path
        self._lock = threading.RLock()
        self._own: dict[str, tuple[float, int, Json]] = {}  # Its last swap of each key.

    def _place(self, key: str) -> str:
        return self.path + key.replace(":", "-")

    def find(self, path: str) -> Entry | None:
        """The file at exactly this path."""
        return next((e for e in self.storage.find(self._context, path) if e.path == path), None)

    def upload(self, path: str) -> Upload:
        return self.storage.create(self._context, path, Condition("if_absent"))

    def create(self, path: str, content: bytes | IO[bytes] | Generator[bytes, None, None]) -> None:
        """Raises if there is such a file."""
        upload = self.upload(path)
        try:
            if isinstance(content, bytes):
                upload.file.write(content)
            elif isinstance(content, Generator):
                upload.file.writelines(content)
            else:
                shutil.copyfileobj(content, upload.file, CHUNK_BYTES)
            upload.publish()
        finally:
            upload.discard()

    def remove(self, path: str) -> None:
        """What is left behind only takes room."""
        with suppress(LevadaError):
            if entry := self.find(path):
                self.storage.remove(self._context, entry)

    def _read(self, entry: Entry) -> Json:
        with self.storage.open(self._context, entry) as file:
            return json.load(file)

    def _versions(self, key: str) -> dict[int, Entry]:
        entries = self.storage.find(self._context, f"{self._place(key)}.versions/")
        names = ((entry.path.rpartition("/")[2], entry) for entry in entries)
        return {int(name): entry for name, entry in names if name.isdigit()}

    def _latest(self, key: str) -> tuple[int, Json]:
        for _ in range(2):  # Another run may remove a version that has just been listed.
            with suppress(LevadaError):
                return self._look(key)
        return self._look(key)

    def _look(self, key: str) -> tuple[int, Json]:
        versions = self._versions(key)
        number = max(versions, default=0)
        return number, self._read(versions[number])["value"] if number else None

    def get(self, key: str) -> Json:
        """Of either kind."""
        entry = self.find(self._place(key))
        return self._read(entry) if entry else self._latest(key)[1]

    def put(self, key: str, value: Json) -> None:
        """None removes it."""
        if value is None:
            self.remove(self._place(key))
        else:
            self.create(self._place(key), json.dumps(value).encode())

    def swap(self, key: str, change: Change) -> None:
        """Store `change(value)`. If another writer comes first, it is asked again."""
        with self._lock:
            for _ in range(_ATTEMPTS):
                at, number, old = self._own.pop(key, (0, 0, None))
                if time.monotonic() - at > _FRESH_SECONDS:
                    number, old = self._latest(key)
                new = change(old)
                if self._add(key, number + 1, new):
                    self._own[key] = time.monotonic(), number + 1, json.loads(json.dumps(new))
                    return
        raise LevadaError(f"other runs keep changing the state in {self.path}. Run it again.")

    def _add(self, key: str, number: int, value: Json) -> bool:
        path, writer = f"{self._place(key)}.versions/{number:010}", os.urandom(8).hex()
        try:
            self.create(path, json.dumps({"writer": writer, "value": value}).encode())
        except LevadaError:
            if (entry := self.find(path)) is None:
                raise
            if self._read(entry)["writer"] != writer:
                return False
        versions: dict[int, Entry] = {}
        with suppress(LevadaError):
            versions = self._versions(key)
        if (
            max(versions, default=0) >= number + _VERSIONS_KEPT
        ):  # This number may have been free again.
            raise InDoubt(f"the state in {self.path} has moved on while this run was saving it.")
        for old in (old for old in versions if old <= number - _VERSIONS_KEPT):
            with suppress(LevadaError):
                self.storage.remove(self._context, versions[old])
        return True
