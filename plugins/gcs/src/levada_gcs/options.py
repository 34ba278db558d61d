"""The options of `gs://`."""

from typing import ClassVar, Literal

from attrs import frozen

from levada.options import option
from levada.secrets import Secret
from levada_toolkit.object_store import ObjectStore
from levada_toolkit.values import Location


@frozen
class GcsOptions(ObjectStore):
    conditions: ClassVar[frozenset[str]] = ObjectStore.conditions | {"if_generation"}
    credentials_file: Location | None = option(None, help="A service account's JSON key file.")
    token: Secret | None = option(None, help="An OAuth 2 access token.")
    provider: Literal["google", "other"] | None = option(
        None, help="Whose conditions the store has; by default the endpoint tells."
    )
    unconditional_writes: bool = option(
        False, help="For a store without conditions: look, then write. A race may go unnoticed."
    )
    kms_key_id: str | None = option(None, help="The resource name of the KMS key to encrypt with.")
    acl: str | None = option(None, help="A predefined ACL, such as `bucketOwnerFullControl`.")
    storage_class: str | None = option(None, help="Of new objects, such as `NEARLINE`.")
