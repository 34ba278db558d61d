"""A table's `_delta_log`. deltalake reads it from a local folder, so it needs no credentials."""

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from levada.contract import Entry
from levada.errors import InDoubt, LevadaError
from levada_toolkit.lake import Conflict, Files
from levada_toolkit.threads import ordered_map
from levada_toolkit.values import scheme_of

LOG = "_delta_log/"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[\w-]+)?\.(?:parquet|json)")


@contextmanager
def explained(name: str) -> Iterator[None]:
    """deltalake raises plain exceptions, and a panic that is not even one."""
    try:
        yield
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"
        if isinstance(error, LevadaError) or not (is_panic or isinstance(error, Exception)):
            raise
        raise LevadaError(f"{name} cannot be read: {str(error).strip().splitlines()[0]}") from error


class Log:
    """As it was listed at one moment."""

    def __init__(self, store: Files, root: str) -> None:
        self._store, self._root = store, root
        found = store.within(root + LOG)
        self._entries = {entry.path.removeprefix(root + LOG): entry for entry in found}
        commits = filter(None, map(_COMMIT.fullmatch, self._entries))
        self.commits = {int(name[1]): self._entries[name[0]] for name in commits}
        parts = Counter(n.groups() for n in map(_CHECKPOINT.fullmatch, self._entries) if n)
        self._checkpoints = {int(v) for (v, of), count in parts.items() if count >= int(of or 1)}
        self.last = max((*self.commits, *self._checkpoints), default=-1)

    @property
    def first(self) -> int:
        """The oldest version that can still be read."""
        return 0 if 0 in self.commits else min(self._checkpoints, default=0)

    def folder(self, number: int) -> Path:
        """A local table with what this version needs of the log."""
        if not scheme_of(self._root):
            return Path(self._root)
        context = self._store.context
        made = context.shared(
            ("delta log", self._root), lambda: tempfile.TemporaryDirectory(dir=context.folder())
        )
        start = max((each for each in self._checkpoints if each <= number), default=0)
        names = [
            name
            for name in self._entries
            if (_COMMIT.fullmatch(name) or _CHECKPOINT.fullmatch(name))
            and start <= int(name[:20]) <= number
        ]
        names += (name for name in self._entries if name.startswith("_sidecars/"))
        folder = Path(tempfile.mkdtemp(dir=made))
        self.fetch(folder, (self._entries[name] for name in names))
        return folder

    def fetch(self, folder: Path, entries: Iterable[Entry]) -> None:
        def copy(entry: Entry) -> None:
            path = (folder / entry.path.removeprefix(self._root)).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise LevadaError(f"{entry.path} lies outside its table.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with self._store.open(entry) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)

        if folder != Path(self._root):
            list(ordered_map(copy, entries, workers=8))

    def operations(self, after: int) -> Iterator[dict[str, Any]]:
        """The `commitInfo` of each later commit that the log still has."""
        later = (entry for number, entry in self.commits.items() if number > after)
        for content in ordered_map(self._store.read, later, workers=8):
            lines = (json.loads(line) for line in content.splitlines() if b'"commitInfo"' in line)
            yield from (line["commitInfo"] for line in lines if "commitInfo" in line)

    def append(self, actions: Iterable[dict[str, Any]]) -> None:
        """Commits the next version. Raises Conflict, or InDoubt."""
        taken = Conflict(f"other writers keep changing {self._root}. Run it again.")
        # The next number is also free in a table that was dropped, or whose log was cleaned up.
        now = Log(self._store, self._root)
        if (now.last, now.commits.get(now.last)) != (self.last, self.commits.get(self.last)):
            raise taken
        path = f"{self._root}{LOG}{self.last + 1:020}.json"
        lines = (json.dumps(action, separators=(",", ":")) + "\n" for action in actions)
        try:
            self._store.publish(path, "".join(lines).encode())
        except InDoubt:
            raise
        except LevadaError as error:
            if self._store.find(path):
                raise taken from error
            raise

    def checkpoint(self) -> None:
        """After `append`. Readers only gain time by it, so a failure is none of the load's."""
        from deltalake import DeltaTable

        with suppress(LevadaError), explained(self._root):
            number = self.last + 1
            folder = Log(self._store, self._root).folder(number)
            DeltaTable(folder, number).create_checkpoint()
            if folder != Path(self._root):
                name = f"{LOG}{number:020}.checkpoint.parquet"
                self._store.publish(self._root + name, (folder / name).read_bytes())
                pointer = f"{LOG}_last_checkpoint"
                self._store.remove(self._root + pointer)
                self._store.publish(self._root + pointer, (folder / pointer).read_bytes())
