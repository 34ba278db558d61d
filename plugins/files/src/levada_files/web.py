"""Files at http and https addresses."""

import hashlib
import threading
from base64 import b64encode
from collections.abc import Generator, Sequence
from concurrent.futures import wait
from contextlib import closing
from typing import IO

import httpx
from attrs import frozen

from levada.contract import Condition, Context, Entry, Storage, Upload
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.file_reader import compression_of, limit_expansion
from levada_toolkit.http import (
    LOGGED_AS,
    HttpClient,
    Lost,
    TimedOut,
    Unreached,
    Unsendable,
    content_of,
    error_for,
    same_origin,
)
from levada_toolkit.retry import Deadline, Transient, retrying
from levada_toolkit.streams import CHUNK_BYTES, file_of, scratch_file
from levada_toolkit.threads import in_background
from levada_toolkit.values import Location, Pairs

MAX_REDIRECTS = 10
_STRIDE_BYTES = 16 << 10  # What has to arrive within each `timeout_seconds`.
_POLL_SECONDS = 0.1


@frozen
class WebStorage(Storage):
    """Files on the web, for reading. Each is downloaded whole, and versioned by its content."""

    headers: Pairs | None = option(None, help="Request headers, sent only to the URL's own origin.")
    verify: bool | Location = option(True, help="A CA file to trust; false trusts any server.")
    timeout_seconds: float = option(30, help="How long a download may stall.", minimum=0.001)
    retries: int = option(3, help="Further attempts after a passing failure.", minimum=0)
    max_wait_seconds: float = option(300, help="The longest pause between attempts.", minimum=0)

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        download = self._download(context, pattern)
        return [Entry(pattern, download.size, download.digest.hexdigest())]

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        return file_of(self._download(context, entry.path).chunks())

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        raise LevadaError(f"cannot write a file to {path}. To send records, use the `rest` writer.")

    def _download(self, context: Context, url: str) -> "_Download":
        def attempt() -> _Download:
            return _Download(self, url, scratch_file(context)).complete(context)

        def retried() -> closing[_Download]:
            longest, sleep = self.max_wait_seconds, context.sleep
            return closing(
                retrying(attempt, retries=self.retries, max_wait_seconds=longest, sleep=sleep)
            )

        return context.shared(("download", url), retried)


class _Download:
    def __init__(self, options: WebStorage, url: str, file: IO[bytes]) -> None:
        self._options, self._url, self._file = options, url, file
        self._shown = url.partition("?")[0]  # A signed link's query is a secret.
        self._lock = threading.Lock()
        self.size, self.digest = 0, hashlib.sha256()

    def complete(self, context: Context) -> "_Download":
        """In a thread, so that a run that is told to stop need not wait for the server."""
        done = in_background(self._run)
        try:
            while not wait([done], _POLL_SECONDS).done:
                context.sleep(0)
            done.result()
        except BaseException:
            self.close()  # The thread ends at its next write.
            raise
        return self

    def chunks(self) -> Generator[bytes, None, None]:
        for offset in range(0, self.size, CHUNK_BYTES):
            with self._lock:
                self._file.seek(offset)
                chunk = self._file.read(CHUNK_BYTES)
            yield chunk

    def close(self) -> None:
        self._file.close()

    def _run(self) -> None:
        options = self._options
        try:
            with closing(HttpClient(options.verify, "storage.verify")) as client:
                self._follow(client, Deadline(options.timeout_seconds))
        except TimedOut:
            limit = f"timeout_seconds, {options.timeout_seconds:g}"
            raise Transient(f"{self._shown} stalled for {limit}") from None
        except (Lost, Unreached) as error:
            raise Transient(f"cannot download {self._shown}: {error}") from None
        except (Unsendable, httpx.InvalidURL, OSError, ValueError) as error:
            raise LevadaError(f"cannot download {self._shown}: {error}") from None

    def _follow(self, client: HttpClient, deadline: Deadline) -> None:
        home = url = httpx.URL(self._url)
        for _ in range(MAX_REDIRECTS + 1):
            with client.stream(self._request(home, url), deadline) as reply:
                if reply.status_code == httpx.codes.OK:
                    return self._save(reply, deadline)
            if not reply.has_redirect_location:
                raise self._refusal(reply)
            url = url.join(reply.headers["location"])
            if home.scheme == "https" and url.scheme != "https":
                raise LevadaError(f"{self._shown} redirects to an address that is not https.")
        raise LevadaError(f"{self._shown} redirects more than {MAX_REDIRECTS} times.")

    def _request(self, home: httpx.URL, url: httpx.URL) -> httpx.Request:
        encoding = "identity" if compression_of(self._shown) else "gzip"
        headers = httpx.Headers(
            {"Accept": "*/*", "Accept-Encoding": encoding, "User-Agent": "levada"}
        )
        if at_home := same_origin(home, url):
            headers.update((self._options.headers or Pairs()).flat())
        if (login := home if at_home else url).userinfo:
            basic = b64encode(f"{login.username}:{login.password}".encode()).decode()
            headers["Authorization"] = f"Basic {basic}"
        shown = url.copy_with(userinfo=b"", query=None, fragment=None)  # A query may be signed.
        return httpx.Request("GET", url, headers=headers, extensions={LOGGED_AS: str(shown)})

    def _save(self, reply: httpx.Response, deadline: Deadline) -> None:
        if "next" in reply.links:
            raise LevadaError(
                f"{self._shown} is one page of several, as its Link header says. Read them all "
                "with `read: rest` and `url`, or in `copy` with `--from rest`."
            )
        # Servers label a .gz file as encoded in transit, but its reader unpacks it.
        chunks = reply.iter_raw() if compression_of(self._shown) == "gz" else content_of(reply)
        renewed_at = 0
        for chunk in chunks:
            self.size += self._file.write(chunk)
            self.digest.update(chunk)
            limit_expansion(self._shown, reply.num_bytes_downloaded, self.size)
            if self.size >= renewed_at + _STRIDE_BYTES:
                renewed_at = self.size
                deadline.renew()

    def _refusal(self, reply: httpx.Response) -> LevadaError:
        message = f"{self._shown} answered {reply.status_code} {reply.reason_phrase}".rstrip()
        error = error_for(reply, message)
        if reply.status_code in (401, 403) and not isinstance(error, Transient):
            return LevadaError(f"{error} Credentials go in `storage.headers`.")
        return error


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"http": WebStorage, "https": WebStorage}
