"""The options of `s3://`."""

import os
import re
from typing import Literal
from urllib.parse import urlsplit

from attrs import frozen

from levada.errors import JobError, Problem
from levada.options import option
from levada.secrets import Secret
from levada_toolkit.object_store import ObjectStore, is_under

# Other names under amazonaws.com, such as those of load balancers, are customers' servers.
_AWS_HOST = re.compile(
    r"(.+\.)?s3[\w-]*(\.dualstack)?(\.[a-z]+(-[a-z]+)+-\d+)?(\.vpce)?\.amazonaws\.com(\.cn)?"
)


def is_aws(url: str) -> bool:
    return bool(_AWS_HOST.fullmatch(urlsplit(url).hostname or ""))


@frozen
class S3Options(ObjectStore):
    region: str | None = option(None, help="The bucket's region.")
    access_key: Secret | None = option(None, help="The access key's id.")
    secret_key: Secret | None = option(None, help="The access key's secret.")
    session_token: Secret | None = option(None, help="The token of temporary credentials.")
    profile: str | None = option(None, help="A profile in the AWS configuration files.")
    provider: Literal["aws", "oss", "other"] | None = option(
        None, help="Whose conditions the store has; by default the endpoint tells."
    )
    addressing: Literal["path", "virtual"] | None = option(
        None, help="Whether the bucket's name goes in the URL's path or in its host."
    )
    max_put_mb: float = option(
        5000, help="Larger objects are uploaded in parts, which only `aws` may do.", minimum=5
    )
    unconditional_writes: bool = option(
        False, help="For a store without conditions: look, then write. A race may go unnoticed."
    )
    server_side_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = option(
        None, help="How the store encrypts new objects; by default as the bucket says."
    )
    kms_key_id: str | None = option(None, help="The KMS key to encrypt with; implies `aws:kms`.")
    acl: str | None = option(None, help="A canned ACL, such as `bucket-owner-full-control`.")
    storage_class: str | None = option(None, help="Of new objects, such as `STANDARD_IA`.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if (self.access_key is None) != (self.secret_key is None):
            missing = "secret_key" if self.access_key else "access_key"
            raise JobError(Problem("is required: the two keys go together.", (missing,)))
        if self.kms_key_id and self.server_side_encryption == "AES256":
            raise JobError(Problem("cannot go with `AES256`: use `aws:kms`.", ("kms_key_id",)))

    @property
    def url(self) -> str | None:
        usual = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return self.endpoint or usual or None

    def provider_at(self, url: str | None) -> str:
        if self.provider:
            return self.provider
        if url is None or is_aws(url):
            return "aws"
        return "oss" if is_under(url, "aliyuncs.com") else "other"

    @property
    def conditions(self) -> frozenset[str]:  # type: ignore[override]
        replacing = {"if_etag", "overwrite"} if self.provider_at(self.url) == "oss" else set()
        return ObjectStore.conditions - replacing
