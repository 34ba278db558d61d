"""A tap's catalog: which streams it has, and the copy that selects some of them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

import msgspec

from levada.contract import Context, Json
from levada.errors import JobError, Problem, suggest
from levada_singer.process import Tap, calling
from levada_toolkit import paths
from levada_toolkit.json import encode

Entry = dict[str, Any]
_DATABASE_MARKS = {"database-name", "schema-name", "is-view"}


def id_of(entry: Entry) -> str:
    return str(entry.get("tap_stream_id") or entry["stream"])


def name_of(entry: Entry) -> str:
    return str(entry.get("stream") or entry["tap_stream_id"])


def as_names(value: Json) -> list[str]:
    return [value] if isinstance(value, str) else [str(each) for each in value or ()]


def _without_nulls(entry: Entry) -> Entry:
    """A tap may write null for the metadata that it lacks, at any level, or for a schema."""
    items = (item for item in entry.get("metadata") or () if item)
    metadata = [item | {"metadata": item.get("metadata") or {}} for item in items]
    return entry | {"metadata": metadata, "schema": entry.get("schema") or {}}


def _metadata(entry: Entry, *breadcrumb: str) -> dict[str, Any]:
    """Of the stream or of a field; it is added if there is none."""
    items = entry["metadata"]
    found = next((i for i in items if tuple(i.get("breadcrumb") or ()) == breadcrumb), None)
    if found is None:
        items.append(found := {"breadcrumb": list(breadcrumb), "metadata": {}})
    return found["metadata"]  # type: ignore[no-any-return]


def _stated(entry: Entry, name: str) -> Json:
    """Taps spell it in the metadata, or with underscores in the entry itself."""
    return _metadata(entry).get(name) or entry.get(name.replace("-", "_"))


def keys_of(entry: Entry) -> list[str]:
    names = ("table-key-properties", "view-key-properties", "key-properties")
    return next(filter(None, (as_names(_stated(entry, name)) for name in names)), [])


def method_of(entry: Entry) -> Json:
    return _stated(entry, "replication-method") or _stated(entry, "forced-replication-method")


class Catalog:
    def __init__(self, entries: Sequence[Entry], is_discovered: bool = False) -> None:
        self.is_discovered = is_discovered
        self.is_whole = is_discovered or any("schema" in entry for entry in entries)
        self.entries = {id_of(entry): _without_nulls(entry) for entry in entries}
        shared = Counter(map(name_of, self.entries.values()))
        self.tables = {
            stream: name_of(entry) if shared[name_of(entry)] == 1 else stream
            for stream, entry in self.entries.items()
        }

    @classmethod
    def discover(cls, context: Context, tap: Tap) -> Self:
        with calling(context, tap, {}, "--discover") as call:
            output = b"".join(call.blocks())
            try:
                found = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines(output)
                if len(found) == 1 and "streams" in found[0]:
                    return cls(paths.decode(found[0]["streams"]), is_discovered=True)
                # A tap without a catalog overlooks the flag, and prints its streams.
                if entries := [paths.decode(encode(m)) for m in found if "schema" in m]:
                    return cls(entries)
            except (ValueError, KeyError, TypeError, AttributeError):
                pass
            start = call.shown(output[:4096].partition(b"\n")[0]).strip()
            raise call.failure(f"gave no catalog for --discover, but {start or 'nothing'}")

    def chosen(self, names: Sequence[str], option: str = "streams") -> list[str]:
        """The ids of the streams with these names; without any, of all."""
        found = []
        for name in names:
            same = [stream for stream, entry in self.entries.items() if name_of(entry) == name]
            if len(same := [name] if name in self.entries else same) != 1:
                hint = f"Name one of {', '.join(same)}." if same else suggest(name, self.entries)
                how_many = "several streams" if same else "no stream"
                raise JobError(Problem(f'the tap has {how_many} "{name}". {hint}', (option,)))
            found += same
        return list(dict.fromkeys(found or self.entries))

    def amend(self, metadata: Mapping[str, Mapping[str, Json]]) -> None:
        for name, changes in metadata.items():
            entry = self.entries[self.chosen([name], "metadata")[0]]
            method = {"replication-method": "INCREMENTAL"} if "replication-key" in changes else {}
            _metadata(entry).update(changes := {**method, **changes})
            for setting in changes.keys() & {"replication-method", "replication-key"}:
                entry[setting.replace("-", "_")] = changes[setting]
            if "table-key-properties" in changes:
                entry["key_properties"] = changes["table-key-properties"]

    def selecting(self, streams: Collection[str]) -> str:
        """The catalog's text, with these streams and all their fields selected."""
        entries = deepcopy(self.entries)
        for stream, entry in entries.items():
            own, schema = _metadata(entry), entry["schema"]
            own["selected"] = schema["selected"] = stream in streams  # Older taps read the schema.
            if not method_of(entry) and own.keys() & _DATABASE_MARKS:
                own["replication-method"] = "FULL_TABLE"  # Such taps skip a table without one.
            for name, field in (schema.get("properties") or {}).items() if own["selected"] else ():
                if (about := _metadata(entry, "properties", name)).get(
                    "inclusion"
                ) != "unsupported":
                    about["selected"] = True
                    if isinstance(field, dict) and "inclusion" in field:
                        field["selected"] = True
        return encode({"streams": list(entries.values())})

    def unsupported(self, stream: str) -> list[str]:
        items = self.entries[stream]["metadata"]
        lacking = (i for i in items if i["metadata"].get("inclusion") == "unsupported")
        return [item["breadcrumb"][-1] for item in lacking if item.get("breadcrumb")]

    def is_resent(self, stream: str) -> bool:
        """Whether the catalog shows that a record which equals an earlier one is that one."""
        entry = self.entries[stream]
        has_cursor = _stated(entry, "replication-key") or _stated(entry, "valid-replication-keys")
        return bool(keys_of(entry) or has_cursor or method_of(entry) == "FULL_TABLE")
