"""The storage of `s3://`. Its SDK is imported only when it is used."""

from attrs import frozen

from levada.contract import Context, Storage
from levada.hooks import hookimpl
from levada_s3.options import S3Options
from levada_toolkit.object_store import Client


@frozen
class S3Storage(S3Options):
    """Amazon S3, and stores that speak its protocol: MinIO, R2, Ceph, Alibaba OSS."""

    def client(self, context: Context) -> Client:
        from levada_s3.client import S3Client

        return S3Client(context, self)


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"s3": S3Storage}
