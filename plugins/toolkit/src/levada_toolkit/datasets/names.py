"""Which field has which column in a series of files.

Most series need no record of that: where `a__b` is not known to be a key, it is the nested `a.b`.
So `_levada/` appears beside the files only once a name could be misread.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from levada.contract import Context, Json, Storage, Stream
from levada.errors import JobError, LevadaError
from levada_toolkit.columns import meta_of
from levada_toolkit.datasets.series import earlier_files, template_of
from levada_toolkit.datasets.stored import StoredFiles
from levada_toolkit.files.dataset import Dataset
from levada_toolkit.files.destination import TABLE, file_name
from levada_toolkit.files.options import FileOptions
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.nesting import PATHS, keep_flat_names
from levada_toolkit.objects.client import Fault
from levada_toolkit.values import Location

_MOST_FILES = 1000
Paths = dict[str, list[str]]


@contextmanager
def _if_allowed() -> Iterator[None]:
    """A job may have the right to write its files and no other. Then only its store remembers."""
    try:
        yield
    except Fault as fault:
        if fault.status not in (403, 409):
            raise


def _has_twins(paths: Paths) -> bool:
    return any(name != SEPARATOR.join(map(str.strip, path)) for name, path in paths.items())


class SeriesNames:
    def __init__(
        self, writer: FileOptions, context: Context, storage: Storage, stream: Stream
    ) -> None:
        self._writer, self._context, self._storage, self._stream = writer, context, storage, stream
        self._given: dict[str, tuple[str, ...]] = getattr(stream, "paths", {})
        template = template_of(writer.path)[0]
        self._template = template.replace(TABLE, file_name(stream.table))
        pattern = re.sub(r"\0[^\0]*\0", "\0", self._template)
        self._folder = Dataset(context, storage, Location.of(pattern)).folder
        is_shared = stream.several and TABLE not in template
        self._key = f"{PATHS}-{file_name(stream.table)}" if is_shared else PATHS
        self._hint = f"{self._key}:{pattern}".replace("\0", "*")
        self._beside: Paths | None = None

    def keep(self) -> None:
        keep_flat_names(self._stream, lambda _: self._get(), lambda _, paths: self._put(paths))

    def _get(self) -> Paths:
        known: Paths = {}
        with _if_allowed():
            self._beside = self._folder.get(self._key)
        with suppress(JobError):  # A user without a home can still write files.
            known = self._beside or self._context.recall(self._hint) or {}
        known = self._beside or known
        for name, path in self._given.items():
            own = SEPARATOR.join(path)
            if path[1:] and own != name and own not in known and self._was_alone(own):
                known = known | {own: list(path)}
        return known

    def _was_alone(self, name: str) -> bool:
        """Whether the last file with this column lacks a second one for the name."""
        stored = StoredFiles(self._writer, self._context, self._storage)
        with _if_allowed():
            entries = earlier_files(self._context, self._storage, self._template)
            for names in map(stored.names, entries[: -_MOST_FILES - 1 : -1]):
                if name in names:
                    return f"{name}_2" not in names
        return False

    def _has_own_key(self) -> bool:
        """One with the separator, from a source that could as well have nested it."""
        source = getattr(self._stream, "source_schema", self._stream.schema)
        paths = (path for name, path in self._given.items() if tuple(name.split(SEPARATOR)) != path)
        metas = (meta_of(source.field(path[0])) for path in paths)
        return any(meta.form != "text" and not meta.native for meta in metas)

    def _put(self, paths: Paths) -> None:
        def merged(old: Json) -> Json:
            differs = any(paths.get(name, path) != path for name, path in (old or {}).items())
            if differs and (_has_twins(old) or _has_twins(paths)):
                raise LevadaError(
                    f"another run has just named the columns in {self._folder.path}. "
                    "Run this one again."
                )
            return paths | (old or {})

        if self._context.dry_run:
            return
        is_needed = self._beside or _has_twins(paths) or self._has_own_key()
        if is_needed and "if_absent" in self._storage.conditions:
            with _if_allowed():
                self._folder.swap(self._key, merged)
        with suppress(JobError):
            self._context.remember(self._hint, paths)
