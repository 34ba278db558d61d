"""The channels that a job's `notify` names, each built by the listener for its URL."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from levada.errors import JobError, Problem
from levada.registry import registry
from levada_engine.jobs.formats import Notify
from levada_engine.roles import Listener
from levada_toolkit import installed
from levada_toolkit.options import build
from levada_toolkit.secrets import mask, mask_in_address
from levada_toolkit.values import scheme_of

_WITH_HOSTS = ("http", "smtp")


class Channel(NamedTuple):
    url: str
    on: frozenset[str]
    listener: Listener

    @property
    def name(self) -> str:
        """All that follows the host may be its key, and in a plugin's URL the host as well."""
        host = urlsplit(self.url).netloc.rpartition("@")[2]
        return f"{scheme_of(self.url)}://{host if self.url.startswith(_WITH_HOSTS) else ''}"


def channels_in(entries: Any, problems: list[Problem]) -> Iterator[Channel]:
    """Those without a mistake, so that they can tell of the others'."""
    flawed = {problem.path[:2] for problem in problems}
    for index, entry in enumerate(entries if isinstance(entries, list) else [entries]):
        try:
            if ("notify", index) not in flawed and ("notify", "url") not in flawed:
                yield _channel(build(Notify, entry))
        except JobError as error:
            problems += error.under("notify", index)


def _channel(notify: Notify) -> Channel:
    url = notify.url
    try:
        parts = urlsplit(url)
        is_whole = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_whole = False
    if not re.fullmatch(r"https?://[\w.:-]+/?", url):  # That would hide the host everywhere.
        mask(url)
        mask_in_address("", url)
    listeners = installed.claims("listener", "scheme")
    if not (names := listeners.get(scheme_of(url))):
        known = ", ".join(f"{scheme}://" for scheme in listeners) or "none; install levada-notify"
        raise JobError(Problem(f"no installed listener takes it. Known: {known}.", ("url",)))
    if not is_whole and scheme_of(url).startswith(_WITH_HOSTS):
        raise JobError(Problem("has no host, or a port that is no number.", ("url",)))
    listener = build(registry().load("listener", names[0]), {"url": url})
    return Channel(str(url), frozenset(notify.on), listener)
