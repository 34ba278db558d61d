"""pyiceberg's files go through Levada's storages. Its own would ask for the machine's role."""

import io
from collections.abc import Callable
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile

from levada_toolkit.lake import Files
from levada_toolkit.secrets import hide

OPENER = "levada.files"  # A property whose value makes a Files of some storage options.
_OPTIONS = {
    "endpoint": "endpoint",
    "region": "region",
    "access-key-id": "access_key",
    "secret-access-key": "secret_key",
    "session-token": "session_token",
    "profile-name": "profile",
}


class StorageIO(FileIO):
    """The properties are the catalog's and the table's, with any credentials that it hands out."""

    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__(properties)
        options: dict[str, Any] = {}
        for name, option in _OPTIONS.items():
            if value := properties.get(f"s3.{name}") or properties.get(f"client.{name}"):
                hide(name, value)
                options[option] = value
        if str(properties.get("s3.anonymous")).lower() == "true":
            options["anonymous"] = True
        if str(properties.get("s3.force-virtual-addressing")).lower() == "true":
            options["addressing"] = "virtual"
        self.store: Files = properties[OPENER](options)

    def new_input(self, location: str) -> InputFile:
        return _File(location, self.store)

    def new_output(self, location: str) -> OutputFile:
        return _File(location, self.store)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.store.remove(location if isinstance(location, str) else location.location)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, store: Files) -> None:
        self._location, self._store, self._size = location, store, 0

    def __len__(self) -> int:
        return self._size or ((entry := self._store.find(self.location)) and entry.size) or 0

    def exists(self) -> bool:
        return self._store.find(self.location) is not None

    def open(self, seekable: bool = True) -> Any:
        return self._store.open(self.location)

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> Any:
        """Only for manifests and metadata, which are small and have new names."""
        return _Buffer(self._write)

    def _write(self, content: bytes) -> None:
        with self._store.create(self.location) as file:
            self._size = file.write(content)


class _Buffer(io.BytesIO):
    def __init__(self, write: Callable[[bytes], None]) -> None:
        super().__init__()
        self._write = write

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._write(content)
