"""The options of `az://CONTAINER/NAME`."""

from typing import Literal

from attrs import frozen

from levada.options import option
from levada.secrets import Secret
from levada_toolkit.object_store import ObjectStore


@frozen
class AzureOptions(ObjectStore):
    account: str | None = option(None, help="The storage account's name.")
    access_key: Secret | None = option(None, help="One of the account's access keys.")
    sas_token: Secret | None = option(None, help="A shared access signature.")
    connection_string: Secret | None = option(None, help="Address and credentials in one.")
    provider: Literal["azure", "other"] | None = option(
        None, help="Whose conditions the store has; by default the endpoint tells."
    )
    unconditional_writes: bool = option(
        False, help="For a store without conditions: look, then write. A race may go unnoticed."
    )
    encryption_scope: str | None = option(None, help="The scope whose key encrypts new blobs.")
    storage_class: Literal["Hot", "Cool", "Cold", "Archive"] | None = option(
        None, help="The access tier of new blobs."
    )
