"""S3's requests, through botocore."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

import botocore.exceptions as errors
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError

from levada.contract import Context
from levada.errors import LevadaError
from levada_s3.options import S3Options, is_aws
from levada_toolkit.object_store import Address, Fault, Probe, Put, Stored
from levada_toolkit.threads import ordered_map

_CHUNK_BYTES = 1 << 20
_PART_BYTES, _MAX_PARTS = 16 << 20, 10_000
# Wrong keys come as 403, like a missing right, which need not stop a write.
_STATUS_BY_CODE = {"RequestTimeout": 408, "InvalidAccessKeyId": 401, "SignatureDoesNotMatch": 401}
_DEMANDS = {"absent": {"IfNoneMatch": "*"}, "wrong version": {"IfMatch": f'"{"0" * 32}"'}, None: {}}
_loader = cache(create_loader)  # Else each client would parse the SDK's models anew.
_SDK_ERRORS = (errors.BotoCoreError, errors.ClientError, ResponseParserError)


def _configured_endpoint(session: Any) -> Any:
    """That of the profile, or of its `services` section."""
    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    return ConfiguredEndpointProvider(
        session.full_config, session.get_scoped_config(), "s3"
    ).provide()


def _connect(context: Context, options: S3Options) -> Any:
    session = botocore.session.Session(profile=options.profile)
    session.register_component("data_loader", _loader(session.get_config_variable("data_path")))
    url = str(options.url or _configured_endpoint(session) or "") or None
    if options.access_key and options.secret_key:
        token = options.session_token and options.session_token.reveal()
        session.set_credentials(options.access_key.reveal(), options.secret_key.reveal(), token)
    elif not options.anonymous:
        if url and not is_aws(url):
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
    if style := options.addressing or (options.provider_at(url) == "oss" and "virtual"):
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
    return session.create_client("s3", options.region, endpoint_url=url, config=config)


def _forbid_overwrite(params: dict[str, Any], **_: Any) -> None:
    """Alibaba OSS refuses If-None-Match, and has this header in its place."""
    if params["headers"].pop("If-None-Match", None):
        params["headers"]["x-oss-forbid-overwrite"] = "true"


def _where(address: Address) -> dict[str, str]:
    return {"Bucket": address.bucket, "Key": address.key}


def _etag(reply: dict[str, Any]) -> str:
    return str(reply["ETag"]).strip('"')


def _is_directory_bucket(address: Address) -> bool:
    return address.bucket.endswith(("--x-s3", "--xa-s3"))


def _checksum(address: Address, md5: str) -> dict[str, str]:
    return {"ChecksumAlgorithm": "CRC32"} if _is_directory_bucket(address) else {"ContentMD5": md5}


def _access(options: S3Options) -> dict[str, str]:
    """What a bucket's policy may demand of every write."""
    terms = {
        "ServerSideEncryption": options.server_side_encryption
        or (options.kms_key_id and "aws:kms"),
        "SSEKMSKeyId": options.kms_key_id,
        "ACL": options.acl,
    }
    return {name: str(value) for name, value in terms.items() if value}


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
        self._context, self._options = context, options
        self._probe = Probe(
            context, self._create_empty, lambda at: self._s3.delete_object(**_where(at)), "aws"
        )

    def stat(self, address: Address) -> Stored:
        reply = self._s3.head_object(**_where(address))
        metadata = {name.lower(): value for name, value in reply.get("Metadata", {}).items()}
        return Stored(address.key, reply["ContentLength"], _etag(reply), None, metadata)

    def page(self, prefix: Address, token: str | None) -> tuple[list[Stored], str | None]:
        onward = {"ContinuationToken": token} if token else {}
        # A directory bucket lists only whole folders.
        start = (
            prefix.key[: prefix.key.rfind("/") + 1] if _is_directory_bucket(prefix) else prefix.key
        )
        reply = self._s3.list_objects_v2(Bucket=prefix.bucket, Prefix=start, **onward)
        token = reply.get("NextContinuationToken")
        if reply.get("IsTruncated") and not token:
            raise LevadaError(f"{prefix}: the store cut its listing short, and gave no way on.")
        found = (o for o in reply.get("Contents", ()) if o["Key"].startswith(prefix.key))
        return [Stored(o["Key"], o["Size"], _etag(o)) for o in found], token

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
        options = self._options
        in_parts = put.size > options.max_put_mb * 1e6
        if in_parts and self._provider != "aws" and not options.unconditional_writes:
            raise LevadaError(
                f"{put.address} would have {put.size / 1e6:,.0f} MB, too much for one request, and "
                "this store may ignore the condition of an upload in parts. Split the export with "
                "`max_file_mb`, or set `storage.provider: aws` if the store is known to check it."
            )
        terms = {"Metadata": put.metadata, "ContentType": put.content_type, **_access(options)}
        if options.storage_class and not put.is_state:
            terms["StorageClass"] = options.storage_class
        leftovers = list(self._uploads(put.address).glob("*"))
        if in_parts:
            reply = self._put_in_parts(put, terms)
        else:
            reply = self._s3.put_object(
                **_where(put.address),
                **self._condition(put),
                **_checksum(put.address, put.md5),
                **terms,
                Body=put.file,
            )
        # They began before this write, so their conditions can no longer hold.
        for note in leftovers:
            with suppress(OSError):
                self._abort(put.address, note.read_text())
                note.unlink()
                note.parent.rmdir()
        return Stored(put.address.key, put.size, _etag(reply))

    def delete(self, address: Address, version: str) -> None:
        condition = {} if self._options.unconditional_writes else {"IfMatch": f'"{version}"'}
        self._s3.delete_object(**_where(address), **condition)

    def fault(self, error: Exception) -> LevadaError | None:
        if isinstance(error, errors.ClientError):
            detail = error.response.get("Error", {})
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            said = f"the store answered {detail.get('Code')}: {detail.get('Message')}"
            return Fault(said, _STATUS_BY_CODE.get(detail.get("Code"), status))
        if isinstance(error, errors.ConnectionError):
            return Fault(str(error), sent=isinstance(error, errors.SSLError))
        cut = errors.HTTPClientError | errors.IncompleteReadError | ResponseParserError
        if isinstance(error, cut):
            return Fault(str(error))
        return LevadaError(str(error)) if isinstance(error, errors.BotoCoreError) else None

    def close(self) -> None:
        self._s3.close()

    def _condition(self, put: Put) -> dict[str, str]:
        if self._options.unconditional_writes:
            put.look_before()
            return {}
        if self._provider != "aws":
            self._probe.require_condition(put)
        if put.replaces:  # Ceph turns down the right ETag unless it comes without quotes.
            etag = put.replaces.etag
            return {"IfMatch": etag if put.refused_before else f'"{etag}"'}
        return {"IfNoneMatch": "*"}

    def _create_empty(self, address: Address, demand: str | None) -> None:
        terms = {**_where(address), **_access(self._options), **_DEMANDS[demand]}
        self._s3.put_object(**terms, Body=b"", ContentMD5="1B2M2Y8AsgTpgAmY7PhCfg==")

    def _put_in_parts(self, put: Put, terms: dict[str, Any]) -> Any:
        where = _where(put.address)
        if _is_directory_bucket(put.address):
            terms = terms | {"ChecksumAlgorithm": "CRC32"}
        upload_id = self._s3.create_multipart_upload(**where, **terms)["UploadId"]
        note = self._uploads(put.address) / hashlib.sha256(upload_id.encode()).hexdigest()

        def send(block: tuple[int, bytes]) -> dict[str, Any]:
            number, data = block
            md5 = b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
            part = {"UploadId": upload_id, "PartNumber": number, "Body": data}
            part |= _checksum(put.address, md5)
            reply = put.session.ask(
                put.address, lambda: self._s3.upload_part(**where, **part), "PUT"
            )
            proofs = ("ETag", "ChecksumCRC32") if "ChecksumAlgorithm" in part else ("ETag",)
            return {"PartNumber": number, **{name: reply[name] for name in proofs}}

        try:
            with suppress(OSError):  # The note only serves to clear up after a kill.
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(upload_id)
            parts = list(ordered_map(send, put.blocks(_PART_BYTES, _MAX_PARTS), workers=4))
            return self._s3.complete_multipart_upload(
                **where,
                **self._condition(put),
                UploadId=upload_id,
                MultipartUpload={"Parts": parts},
            )
        except BaseException:
            self._abort(put.address, upload_id)
            raise
        finally:
            with suppress(OSError):
                note.unlink()
                note.parent.rmdir()

    def _uploads(self, address: Address) -> Path:
        """Notes of the uploads begun here. The store's own list does not say which are Levada's."""
        place = hashlib.sha256(f"{self._s3.meta.endpoint_url} {address}".encode()).hexdigest()
        return self._context.folder(lasting=True) / "s3-uploads" / place

    def _abort(self, address: Address, upload_id: str) -> None:
        with suppress(*_SDK_ERRORS):
            self._s3.abort_multipart_upload(**_where(address), UploadId=upload_id)
