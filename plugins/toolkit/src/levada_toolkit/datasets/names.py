"""Which field has which column in a series of files.

The job's store has the record. `_levada/` appears beside the files only once names collide, or a
JSON key reads like a flattened path: where `a__b` is not known to be such a key, it is `a.b`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import starmap

from levada.contract import Context, Entry, Json, Storage, Stream
from levada.errors import JobError, LevadaError
from levada_toolkit.columns import meta_of
from levada_toolkit.datasets.stored import StoredFiles
from levada_toolkit.files.dataset import Dataset
from levada_toolkit.files.destination import TABLE, file_name
from levada_toolkit.files.options import FileOptions
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.nesting import CUSTOM, NESTING, is_renamed
from levada_toolkit.objects.client import Fault
from levada_toolkit.twins import Path
from levada_toolkit.values import Location

_MOST_FILES = 1000


@contextmanager
def _if_allowed() -> Iterator[None]:
    """A job may have the right to write its files and no other. Then only its store remembers."""
    try:
        yield
    except Fault as fault:
        if fault.status not in (403, 409):
            raise


def _is_misread(key: str) -> bool:
    """Keys such as `__typename` and `Type__c` are common, and never taken for a path."""
    is_customary = key.startswith(SEPARATOR) or CUSTOM.search(key)
    return key != key.strip() or (SEPARATOR in key and not is_customary)


class SeriesNames:
    def __init__(
        self,
        writer: FileOptions,
        context: Context,
        storage: Storage,
        stream: Stream,
        template: str,
        earlier: Callable[[], list[Entry]],
    ) -> None:
        self._context, self._stream, self._earlier = context, stream, earlier
        self._stored = StoredFiles(writer, context, storage)
        pattern = re.sub(r"\0[^\0]*\0", "\0", template.replace(TABLE, file_name(stream.table)))
        self._folder = Dataset(context, storage, Location.of(pattern)).folder
        is_shared = stream.several and TABLE not in template
        self._key = f"{NESTING}-{file_name(stream.table)}" if is_shared else NESTING
        self._where = pattern.replace("\0", "*")
        self._given: dict[str, Path] = {}
        self._beside: Json = None

    def get(self) -> Json:
        self._given = getattr(self._stream, "paths", {})
        with _if_allowed():
            self._beside = self._folder.get(self._key)
        state = self._beside or {}
        with suppress(JobError):  # A user without a home can still write files.
            state = state or self._context.recall(f"{self._key}:{self._where}") or {}
        paths = dict(state.get("paths", {}))
        for name, path in self._given.items():
            own = SEPARATOR.join(path)
            if path[1:] and own != name and own not in paths and self._was_alone(own):
                if own in self._given and not self._needs_record(self._given[own]):
                    raise LevadaError(
                        f'two fields flatten to "{own}", and nothing shows which of them has that '
                        f"column in {self._where}. Give the new one another name."
                    )
                paths[own] = list(path)
        return state | {"paths": paths}

    def _was_alone(self, name: str) -> bool:
        """Whether the last file with this column lacks a second one for the name."""
        with _if_allowed():
            for names in map(self._stored.names, self._earlier()[: -_MOST_FILES - 1 : -1]):
                if name in names:
                    return f"{name}_2" not in names
        return False

    def _needs_record(self, path: Path) -> bool:
        source = getattr(self._stream, "source_schema", self._stream.schema)
        return any(map(_is_misread, path)) and meta_of(source.field(path[0])).form == "json"

    def put(self, state: Json, has_twins: bool) -> None:
        def merged(old: Json) -> Json:
            ours, theirs = state["paths"], (old := old or state)["paths"]
            differs = any(ours.get(name, path) != path for name, path in theirs.items())
            if differs and any(starmap(is_renamed, (*ours.items(), *theirs.items()))):
                raise LevadaError(
                    f"another run has just named the columns in {self._where}. Run this one again."
                )
            twins = sorted({*map(tuple, state["twins"] + old["twins"])})
            return state | {"paths": ours | theirs, "twins": twins}

        is_needed = self._beside or has_twins or any(map(self._needs_record, self._given.values()))
        if is_needed and "if_absent" in self._folder.storage.conditions:
            with _if_allowed():
                self._folder.swap(self._key, merged)
        with suppress(JobError):
            self._context.remember(f"{self._key}:{self._where}", state)
