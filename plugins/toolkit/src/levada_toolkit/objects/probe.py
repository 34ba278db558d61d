"""Finds out whether a store checks the conditions of a write, by breaking them."""

import os
import threading
from collections.abc import Callable
from typing import Literal

from levada.contract import Context
from levada.errors import LevadaError
from levada_toolkit.objects.client import Address, Fault, Put

Demand = Literal["absent", "wrong version"] | None


class Probe:
    """Tries each kind of condition once for a bucket, on an empty object beside the real one.

    `create` writes one, if it is `absent`, on a `wrong version`, or with no condition.
    `provider` is the value of that option which skips the test.
    """

    def __init__(
        self,
        context: Context,
        create: Callable[[Address, Demand], object],
        delete: Callable[[Address], object],
        provider: str,
    ) -> None:
        self._context, self._create, self._delete = context, create, delete
        self._skip = f"`storage.provider: {provider}`"
        self._proven: set[tuple[str, bool]] = set()
        self._lock = threading.Lock()

    def require_condition(self, put: Put) -> None:
        """Raises LevadaError unless the store checks the condition of this write."""
        bucket, replacing = put.address.bucket, put.replaces is not None
        with self._lock:
            if (bucket, replacing) in self._proven:
                return
            try:
                flaw = self._try(put)
            except Fault as fault:  # As a Fault, it would put the real object in doubt.
                if fault.status == 404:  # No such bucket, which skipping the test would not mend.
                    raise LevadaError(f"{put.address} was not written. {fault}") from fault
                raise LevadaError(
                    f"{put.address} was not written, as the test of the store's conditions failed. "
                    f"{fault} If the store is known to check them, {self._skip} "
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
        is_there = False

        def stores(demand: Demand) -> bool:
            nonlocal is_there
            try:
                put.session.ask(address, lambda: self._create(address, demand), "PUT")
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
        try:
            put.session.ask(address, lambda: self._delete(address), "DELETE")
        except Fault:
            self._context.warn(
                f"{address}, an empty object that tested the store's conditions, could not be "
                f"deleted. Allow that, or skip the test with {self._skip}."
            )


def _flaw(stores: Callable[[Demand], bool], replacing: bool) -> str | None:
    try:
        if stores("absent") and stores("absent"):
            return "ignores the condition that an object be absent"
        if replacing and stores("wrong version"):
            return "ignores the condition that an object be unchanged"
    except Fault as fault:
        if fault.status not in (400, 501):
            raise
        stores(None)  # If this fails too, the condition was not the reason.
        return "refuses conditional writes"
    return None
