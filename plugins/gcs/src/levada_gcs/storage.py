"""The options of `gs://`."""

from typing import ClassVar

from attrs import frozen

from levada.contract import Context, Storage
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret
from levada_toolkit.object_store import Client, ObjectStore
from levada_toolkit.values import Location


@frozen
class GcsStorage(ObjectStore):
    """Google Cloud Storage."""

    conditions: ClassVar[frozenset[str]] = ObjectStore.conditions | {"if_generation"}
    credentials_file: Location | None = option(None, help="A service account's JSON key file.")
    token: Secret | None = option(None, help="An OAuth 2 access token.")

    def client(self, context: Context) -> Client:
        from levada_gcs.client import GcsClient

        return GcsClient(context, self)


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"gs": GcsStorage}
