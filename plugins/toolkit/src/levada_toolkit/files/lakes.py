"""Folders as Spark, Hive and table formats lay them out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import unquote

from levada.contract import Context, Entry, Storage
from levada.errors import LevadaError
from levada_toolkit.columns import match_name
from levada_toolkit.patterns import lazy

NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = lazy(r"([^\s=][^=]*)(?<!\s)=(.*)", re.DOTALL)
_BOOKKEEPING = lazy(
    r"(^|/)(_temporary|_delta_log|_spark_metadata|_impala_insert_staging|__MACOSX)/"
    r"|(^|/)_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)$"
)
# Such a folder keeps files whose rows were deleted, or never committed. Only its log tells which.
TABLE_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "metadata": "an Iceberg table",
}
_LOG_FILE = lazy(
    r"(?:^|/)(?:(_delta_log|\.hoodie|_spark_metadata)/|(metadata)/[^/]*\.metadata\.json(\.gz)?$)"
)


def is_bookkeeping(path: str) -> bool:
    """Whether a file is a writer's marker, log or unfinished work. `path` is below the folder."""
    return "_" in path and _BOOKKEEPING.search(path) is not None


def flat_name(name: str, fields: Sequence[str]) -> str | None:
    """The field that an option names. `address.city` is also the flattened `address__city`."""
    return match_name(name, fields) or match_name(name.replace(".", "__"), fields)


def partitions_of(path: str) -> dict[str, str | None]:
    """The values that the folders of a path give, as `year=2025/a.csv` gives a year."""
    found = filter(None, map(_PARTITION.fullmatch, path.split("/")[:-1]))
    return {unquote(pair[1]): None if pair[2] == NULL else _decoded(pair[2]) for pair in found}


def _decoded(value: str) -> str:
    try:
        return unquote(value, errors="strict")
    except UnicodeDecodeError:  # No writer encoded this, so its percent sign is one.
        return value


def table_root(path: str) -> str:
    """The folder, ending in a slash, that would hold the log of this data file's table."""
    folders = path.split("/")[:-1]
    while folders and _PARTITION.fullmatch(folders[-1]):
        folders.pop()
    return "".join(f"{folder}/" for folder in folders)


@contextmanager
def if_allowed() -> Iterator[None]:
    """The right to list may end at the given path. A store that fails has given no answer."""
    try:
        yield
    except LevadaError as error:
        if getattr(error, "is_transient", False):
            raise


def logs_at(context: Context, storage: Storage, root: str) -> Iterator[str]:
    """The files of the log of any table that keeps its data in this `table_root`."""
    logs = [f"{root}{log}/" for log in TABLE_LOGS if log != "metadata"]
    if root.endswith("/data/"):
        logs.append(f"{root.removesuffix('data/')}metadata/")
    for log in logs:
        found: Sequence[Entry] = ()
        with if_allowed():
            found = storage.find(context, log)
        yield from (entry.path[len(table_root(log[:-1])) :] for entry in found)


def refuse_tables(paths: Iterable[str], place: str, to_write: bool = False) -> None:
    """Raises LevadaError if one of the files is part of a table's log."""
    for path in paths:
        if log := _LOG_FILE.search(path):
            reader = {"_delta_log": "delta", "metadata": "iceberg"}.get(log[1] or log[2])
            verb = "write" if to_write else "read"
            cure = reader and f"Use `{verb}: {reader}`, of the extra `levada[{reader}]`."
            if to_write:
                raise LevadaError(
                    f"{place} holds {TABLE_LOGS[log[1] or log[2]]}, whose files change only "
                    f"through its log. {cure or 'Name another folder.'}"
                )
            raise LevadaError(
                f"{place} holds {TABLE_LOGS[log[1] or log[2]]}, whose files may keep rows that "
                "were deleted or never committed. "
                f"{cure or 'Export the table with a program that reads its log.'} "
                "To read the files as they are, set `path_regex`, as to `.*\\.parquet`."
            )
