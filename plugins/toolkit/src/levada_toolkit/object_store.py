"""The base of object storages. A subclass supplies a Client for its SDK."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, ClassVar
from urllib.parse import urlsplit

from attrs import astuple, frozen

from levada.contract import Condition, Context, Entry, Storage, Upload
from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada.secrets import Secret
from levada_toolkit.globs import Glob
from levada_toolkit.objects.client import Address, Client, Fault, Put, Session, Stored
from levada_toolkit.objects.file import SMALL_BYTES, ObjectFile
from levada_toolkit.objects.probe import Probe
from levada_toolkit.objects.upload import ObjectUpload
from levada_toolkit.values import Url

__all__ = ["Address", "Client", "Fault", "ObjectStore", "Probe", "Put", "Stored", "is_under"]


def is_under(endpoint: str, *domains: str) -> bool:
    """Whether an endpoint's host is one of these domains, or lies under one."""
    return f".{urlsplit(endpoint).hostname}".endswith(tuple(f".{domain}" for domain in domains))


@frozen
class ObjectStore(Storage):
    """A storage with globs, ranged reads and conditional writes. A subclass implements `client`."""

    conditions: ClassVar[frozenset[str]] = frozenset(
        {"if_absent", "if_etag", "overwrite", "idempotency_key"}
    )
    endpoint: Url | None = option(None, help="The service's address, if not the provider's own.")
    anonymous: bool = option(False, help="Send no credentials, as for a public bucket.")
    timeout_seconds: float = option(60, help="How long the store may stay silent.", minimum=0.01)
    retries: int = option(4, help="Further attempts after a passing failure.", minimum=0)

    def client(self, context: Context) -> Client:
        """Raises LevadaError if there are no credentials."""
        raise NotImplementedError

    def __attrs_post_init__(self) -> None:
        if self.endpoint is not None and not self.endpoint.startswith(("https://", "http://")):
            message = f'expected an https:// or http:// address, found "{self.endpoint}".'
            raise JobError(Problem(message, ("endpoint",)))

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        session, address = self._session(context), Address.of(pattern)

        def entry(stored: Stored) -> Entry:
            return Entry(str(address._replace(key=stored.key)), stored.size, stored.version)

        # Even a key with wildcards in it means that key, if there is one.
        try:
            exact = session.stat(address) if address.key and address.key[-1] != "/" else None
            if exact and not exact.key.endswith("/"):
                return [entry(exact)]
        except Fault as fault:
            if fault.status != 403:  # S3's word for "absent", to one who may list only a prefix.
                raise
        folder = Glob(address.key and address.key.removesuffix("/") + "/", ("**",))
        for glob in dict.fromkeys((Glob.of(address.key), folder)):
            listing = session.listing(address._replace(key=_fixed_start(glob)))
            if found := sorted(entry(stored) for stored in listing if glob.matches(stored.key)):
                return found
        return []

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        session, address = self._session(context), Address.of(entry.path)
        size, version = entry.size, entry.version
        if size is None or version is None:
            if (stored := session.stat(address)) is None:
                raise LevadaError(f"there is no object at {address}.")
            size, version = stored.size, stored.version
        file = ObjectFile(session, address, size, version)
        if size > SMALL_BYTES:
            return io.BufferedReader(file)
        with file:
            return io.BytesIO(file.readall())

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        address = Address.of(path)
        if not address.key or address.key.endswith("/"):
            raise LevadaError(f"{path} names a folder. Add the object's name.")
        if condition.kind and condition.kind not in self.conditions:
            raise JobError(f"the storage of {path} has no condition `{condition.kind}`.")
        return ObjectUpload(self._session(context), address, condition, context.folder())

    def check_upload(self, upload: ObjectUpload, written: bool) -> None:
        upload.verify(written)

    def remove(self, context: Context, entry: Entry) -> None:
        session, address = self._session(context), Address.of(entry.path)
        # Some stores ignore the condition of a delete.
        if (found := session.stat(address)) is None:
            return
        if found.version != entry.version:
            raise LevadaError(
                f"conflict at {address}: expected version {entry.version}, found {found.version}. "
                "It was left as it is."
            )
        try:
            session.ask(address, lambda: session.client.delete(address, found.version), "DELETE")
        except Fault as fault:
            if fault.status != 404:
                raise

    def _session(self, context: Context) -> Session:
        @contextmanager
        def opened() -> Iterator[Session]:
            client = self.client(context)
            try:
                yield Session(context, client, self.retries)
            finally:
                client.close()

        options = (o.reveal() if isinstance(o, Secret) else o for o in astuple(self))
        kind: type = type(self)
        return context.shared((kind, *options), opened)


def _fixed_start(glob: Glob) -> str:
    """A store lists by any start of a key, not only by folders."""
    first = glob.parts[0]
    wildcards = (first.index(char) for char in "*?[" if char in first)
    return glob.prefix + first[: min(wildcards, default=len(first))]
