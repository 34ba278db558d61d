"""S3's requests, through botocore."""

import hashlib
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import botocore.exceptions as errors
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.parsers import ResponseParserError

from levada.contract import Context
from levada.errors import LevadaError
from levada_s3.options import S3Options
from levada_toolkit.object_store import Address, Fault, Put, Stored, is_under
from levada_toolkit.threads import ordered_map

_CHUNK_BYTES = 1 << 20
_PART_BYTES, _MAX_PARTS = 16 << 20, 10_000
_SDK_ERRORS = (errors.BotoCoreError, errors.ClientError, ResponseParserError)


def _connect(context: Context, options: S3Options) -> Any:
    session = botocore.session.Session(profile=options.profile)
    if options.access_key and options.secret_key:
        token = options.session_token and options.session_token.reveal()
        session.set_credentials(options.access_key.reveal(), options.secret_key.reveal(), token)
    elif not options.anonymous:
        if options.url and not is_under(options.url, "amazonaws.com", "amazonaws.com.cn"):
            for machine_role in ("iam-role", "container-role"):  # These are for AWS alone.
                session.get_component("credential_provider").remove(machine_role)
        if (credentials := session.get_credentials()) is None:
            raise LevadaError(
                "no S3 credentials were found. Set `storage.access_key` and `storage.secret_key`, "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `storage.profile`; "
                "for a public bucket, `storage.anonymous: true`."
            )
        for secret in credentials.get_frozen_credentials()[:3]:
            context.conceal(secret or "")
    # Every body has a Content-MD5; the SDK's own checksums are unknown to many other stores.
    s3: dict[str, Any] = {"payload_signing_enabled": False}
    if style := options.addressing or (options.provider_at(options.url) == "oss" and "virtual"):
        s3["addressing_style"] = style
    config = Config(
        signature_version=UNSIGNED if options.anonymous else None,
        connect_timeout=options.timeout_seconds,
        read_timeout=options.timeout_seconds,
        retries={"total_max_attempts": 1},
        max_pool_connections=32,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3=s3,
    )
    url = options.url and str(options.url)
    return session.create_client("s3", options.region, endpoint_url=url, config=config)


def _forbid_overwrite(params: dict[str, Any], **_: Any) -> None:
    """Alibaba OSS refuses If-None-Match, and has this header in its place."""
    if params["headers"].pop("If-None-Match", None):
        params["headers"]["x-oss-forbid-overwrite"] = "true"


def _where(address: Address) -> dict[str, str]:
    return {"Bucket": address.bucket, "Key": address.key}


def _etag(reply: dict[str, Any]) -> str:
    return str(reply["ETag"]).strip('"')


class S3Client:
    sends_md5 = True

    def __init__(self, context: Context, options: S3Options) -> None:
        try:
            self._s3 = _connect(context, options)
        except (*_SDK_ERRORS, ValueError) as error:
            raise LevadaError(f"the S3 settings cannot be used: {error}") from error
        self._provider = options.provider_at(self._s3.meta.endpoint_url)
        if self._provider == "oss":
            self._s3.meta.events.register("before-call.s3.PutObject", _forbid_overwrite)
        self._max_put_bytes = options.max_put_mb * 1e6
        self._unfinished: dict[Address, list[dict[str, Any]]] = {}
        self._lock = threading.Lock()

    def stat(self, address: Address) -> Stored:
        reply = self._s3.head_object(**_where(address))
        metadata = {name.lower(): value for name, value in reply.get("Metadata", {}).items()}
        return Stored(address.key, reply["ContentLength"], _etag(reply), None, metadata)

    def page(self, prefix: Address, token: str | None) -> tuple[list[Stored], str | None]:
        onward = {"ContinuationToken": token} if token else {}
        reply = self._s3.list_objects_v2(Bucket=prefix.bucket, Prefix=prefix.key, **onward)
        token = reply.get("NextContinuationToken")
        if reply.get("IsTruncated") and not token:
            raise LevadaError(f"{prefix}: the store cut its listing short, and gave no way on.")
        return [Stored(o["Key"], o["Size"], _etag(o)) for o in reply.get("Contents", ())], token

    def get(self, address: Address, version: str, start: int, end: int) -> Iterator[bytes]:
        reply = self._s3.get_object(
            **_where(address), IfMatch=f'"{version}"', Range=f"bytes={start}-{end - 1}"
        )
        with closing(reply["Body"]) as body:
            if _etag(reply) != version:
                raise Fault("the store ignored If-Match", 412)
            if reply.get("ContentLength", end - start) != end - start:
                raise LevadaError(f"{address}: the store did not send the range that was asked.")
            yield from body.iter_chunks(_CHUNK_BYTES)

    def put(self, put: Put) -> Stored:
        condition = {"IfNoneMatch": "*"}
        if put.replaces:  # Ceph turns down the right ETag unless it comes without quotes.
            etag = put.replaces.etag
            condition = {"IfMatch": etag if put.refused_before else f'"{etag}"'}
        leftovers = self._leftovers(put.address)
        if put.size > self._max_put_bytes:
            reply = self._put_in_parts(put, condition)
        else:
            reply = self._s3.put_object(
                **_where(put.address),
                **condition,
                ContentMD5=put.md5,
                Metadata=put.metadata,
                Body=put.file,
            )
        # They began before this write, so their conditions can no longer hold.
        for upload_id in leftovers:
            self._abort(put.address, upload_id)
        return Stored(put.address.key, put.size, _etag(reply))

    def delete(self, address: Address, version: str) -> None:
        self._s3.delete_object(**_where(address), IfMatch=f'"{version}"')

    def fault(self, error: Exception) -> LevadaError | None:
        if isinstance(error, errors.ClientError):
            detail = error.response.get("Error", {})
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            said = f"the store answered {detail.get('Code')}: {detail.get('Message')}"
            return Fault(said, 408 if detail.get("Code") == "RequestTimeout" else status)
        if isinstance(error, errors.ConnectionError):
            return Fault(str(error), sent=isinstance(error, errors.SSLError))
        cut = errors.HTTPClientError | errors.IncompleteReadError | ResponseParserError
        if isinstance(error, cut):
            return Fault(str(error))
        return LevadaError(str(error)) if isinstance(error, errors.BotoCoreError) else None

    def close(self) -> None:
        self._s3.close()

    def _put_in_parts(self, put: Put, condition: dict[str, str]) -> Any:
        if self._provider != "aws":
            raise LevadaError(
                f"{put.address} would have {put.size / 1e6:,.0f} MB, too much for one request, and "
                "this store may ignore the condition of an upload in parts. Split the export with "
                "`max_file_mb`, or set `storage.provider: aws` if the store is known to check it."
            )
        where = _where(put.address)
        upload_id = self._s3.create_multipart_upload(**where, Metadata=put.metadata)["UploadId"]

        def send(block: tuple[int, bytes]) -> dict[str, Any]:
            number, data = block
            md5 = b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
            part = {"UploadId": upload_id, "PartNumber": number, "ContentMD5": md5, "Body": data}
            reply = put.session.ask(
                put.address, lambda: self._s3.upload_part(**where, **part), "PUT"
            )
            return {"PartNumber": number, "ETag": reply["ETag"]}

        try:
            parts = list(ordered_map(send, put.blocks(_PART_BYTES, _MAX_PARTS), workers=4))
            return self._s3.complete_multipart_upload(
                **where, **condition, UploadId=upload_id, MultipartUpload={"Parts": parts}
            )
        except BaseException:
            self._abort(put.address, upload_id)
            raise

    def _leftovers(self, address: Address) -> list[str]:
        """Unfinished uploads to this key, as a kill leaves. One listing serves a whole folder."""
        folder = address._replace(key=address.key[: address.key.rfind("/") + 1])
        with self._lock:
            if folder not in self._unfinished:
                uploads = self._unfinished[folder] = []
                with suppress(*_SDK_ERRORS):  # Writing needs no right to list them.
                    pages = self._s3.get_paginator("list_multipart_uploads")
                    for page in pages.paginate(Bucket=folder.bucket, Prefix=folder.key):
                        uploads += page.get("Uploads", ())
        return [u["UploadId"] for u in self._unfinished[folder] if u["Key"] == address.key]

    def _abort(self, address: Address, upload_id: str) -> None:
        with suppress(*_SDK_ERRORS):
            self._s3.abort_multipart_upload(**_where(address), UploadId=upload_id)
