"""Finds out whether a store checks the conditions of a write, by breaking them."""

import os
import threading
from collections.abc import Callable
from typing import Any

from levada.contract import Context
from levada.errors import LevadaError
from levada_toolkit.object_store import Address, Fault, Put

_ABSENT, _WRONG_ETAG = {"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'}
_EMPTY_MD5 = "1B2M2Y8AsgTpgAmY7PhCfg=="


class Probe:
    """Tries each kind of condition once for a bucket, on an empty object beside the real one."""

    def __init__(self, context: Context, s3: Any, access: dict[str, str]) -> None:
        self._context, self._s3, self._access = context, s3, access
        self._proven: set[tuple[str, bool]] = set()
        self._lock = threading.Lock()

    def require_condition(self, put: Put) -> None:
        bucket, replacing = put.address.bucket, put.replaces is not None
        with self._lock:
            if (bucket, replacing) in self._proven:
                return
            try:
                flaw = self._try(put)
            except Fault as fault:  # As a Fault, it would put the real object in doubt.
                raise LevadaError(
                    f"{put.address} was not written, as the test of the store's conditions failed. "
                    f"{fault} If the store is known to check them, `storage.provider: aws` "
                    "skips the test."
                ) from fault
            if flaw:
                raise LevadaError(
                    f"{put.address} was not written: this store {flaw}, so two runs could "
                    "overwrite each other unnoticed. If nothing else writes there at the same "
                    "time, set `storage.unconditional_writes: true`."
                )
            self._proven |= {(bucket, replacing), (bucket, False)}

    def _try(self, put: Put) -> str | None:
        folder = put.address.key[: put.address.key.rfind("/") + 1]
        address = put.address._replace(key=f"{folder}.levada-probe-{os.urandom(8).hex()}")
        where = {"Bucket": address.bucket, "Key": address.key}
        empty = {**where, **self._access, "Body": b"", "ContentMD5": _EMPTY_MD5}
        is_there = False

        def stores(condition: dict[str, str]) -> bool:
            nonlocal is_there
            try:
                put.session.ask(address, lambda: self._s3.put_object(**empty, **condition), "PUT")
            except Fault as fault:
                if fault.status not in (409, 412):
                    raise
                is_there = True
                return False
            is_there = True
            return True

        try:
            return _flaw(stores, replacing=put.replaces is not None)
        finally:
            if is_there:
                self._remove(put, address)

    def _remove(self, put: Put, address: Address) -> None:
        where = {"Bucket": address.bucket, "Key": address.key}
        try:
            put.session.ask(address, lambda: self._s3.delete_object(**where), "DELETE")
        except Fault:
            self._context.warn(
                f"{address}, an empty object that tested the store's conditions, could not be "
                "deleted. Allow that, or skip the test with `storage.provider: aws`."
            )


def _flaw(stores: Callable[[dict[str, str]], bool], replacing: bool) -> str | None:
    try:
        if stores(_ABSENT) and stores(_ABSENT):
            return "ignores the condition If-None-Match"
        if replacing and stores(_WRONG_ETAG):
            return "ignores the condition If-Match"
    except Fault as fault:
        if fault.status not in (400, 501):
            raise
        stores({})  # If this fails too, the condition was not the reason.
        return "refuses conditional writes"
    return None
