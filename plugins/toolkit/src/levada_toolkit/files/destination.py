"""Where a file writer's output goes, and on what condition."""

import glob
import hashlib
import json
import re
from typing import NamedTuple

from levada.contract import Condition, Context, Entry, Storage
from levada.errors import LevadaError
from levada_toolkit.files.dataset import Dataset
from levada_toolkit.values import scheme_of

TABLE = "{table}"
"""Stands for the table's name in a writer's path."""
PART = "{part}"
"""Stands for a file's number in a writer's path."""
STANDARD_OUTPUT = "-"
"""The path that means standard output."""
UUID = "{uuid}"
"""Stands for an id of the run in a writer's path."""
_SLOT = re.compile(r"\{table\}|\{part\}")
# With "%" among them, two names never become one.
_UNSAFE = re.compile(r'^\.|[\x00-\x1f\x7f%/\\:*?"<>|]')


def file_name(table: str) -> str:
    """A table's name as one part of a path."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", table)


def with_run(path: str, context: Context) -> str:
    """`{uuid}` is new for each run, and the same when that run is resumed."""
    if UUID not in path:
        return path
    from uuid import NAMESPACE_URL, uuid5

    return path.replace(UUID, str(uuid5(NAMESPACE_URL, context.run)).replace("-", "_"))


class Prefix(NamedTuple):
    """The files whose path starts alike. A local folder is no file, so it is not entered."""

    start: str
    storage: Storage

    def find(self, context: Context) -> list[Entry]:
        ends = ("*", "*/**") if scheme_of(self.start) else ("*",)
        patterns = (glob.escape(self.start) + end for end in ends)
        return [entry for pattern in patterns for entry in self.storage.find(context, pattern)]


class Destination(NamedTuple):
    """A path that may hold `{table}` and `{part}`, with the condition that the job states."""

    template: str
    storage: Storage
    stated: Condition
    is_delta: bool
    is_manifest: bool = False
    dataset: Dataset | None = None  # If the files commit with an incremental job's state.
    has_uuid: bool = False  # Whether no other run has its paths.

    def fill(self, table: str, part: int = 1) -> str:
        values = {TABLE: file_name(table), PART: f"{part:05}"}
        return _SLOT.sub(lambda match: values[match[0]], self.template)

    @property
    def keyed(self) -> bool:
        """Whether the storage can tell a repeated write from a conflicting one."""
        return "idempotency_key" in self.storage.conditions

    def find(self, context: Context, table: str | None = None) -> dict[str, str | None]:
        """The versions of the files that may be this destination's, by path."""
        pattern = self.template
        if _SLOT.search(pattern):
            values = {PART: "*", TABLE: "*" if table is None else glob.escape(file_name(table))}
            pattern = _SLOT.sub(lambda match: values[match[0]], glob.escape(pattern))
            pattern = re.sub(r"\*\*+", "*", pattern)
        try:
            return {entry.path: entry.version for entry in self.storage.find(context, pattern)}
        except LevadaError as fault:
            # S3's word for "absent", to one who may not list. The write can then only create.
            if getattr(fault, "status", None) == 403 and not _SLOT.search(self.template):
                return {}
            raise

    @property
    def kind(self) -> str | None:
        """The condition in force; None replaces whatever is there."""
        if self.template == STANDARD_OUTPUT:
            return None
        if self.is_delta:
            return "if_absent"
        kind = self.stated.kind
        if self.is_manifest and kind in ("if_etag", "if_generation"):  # Those name the data file.
            kind = "overwrite"
        return kind or ("if_absent" if self.keyed else None)

    def key(self, context: Context, path: str) -> str:
        """The job's idempotency key, or one that only a repeat of this write would have."""
        if self.stated.idempotency_key or not self.keyed:
            return self.stated.idempotency_key
        kind = "if_absent" if self.is_delta else self.stated.kind or "if_absent"
        version = context.run if kind == "overwrite" else (self.stated.version or "").strip('"')
        facts = [context.job, path, dict(context.params), kind, version]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
