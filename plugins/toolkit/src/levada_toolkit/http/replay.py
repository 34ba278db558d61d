"""Lets a run take the replies that a look at its source has just fetched."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self
from urllib.parse import unquote

import httpx

_LASTING = (200, 400, 404)  # Another status may not come again.
_open: list["Replay"] = []  # A run's threads share no context variable.


class Replay:
    """Within its `with` block, each GET that was sent while `recording()` is answered once more."""

    def __init__(self) -> None:
        self._replies: dict[httpx.URL, deque[httpx.Response]] = {}
        self._place: str | None = None  # While recording.

    def __enter__(self) -> Self:
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.remove(self)

    @contextmanager
    def recording(self, url: str) -> Iterator[None]:
        """Keeps the replies from this address, under any query."""
        self._place = _place(url)
        try:
            yield
        finally:
            self._place = None


def keep(reply: httpx.Response) -> None:
    request = reply.request
    for replay in _open:
        is_wanted = request.method == "GET" and _place(request.url) == replay._place
        if is_wanted and reply.status_code in _LASTING:
            replay._replies.setdefault(request.url, deque()).append(reply)


def kept(request: httpx.Request) -> httpx.Response | None:
    for replay in _open:
        replies = replay._replies.get(request.url)
        if replies and request.method == "GET" and not replay._place:
            reply = replies.popleft()
            content, headers = httpx.ByteStream(reply.content), reply.headers
            return httpx.Response(
                reply.status_code, headers=headers, stream=content, request=request
            )
    return None


def _place(url: object) -> str:
    return unquote(re.split("[?#]", str(url))[0]).lower()
