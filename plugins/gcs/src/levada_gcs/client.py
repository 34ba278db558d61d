"""Google Cloud Storage's requests, through its SDK."""

import os
from collections.abc import Iterator
from typing import Any

import google.auth
import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
from google.cloud.storage import Client  # type: ignore[import-untyped]
from google.cloud.storage.acl import ACL  # type: ignore[import-untyped]
from google.cloud.storage.retry import DEFAULT_RETRY  # type: ignore[import-untyped]
from google.oauth2 import credentials as tokens
from google.oauth2 import service_account

from levada.contract import Context
from levada.errors import LevadaError
from levada_gcs.options import GcsOptions
from levada_toolkit.object_store import Address, Fault, Probe, Put, Stored, is_under

_CHUNK_BYTES = 16 << 20
_NO_CREDENTIALS = (
    "no Google credentials were found. Set `storage.credentials_file`, `storage.token` or "
    "GOOGLE_APPLICATION_CREDENTIALS; for a public bucket, `storage.anonymous: true`."
)


def _credentials(options: GcsOptions) -> Any:
    if options.token:
        return tokens.Credentials(options.token.reveal())  # type: ignore[no-untyped-call]
    if options.credentials_file:
        return service_account.Credentials.from_service_account_file(options.credentials_file)  # type: ignore[no-untyped-call]
    if options.anonymous or os.environ.get("STORAGE_EMULATOR_HOST"):
        return AnonymousCredentials()  # type: ignore[no-untyped-call]
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    # The machine's own identity is for Google alone.
    if not named and options.endpoint and not is_under(options.endpoint, "googleapis.com"):
        raise LevadaError(_NO_CREDENTIALS)
    try:
        return google.auth.default()[0]
    except DefaultCredentialsError:
        if named:
            raise
        raise LevadaError(_NO_CREDENTIALS) from None


def _stored(blob: Any) -> Stored:
    etag = str(blob.etag).strip('"')
    return Stored(blob.name, blob.size, etag, str(blob.generation), blob.metadata or {})


class GcsClient:
    sends_md5 = True

    def __init__(self, context: Context, options: GcsOptions) -> None:
        # Or the SDK would fetch each bucket's description, only to label traces with it.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        endpoint = {"api_endpoint": options.endpoint.rstrip("/")} if options.endpoint else None
        try:
            self._gcs = Client(None, _credentials(options), client_options=endpoint)
        except (GoogleAuthError, OSError, ValueError) as error:
            raise LevadaError(f"the Google credentials cannot be used: {error}") from error
        self._options = options
        try:
            ACL.validate_predefined(options.acl)
        except ValueError:
            known = ", ".join(sorted(ACL.PREDEFINED_JSON_ACLS))
            raise LevadaError(f'`storage.acl` is "{options.acl}". Use one of {known}.') from None
        self._once: dict[str, Any] = {"timeout": options.timeout_seconds, "retry": None}
        is_google = is_under(self._gcs.api_endpoint, "googleapis.com")
        self._is_trusted = options.provider == "google" if options.provider else is_google
        self._probe = Probe(
            context, self._create_empty, lambda at: self._blob(at).delete(**self._once), "google"
        )

    def stat(self, address: Address) -> Stored:
        blob = self._blob(address)
        blob.reload(**self._once)
        return _stored(blob)

    def page(self, prefix: Address, token: str | None) -> tuple[list[Stored], str | None]:
        blobs = self._gcs.list_blobs(
            prefix.bucket, prefix=prefix.key, page_token=token, **self._once
        )
        return [_stored(blob) for blob in next(blobs.pages)], blobs.next_page_token

    def get(self, address: Address, version: str, start: int, end: int) -> Iterator[bytes]:
        for first in range(start, end, _CHUNK_BYTES):
            last = min(first + _CHUNK_BYTES, end) - 1
            chunk = self._blob(address).download_as_bytes(
                start=first,
                end=last,
                if_generation_match=int(version),
                raw_download=True,
                single_shot_download=True,
                checksum=None,
                **self._once,
            )
            if len(chunk) != last + 1 - first:
                raise Fault(f"{address}: the store did not send the range that was asked.")
            yield chunk

    def put(self, put: Put) -> Stored:
        options, limits = self._options, dict(self._once)
        bucket = self._gcs.bucket(put.address.bucket)
        blob = bucket.blob(put.address.key, kms_key_name=options.kms_key_id)
        if options.storage_class and not put.is_state:
            blob.storage_class = options.storage_class
        blob.metadata, blob.md5_hash, blob.chunk_size = put.metadata, put.md5, _CHUNK_BYTES
        if put.size > _CHUNK_BYTES:  # A broken chunk is then sent again, not the whole object.
            limits["retry"] = DEFAULT_RETRY.with_timeout(limits["timeout"])
        blob.upload_from_file(
            put.file,
            size=put.size,
            content_type=put.content_type,
            predefined_acl=options.acl,
            if_generation_match=self._generation(put),
            checksum=None,  # The store checks the MD5. The SDK's check would delete on a mismatch.
            **limits,
        )
        return _stored(blob)

    def delete(self, address: Address, version: str) -> None:
        generation = None if self._options.unconditional_writes else int(version)
        self._blob(address).delete(if_generation_match=generation, **self._once)

    def _generation(self, put: Put) -> int | None:
        if self._options.unconditional_writes:
            put.look_before()
            return None
        if not self._is_trusted:
            self._probe.require_condition(put)
        return int(put.replaces.version) if put.replaces else 0

    def _create_empty(self, address: Address, demand: str | None) -> None:
        generation = {"absent": 0, "wrong version": 1, None: None}[demand]
        self._blob(address).upload_from_string(
            b"", if_generation_match=generation, checksum=None, **self._once
        )

    def fault(self, error: Exception) -> LevadaError | None:
        if isinstance(error, GoogleAPICallError):
            status, said = int(error.code or 500), _reason(error)
            return Fault(f"the store answered {status}: {said}", status)
        if isinstance(error, TransportError):
            return Fault(f"the login failed: {error}", sent=False)
        if isinstance(error, GoogleAuthError):
            return Fault(f"the login failed: {error}", 401)
        if isinstance(error, RetryError | requests.RequestException | urllib3.exceptions.HTTPError):
            # The text would hold the URL, and an upload's URL is a credential.
            return Fault(f"the connection to the store failed ({type(error).__name__})")
        return None

    def close(self) -> None:
        self._gcs.close()

    def _blob(self, address: Address) -> Any:
        return self._gcs.bucket(address.bucket).blob(address.key)


def _reason(error: GoogleAPICallError) -> str:
    try:
        return str(error.response.json()["error"]["message"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return type(error).__name__
