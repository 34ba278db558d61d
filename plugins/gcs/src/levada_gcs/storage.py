"""The storage of `gs://`. Its SDK is imported only when it is used."""

from attrs import frozen

from levada.contract import Context, Storage
from levada.hooks import hookimpl
from levada_gcs.options import GcsOptions
from levada_toolkit.object_store import Client


@frozen
class GcsStorage(GcsOptions):
    """Google Cloud Storage."""

    def client(self, context: Context) -> Client:
        from levada_gcs.client import GcsClient

        return GcsClient(context, self)


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"gs": GcsStorage}
