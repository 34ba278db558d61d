"""Azure Blob Storage's requests, through its SDK."""

import os
import re
import secrets
from base64 import b64decode
from collections.abc import Iterator
from functools import partial
from string import ascii_letters, digits
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    DecodeError,
    HttpResponseError,
    IncompleteReadError,
)
from azure.storage.blob import (
    BlobBlock,
    BlobClient,
    BlobProperties,
    BlobServiceClient,
    ContentSettings,
    StandardBlobTier,
)

from levada.contract import Context
from levada.errors import LevadaError
from levada.secrets import Secret
from levada_azure.options import AzureOptions
from levada_toolkit.object_store import Address, Fault, Probe, Put, Stored, is_under
from levada_toolkit.threads import ordered_map

_BLOCK_BYTES, _MAX_BLOCKS = 8 << 20, 50_000
_ID_LENGTH, _MIN_ID_LENGTH, _ID_DIGITS = 32, 4, ascii_letters + digits
_ABSENT: dict[str, Any] = {"match_condition": MatchConditions.IfMissing}
_AZURE_DOMAINS = ("windows.net", "chinacloudapi.cn", "usgovcloudapi.net", "storage.azure.net")


def _connect(context: Context, options: AzureOptions) -> BlobServiceClient:
    settings: dict[str, Any] = {
        "retry_total": 0,
        "connection_timeout": options.timeout_seconds,
        "read_timeout": options.timeout_seconds,
        "max_single_get_size": _BLOCK_BYTES,
        "max_chunk_get_size": _BLOCK_BYTES,
    }
    given = options.connection_string, options.access_key, options.sas_token
    if not any(given) and not options.anonymous:
        usual = (
            os.environ.get(f"AZURE_STORAGE_{n}") for n in ("CONNECTION_STRING", "KEY", "SAS_TOKEN")
        )
        found = [Secret(value) if value else None for value in usual]
        # A job that names its own account is not led elsewhere by the environment.
        given = None if options.account or options.endpoint else found[0], found[1], found[2]
    connection, key, sas = (secret.reveal() if secret else "" for secret in given)
    for secret in re.findall(r"(?i)(?:AccountKey|\bsig)=([^;&]+)", f"{connection};{sas}"):
        context.conceal(secret)
    if connection:
        return BlobServiceClient.from_connection_string(connection, **settings)
    account = options.account or os.environ.get("AZURE_STORAGE_ACCOUNT")
    if not account and (key or not options.endpoint):
        raise LevadaError("Azure needs `storage.account`, or AZURE_STORAGE_ACCOUNT.")
    if account and not account.isalnum():
        raise LevadaError(f'"{account}" is no Azure account name: it has only letters and digits.')
    url = str(options.endpoint or f"https://{account}.blob.core.windows.net")
    credential: Any = {"account_name": account, "account_key": key} if key else sas or None
    if credential is None and not options.anonymous:
        if not is_under(url, *_AZURE_DOMAINS):  # The machine's own identity is for Azure alone.
            raise LevadaError(
                "no Azure credentials were found. Set `storage.access_key`, `storage.sas_token` "
                "or `storage.connection_string`; for a public container, `storage.anonymous: true`."
            )
        from azure.identity import DefaultAzureCredential

        credential = DefaultAzureCredential()
    return BlobServiceClient(url, credential, **settings)


def _matching(etag: str) -> dict[str, Any]:
    return {"etag": f'"{etag}"', "match_condition": MatchConditions.IfNotModified}


def _stored(key: str, blob: BlobProperties) -> Stored:
    metadata = blob.metadata or {}
    # With a hierarchical namespace a folder is an empty blob.
    slash = "/" if metadata.get("hdi_isfolder") == "true" else ""
    return Stored(key + slash, blob.size, blob.etag.strip('"'), None, metadata)


def _stage(blob: BlobClient, put: Put, id_length: int, **terms: Any) -> list[BlobBlock]:
    # Racing writers share a blob's staging area, so each counts from a random id.
    base = len(_ID_DIGITS)
    first = secrets.randbelow(base**id_length)

    def send(block: tuple[int, bytes]) -> BlobBlock:
        number, data = first + block[0], block[1]
        name = "".join(_ID_DIGITS[number // base**place % base] for place in range(id_length))
        put.session.ask(put.address, lambda: blob.stage_block(name, data, **terms), "PUT")
        return BlobBlock(name)

    return list(ordered_map(send, put.blocks(_BLOCK_BYTES, _MAX_BLOCKS), workers=4))


def _id_length(blob: BlobClient, put: Put) -> int:
    """That of the blocks that the blob has. The SDK's own list garbles ids that are not text."""
    ids: list[str] = []

    def collect(reply: Any) -> None:
        ids.extend(re.findall("<Name>(.*?)</Name>", reply.http_response.text()))

    for kind in ("uncommitted", "committed"):
        if not ids:
            put.session.ask(
                put.address, partial(blob.get_block_list, kind, raw_response_hook=collect)
            )
    length = len(b64decode(ids[0])) if ids else _ID_LENGTH
    if length < _MIN_ID_LENGTH:
        raise LevadaError(
            f"{put.address} has another program's blocks, whose ids are too short to keep two "
            "writers apart. Write to another path, or remove those blocks."
        )
    return length


class AzureClient:
    sends_md5 = False  # The SDK hashes each block itself.

    def __init__(self, context: Context, options: AzureOptions) -> None:
        self._options = options
        try:
            self._service = _connect(context, options)
        except ValueError as error:
            raise LevadaError(f"the Azure settings cannot be used: {error}") from error
        is_azure = is_under(self._service.url, *_AZURE_DOMAINS)
        self._is_trusted = options.provider == "azure" if options.provider else is_azure
        self._probe = Probe(
            context, self._create_empty, lambda at: self._blob(at).delete_blob(), "azure"
        )

    def stat(self, address: Address) -> Stored:
        return _stored(address.key, self._blob(address).get_blob_properties())

    def page(self, prefix: Address, token: str | None) -> tuple[list[Stored], str | None]:
        container = self._service.get_container_client(prefix.bucket)
        pages: Any = container.list_blobs(prefix.key or None, ["metadata"]).by_page(token)
        return [_stored(blob.name, blob) for blob in next(pages)], pages.continuation_token

    def get(self, address: Address, version: str, start: int, end: int) -> Iterator[bytes]:
        blob = self._blob(address)
        return blob.download_blob(
            start, end - start, decompress=False, **_matching(version)
        ).chunks()

    def put(self, put: Put) -> Stored:
        blob = self._blob(put.address)
        terms = self._condition(put)
        each: dict[str, Any] = {
            "validate_content": True,
            "encryption_scope": self._options.encryption_scope,
        }
        settings = ContentSettings(content_type=put.content_type)
        terms |= {"metadata": put.metadata, "content_settings": settings, **each}
        if self._options.storage_class and not put.is_state:
            terms["standard_blob_tier"] = StandardBlobTier(self._options.storage_class)
        reply: Any
        if put.size <= _BLOCK_BYTES:
            reply = blob.upload_blob(put.file.read(), overwrite=True, **terms)
        else:
            try:
                blocks = _stage(blob, put, _ID_LENGTH, **each)
            except Fault as fault:
                if getattr(fault.__cause__, "error_code", None) != "InvalidBlobOrBlock":
                    raise
                # A blob's ids have one length, and another program's blocks stay for a week.
                blocks = _stage(blob, put, _id_length(blob, put), **each)
            reply = blob.commit_block_list(blocks, **terms)
        return Stored(put.address.key, put.size, reply["etag"].strip('"'))

    def delete(self, address: Address, version: str) -> None:
        terms = {} if self._options.unconditional_writes else _matching(version)
        self._blob(address).delete_blob(**terms)

    def _condition(self, put: Put) -> dict[str, Any]:
        if self._options.unconditional_writes:
            put.look_before()
            return {}
        if not self._is_trusted:
            self._probe.require_condition(put)
        return _matching(put.replaces.etag) if put.replaces else dict(_ABSENT)

    def _create_empty(self, address: Address, demand: str | None) -> None:
        terms = {"absent": _ABSENT, "wrong version": _matching("0x0"), None: {}}[demand]
        scope = self._options.encryption_scope
        self._blob(address).upload_blob(b"", overwrite=True, encryption_scope=scope, **terms)

    def fault(self, error: Exception) -> LevadaError | None:
        if not isinstance(error, AzureError):
            return None
        said = str(error.message).partition("\n")[0]
        cut = isinstance(error, IncompleteReadError | DecodeError)
        status = error.status_code if isinstance(error, HttpResponseError) and not cut else None
        if status and status >= 300:
            # A wrong key comes as 403, like a missing right, which need not stop a write.
            wrong_key = getattr(error, "error_code", None) == "AuthenticationFailed"
            return Fault(f"the store answered {status}: {said}", 401 if wrong_key else status)
        if isinstance(error, ClientAuthenticationError):
            return Fault(f"no Azure credentials could be used: {said}", 401)
        return Fault(f"the connection to the store failed: {said}")

    def close(self) -> None:
        self._service.close()

    def _blob(self, address: Address) -> BlobClient:
        return self._service.get_blob_client(address.bucket, address.key)
