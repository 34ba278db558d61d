"""Edits URLs as text, so that what a user or a server wrote is sent as it was spelt."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from urllib.parse import quote, unquote_plus

import httpx

from levada.errors import LevadaError
from levada_toolkit.values import scheme_of

Params = Sequence[tuple[str, str]]
_url = lru_cache(16)(httpx.URL)  # A writer sends to one address again and again.


def joined(base: str | None, url: str | None) -> str:
    """A relative `url` goes after the whole path of `base`, with or without a leading slash."""
    if not base or (url and scheme_of(url)):
        return str(url or "")
    (root, _, shared), (path, _, own) = base.partition("?"), (url or "").partition("?")
    whole = f"{root.rstrip('/')}/{path.lstrip('/')}" if path else root
    return _assembled(whole, [shared, own])


def parsed(url: str, base: httpx.URL | None = None) -> httpx.URL:
    """A web URL; a relative one is resolved as a link on the page at `base`."""
    try:
        found = base.join(url) if base else _url(url)
    except (httpx.InvalidURL, ValueError) as error:
        raise LevadaError(f'"{url}" is not a valid URL: {error}') from None
    if found.scheme not in ("http", "https") or not found.host or (found.port or 0) > 65535:
        raise LevadaError(f'"{url}" is not a web address such as https://host/path.')
    return found


def params_of(url: str) -> list[tuple[str, str]]:
    return [_decoded(piece) for piece in _split(url)[1]]


def without_params(url: str, unwanted: Callable[[str, str], bool]) -> str:
    path, pieces = _split(url)
    return _assembled(path, [piece for piece in pieces if not unwanted(*_decoded(piece))])


def with_params(url: str, params: Params) -> str:
    """The URL with these parameters in place of any of the same names."""
    names = {name for name, _ in params}
    path, kept = _split(without_params(url, lambda name, _: name in names))
    added = [f"{quote(name, safe='$')}={quote(value, safe='')}" for name, value in params]
    return _assembled(path, kept + added)


def _split(url: str) -> tuple[str, list[str]]:
    path, _, query = url.partition("#")[0].partition("?")
    return path, [piece for piece in query.split("&") if piece]


def _decoded(piece: str) -> tuple[str, str]:
    name, _, value = piece.partition("=")
    return unquote_plus(name), unquote_plus(value)


def _assembled(path: str, pieces: list[str]) -> str:
    query = "&".join(filter(None, pieces))
    return f"{path}?{query}" if query else path
