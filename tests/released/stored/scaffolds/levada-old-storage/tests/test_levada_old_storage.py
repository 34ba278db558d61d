from levada_devkit.conformance import Options, StorageSuite

from levada_old_storage.storage import OldStorageStorage


class TestOldStorageStorage(StorageSuite):
    component = OldStorageStorage

    def options(self) -> Options:
        return {"root": self.folder}

    def url(self, name: str) -> str:
        return f"{self.name}://files/{name}"
