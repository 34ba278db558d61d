"""The conditional, idempotent write of one object, for every store."""

import hashlib
import io
import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO
from urllib.parse import quote

from levada.contract import Condition, Json
from levada.errors import InDoubt, LevadaError
from levada_toolkit.objects.client import Address, Fault, Put, Session, Stored
from levada_toolkit.objects.digests import HashedFile

# Letters only: Azure refuses "-" in these names, and proxies drop headers with "_".
_KEY, _DIGEST = "levadakey", "levadasha256"
_MAX_KEY = 256


def _label(stored: Stored) -> str:
    generation = f", generation {stored.generation}" if stored.generation else ""
    return f'ETag "{stored.etag}"{generation}'


class ObjectUpload:
    """Staged in a local file, so that nothing reaches the store before `publish`."""

    def __init__(
        self, session: Session, address: Address, condition: Condition, folder: Path
    ) -> None:
        self._session, self._address = session, address
        self._by_etag = condition.kind == "if_etag"
        self._expected = condition.version and condition.version.strip('"')
        if condition.kind == "if_generation" and self._expected == "0":
            self._expected = None
        # With no key, only this upload's own retries are repeats.
        self._key = quote(condition.idempotency_key or os.urandom(16).hex(), safe="/:")
        if len(self._key) > _MAX_KEY:
            self._key = hashlib.sha256(self._key.encode()).hexdigest()
        self._digest = self._md5 = ""
        self._found: Stored | None = None
        self._result: Mapping[str, Json] | None = None
        self._unanswered = self._maybe_done = False
        # Whether an object with this key and that digest is an earlier attempt's, and may go.
        self.revises: Callable[[str | None], bool] = lambda _: False
        self._path = folder / f"{os.urandom(8).hex()}.upload"
        algorithms = ("sha256", "md5") if session.client.sends_md5 else ("sha256",)
        self._hashed = HashedFile(self._path, algorithms)
        self.file: IO[bytes] = io.BufferedWriter(self._hashed)

    @property
    def new_digest(self) -> str | None:
        """That of its content, unless `verify` has found the object there already."""
        self._seal()
        return None if self._found and self._is_done(self._found) else self._digest

    def verify(self, written: bool) -> None:
        """Raise a conflict that is certain already. Until `written`, the records are unknown."""
        if written:
            self._seal()
        try:
            found = self._session.stat(self._address)
        except Fault as fault:
            if fault.status == 403 and self._expected is None:  # It may be allowed only to write.
                return
            raise
        self._is_done(found)
        self._found = found

    def publish(self) -> Mapping[str, Json]:
        if self._result is None:
            self._seal()
            if self._expected is not None and self._found is None:
                self.verify(written=True)
            if self._found and self._is_done(self._found):
                stored, wrote = self._found, False
            else:
                stored, wrote = self._send()
            change = "created" if self._expected is None else "replaced"
            self._result = {
                "outcome": change if wrote else "unchanged",
                "bytes": stored.size,
                "etag": stored.etag,
                "generation": stored.generation,
                "idempotency_key": self._key,
            }
            self.discard()
        return self._result

    def discard(self) -> None:
        try:
            self.file.close()
        finally:
            self._path.unlink(missing_ok=True)

    def _seal(self) -> None:
        if not self._digest:
            self.file.close()
            digests = self._hashed.digests()
            self._digest = digests["sha256"].hex()
            self._md5 = b64encode(digests.get("md5", b"")).decode()

    def _is_done(self, found: Stored | None) -> bool:
        """True if this very write is there, false if its condition holds; else a conflict."""
        if found and found.metadata.get(_KEY) == self._key:
            if not self._digest or found.metadata.get(_DIGEST) == self._digest:
                return True
            if self.revises(found.metadata.get(_DIGEST)):
                self._found, self._expected, self._by_etag = found, found.version, False
                return False
            raise self._conflict(
                f"{_label(found)}, with the same idempotency key but other records"
            )
        version = found and (found.etag if self._by_etag else found.version)
        if version != self._expected:
            raise self._conflict(_label(found) if found else "no object")
        return False

    def _conflict(self, found: str) -> LevadaError:
        expected = self._expected and f'version "{self._expected}"'
        earlier = " An attempt whose reply was lost may have been stored before that."
        return LevadaError(
            f"conflict at {self._address}: expected {expected or 'no object'}, found {found}."
            f"{earlier if self._maybe_done else ''} It was left as it is. "
            "Find out what changed it, or write to another path."
        )

    def _send(self) -> tuple[Stored, bool]:
        """The object, and whether this upload wrote it. No attempt is without its condition."""
        session, refusals = self._session, 0
        metadata, size = {_KEY: self._key, _DIGEST: self._digest}, self._path.stat().st_size

        def attempt() -> tuple[Stored, bool]:
            nonlocal refusals
            terms = (size, self._md5, metadata, self._found, session, refusals > 0)
            try:
                with self._path.open("rb") as file, session.requesting(self._address, "PUT"):
                    return session.client.put(Put(self._address, file, *terms)), True
            except Fault as fault:
                self._unanswered |= fault.sent and fault.is_unanswered
                self._maybe_done |= fault.sent and fault.is_transient
                refusals += fault.status == 412
                if found := self._check_after(fault):
                    return found, self._maybe_done
                raise

        def again(fault: Fault) -> bool:
            # The condition still holds. 409 is an overlap with a write that then failed.
            return (
                fault.is_transient or fault.status == 409 or (fault.status == 412 and refusals == 1)
            )

        try:
            return session.retried(attempt, again)
        except Fault as fault:
            if self._unanswered:
                raise self._in_doubt(fault) from fault
            raise

    def _check_after(self, fault: Fault) -> Stored | None:
        """This write's object if it is there after all; a conflict if another's is."""
        try:
            found = self._session.stat(self._address)
        except Fault as blind:
            # It may be absent, as S3 tells one who may not list. Creating it again harms nothing.
            if blind.status == 403 and self._expected is None and fault.is_transient:
                self._unanswered |= self._maybe_done
                return None
            if self._maybe_done:
                raise self._in_doubt(fault) from blind
            if fault.status in (409, 412):
                raise self._conflict(f"one that cannot be looked at ({blind})") from blind
            raise LevadaError(str(fault)) from None  # With no look, a repeat would be blind.
        return found if self._is_done(found) else None

    def _in_doubt(self, fault: Fault) -> InDoubt:
        return InDoubt(
            f"{fault} The object may or may not have been written. Resume the run: "
            "the same write is recognised, and not made twice."
        )
