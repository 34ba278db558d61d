"""The storage of `az://`. Its SDK is imported only when it is used."""

from attrs import frozen

from levada.contract import Context, Storage
from levada.hooks import hookimpl
from levada_azure.options import AzureOptions
from levada_toolkit.object_store import Client


@frozen
class AzureStorage(AzureOptions):
    """Azure Blob Storage."""

    def client(self, context: Context) -> Client:
        from levada_azure.client import AzureClient

        return AzureClient(context, self)


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"az": AzureStorage}
