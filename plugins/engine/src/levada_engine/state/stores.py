"""The state store, for targets that can keep no state: this home, a folder or a database."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from attrs import frozen

from levada.contract import Change, Context, Json
from levada.errors import JobError, Problem
from levada.registry import registry
from levada.secrets import redact
from levada_engine.jobs.shorthand import component_for
from levada_engine.journal import Journal
from levada_engine.roles import Store
from levada_toolkit.options import build
from levada_toolkit.values import Location, Url, scheme_of

PLUGINS = "plugins"  # Stands for a target. A rotated token must outlast a power cut.


@frozen
class Exchange:
    """A Change from one JSON text to another, so that a store of texts need not read or spell."""

    old: str | None
    new: str
    check: Callable[[Json], None]  # Raises unless a value is the old one, however it is spelt.

    def __call__(self, found: Json) -> Json:
        self.check(found)
        return json.loads(self.new)


class HomeStore:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def get(self, context: Context, target: str, key: str) -> Json:
        return self.journal.state(f"{target}/{key}")

    def put(self, context: Context, target: str, key: str, value: Json) -> None:
        self.journal.set_state(f"{target}/{key}", value)

    def swap(self, context: Context, target: str, key: str, change: Change) -> None:
        journal, key = self.journal, f"{target}/{key}"
        if isinstance(change, Exchange) and journal.swap_state(key, change.old, change.new):
            return
        while True:
            old = journal.state_text(key)
            value = change(json.loads(old or "null"))
            new = None if value is None else json.dumps(value, default=str)
            new = change.new if isinstance(change, Exchange) else new
            if journal.swap_state(key, old, new, target == PLUGINS):
                return


class FolderStore:
    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        self._path, self._options = path.removesuffix("/"), options

    def _folder(self, context: Context, target: str) -> Any:
        from levada_toolkit.file_writer import StateFolder

        path = f"{self._path}/{target}/"
        folder = StateFolder(context, context.storage(path, self._options), path)
        return context.shared(("state", path), lambda: nullcontext(folder), whole_run=True)

    def get(self, context: Context, target: str, key: str) -> Json:
        return self._folder(context, target).get(key)

    def put(self, context: Context, target: str, key: str, value: Json) -> None:
        self._folder(context, target).put(key, value)

    def swap(self, context: Context, target: str, key: str, change: Change) -> None:
        self._folder(context, target).swap(key, change)


def named_store(url: Any, storage: Mapping[str, Any]) -> Store | None:
    """The job's `state`, or else LEVADA_STATE."""
    if not (url := url or os.environ.get("LEVADA_STATE")):
        return None
    scheme = scheme_of(url).partition("+")[0]
    if not scheme or scheme in registry().names("storage"):
        return FolderStore(Location.from_option(url), storage)
    with suppress(JobError):
        name = component_for("writer", url)
        return build(registry().load("store", name), {"url": Url.from_option(url)})  # type: ignore[no-any-return]
    message = f"{redact(str(url))} is neither a folder on an installed storage nor a database."
    raise JobError(Problem(message, ("state",)))
