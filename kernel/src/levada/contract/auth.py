"""The auth role."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, ClassVar

from levada.contract.component import Component, Context

if TYPE_CHECKING:
    import httpx


class Auth(Component):
    kind: ClassVar[str] = "auth"

    def flow(
        self, context: Context, request: httpx.Request
    ) -> Generator[httpx.Request, httpx.Response, None]:
        """Yield requests and get their read responses; the last one answers `request`."""
        raise NotImplementedError
