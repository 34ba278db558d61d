"""Finds components by entry point, and imports one only when it is named.

The group is `levada.v1`, after the contract's version. An entry `KIND.NAME` announces a
component; `KIND.NAME.extension.tsv` and `KIND.NAME.scheme.mysql` say what else leads to it.
`hooks.KIND` names the module with the hook spec of a kind that a plugin adds.
"""

import threading
from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, distributions
from typing import Any

import pluggy

from levada.errors import JobError, suggest
from levada.hooks import CONTRACT_VERSION, Hooks

GROUP = f"levada.v{CONTRACT_VERSION}"


def distribution_of(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value


class Registry:
    def __init__(self, entries: list[EntryPoint]) -> None:
        self._manager = pluggy.PluginManager("levada")
        self._manager.add_hookspecs(Hooks)
        self.entries: dict[tuple[str, ...], list[EntryPoint]] = defaultdict(list)
        self._lock = threading.RLock()
        self.stand_ins: dict[tuple[str, str], type] = {}  # For tests: by kind and name.
        for entry in entries:
            self.entries[tuple(entry.name.split(".", 3))].append(entry)

    def names(self, kind: str) -> list[str]:
        known = {*self.entries, *self.stand_ins}
        return sorted(key[1] for key in known if key[0] == kind and len(key) == 2)

    def owners(self, kind: str, name: str) -> list[str]:
        return sorted({distribution_of(entry) for entry in self.entries.get((kind, name), [])})

    def load(self, kind: str, name: str) -> Any:
        if (kind, name) in self.stand_ins:
            return self.stand_ins[kind, name]
        entries = self.entries.get((kind, name))
        if not entries:
            names = self.names(kind)
            hints = dict.fromkeys(suggest(each, names, "Installed") for each in (name, ""))
            raise JobError(f'no {kind} named "{name}" is installed. {" ".join(hints)}')
        if len(entries) > 1 and len(owners := self.owners(kind, name)) > 1:
            both = " and ".join(owners)
            raise JobError(f'the {kind} "{name}" is claimed by {both}. Uninstall all but one.')
        entry = entries[0]
        try:
            if entry.group != GROUP:
                raise ImportError(f"it is made for contract {entry.group}; this is {GROUP}")
            return self._registered(kind, entry.load())[name]
        except Exception as error:
            unregistered = isinstance(error, KeyError) and error.args == (name,)
            why = f"its levada_{kind}s hook lacks it" if unregistered else error
            owner = distribution_of(entry)
            raise JobError(f'the {kind} "{name}" of {owner} failed to load: {why}.') from error

    def _registered(self, kind: str, plugin: object) -> dict[str, Any]:
        with self._lock:
            if not self._manager.is_registered(plugin):
                self._manager.register(plugin)
            caller = getattr(self._manager.hook, f"levada_{kind}s", None)
            if caller and not caller.has_spec():
                self._manager.add_hookspecs(self.entries["hooks", kind][0].load())
        hooks = caller.get_hookimpls() if caller else ()
        return {k: v for hook in hooks if hook.plugin is plugin for k, v in hook.function().items()}


@cache
def registry() -> Registry:
    """The components installed in this environment."""
    # Parsing the entry points of all the others would take longer than finding ours.
    ours = (d for d in distributions() if "levada.v" in (d.read_text("entry_points.txt") or ""))
    entries = (entry for found in ours for entry in found.entry_points)
    return Registry([entry for entry in entries if entry.group.startswith("levada.v")])
