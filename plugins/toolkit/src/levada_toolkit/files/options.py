"""The options of every file writer, and the rules that they must keep."""

import os
import re
from typing import IO, Any, ClassVar, Literal

from attrs import frozen

from levada.contract import Context, StateKeeper, Stream
from levada.errors import Problem
from levada.options import option
from levada.registry import registry
from levada_toolkit import installed
from levada_toolkit.files.compression import compression_of, extension_of
from levada_toolkit.files.destination import PART, STANDARD_OUTPUT, TABLE, UUID
from levada_toolkit.values import Location

_FIELD = re.compile(r"(?<!\$)\{(?!(?:table|part|uuid)\})([^\W\d][\w. ]*)\}")
_FOR_ONE_FILE = ("if_etag", "if_generation", "idempotency_key", "manifest")


@frozen
class FileOptions(StateKeeper):
    extensions: ClassVar[tuple[str, ...]] = ()  # Of a data set's files; the first is the default.
    path: Location = option(
        help="A file or URL, which may hold `{table}`, `{part}`, `{uuid}`; `-` is standard output."
    )
    storage: dict[str, Any] = option({}, help="Options of the path's storage.")
    if_absent: bool = option(
        False, help="Write only if there is no such file yet; the default for objects."
    )
    if_etag: str | None = option(None, help="Replace exactly the object with this ETag.")
    if_generation: int | None = option(
        None, help="Replace exactly the object of this generation.", minimum=0
    )
    overwrite: bool = option(
        False, help="Replace the file; an object, only if it is as the run first saw it."
    )
    idempotency_key: str | None = option(
        None, help="Names this write, so that repeating it changes no object."
    )
    max_file_mb: float | None = option(
        None, help="Split into files of at most this size, numbered by `{part}`.", minimum=1e-6
    )
    manifest: Location | None = option(
        None, help="A JSON file, written last, that lists the files and their rows."
    )
    replace_prefix: Location | None = option(
        None, help="Once the output is in place, remove older files whose path starts so."
    )
    if_no_prefix: Location | None = option(None, help="Write only if no file's path starts so.")

    partition_by: list[str] = option(
        [], help="Make `path` a folder, with a subfolder like `year=2026` for each value of these."
    )
    mode: Literal["append", "replace"] | None = option(
        None, help="What to do with a data set that has files."
    )
    replace_by: list[str] = option([], help="Replace only rows with this load's values of these.")
    allow_empty: bool = option(False, help="Let `replace` succeed with no rows.")
    schema_changes: Literal["add_columns", "evolve", "fail"] = option(
        "add_columns", help="Add new columns; also widen types that are too narrow; or do neither."
    )

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        """Write one table, or one part of it, as a whole file. `file` stays open."""
        raise NotImplementedError

    @property
    def is_dataset(self) -> bool:
        """Whether `path` is a folder, whose files Levada names."""
        is_folder = self.path.endswith("/") and (self.mode or self.tables or self.replace_by)
        return bool(self.partition_by or is_folder)

    @property
    def replaces(self) -> bool:
        return self.mode == "replace" or self.overwrite

    @property
    def part_format(self) -> str:
        """The extension of a data set's files. A folder such as `orders.tsv.gz` chooses it."""
        known = self.extensions or self._claimed()
        return named if (named := extension_of(self.path.rstrip("/"))) in known else known[0]

    @property
    def part_suffix(self) -> str:
        return ".".join(filter(None, (self.part_format, compression_of(self.path.rstrip("/")))))

    def _claimed(self) -> list[str]:
        module, entries = type(self).__module__, registry().entries
        claims = installed.claims("writer", "extension").items()
        found = ((each, entries["writer", name]) for each, names in claims for name in names)
        return [each for each, own in found if own and own[0].module == module] or ["data"]

    def _given(self, *names: str) -> list[str]:
        values = {name: getattr(self, name) for name in names}
        return [name for name, value in values.items() if value is not None and value is not False]

    def _path_problems(self) -> list[Problem]:
        problems = []
        if (slot := _FIELD.search(self.path)) and (
            "=" + slot[0] in self.path or not os.path.isdir(self.path[: slot.end()])
        ):
            message = (
                f"{slot[0]} is not filled in from the records. For a folder for each value, "
                f"name the folder above in `path`, and set `partition_by: [{slot[1]}]`."
            )
            problems.append(Problem(message, ("path",)))
        if self.if_absent and self.mode:
            problems.append(Problem("cannot be combined with `if_absent`.", ("mode",)))
        return problems

    def _dataset_problems(self, context: Context, is_typed: bool) -> list[Problem]:
        keys = [name.strip().casefold() for name in self.partition_by]
        in_files = [name for name in self.replace_by if name.strip().casefold() not in keys]
        others = self._given(*_FOR_ONE_FILE, "replace_prefix", "if_no_prefix")
        rules = (
            (self.path == STANDARD_OUTPUT, "path", "must name a folder, to hold partitions."),
            (PART in self.path, "path", f"names a data set's folder, so it cannot hold {PART}."),
            (len(set(keys)) < len(keys), "partition_by", "names a field twice."),
            (self.replace_by and not self.replaces, "replace_by", "needs `mode: replace`."),
            (
                in_files and not is_typed,
                "replace_by",
                "in this format it replaces whole folders, so its fields must be in "
                "`partition_by` too. Parquet can replace by any field.",
            ),
            (self.overwrite and self.mode == "append", "overwrite", "means `mode: replace`."),
            (
                self.replaces and not self.replace_by and context.load == "delta",
                "mode",
                "`replace` would overwrite the whole data set with only the new records of an "
                "incremental read. Use append, or set `replace_by`.",
            ),
            (
                any("path" in changes for changes in self.tables.values()),
                "tables",
                f"the tables of a data set commit together, so they share a `path` with {TABLE}.",
            ),
            *((True, name, "is for single files. A data set has `mode`.") for name in others),
        )
        return [Problem(message, (name,)) for broken, name, message in rules if broken]

    def _layout_problems(self) -> list[Problem]:
        manifest = self.manifest or ""
        rules = (
            (
                self.path.endswith("/"),
                "path",
                "names a folder. Add the file's name, or set `partition_by` or `mode`.",
            ),
            (
                self.mode == "append",
                "mode",
                "a file is written whole, so its only mode is replace, not append. "
                "A folder, as in `out/`, can gain files.",
            ),
            (bool(self.replace_by), "replace_by", "needs `partition_by`, or a folder as `path`."),
            (
                self.max_file_mb is not None and PART not in self.path,
                "max_file_mb",
                f"needs {PART} in the path, as in orders-{PART}.csv.",
            ),
            *(
                (not self.path.startswith(getattr(self, name)), name, "must be a start of `path`.")
                for name in self._given("replace_prefix", "if_no_prefix")
            ),
            (manifest == self.path, "manifest", "is the same file as `path`."),
            (
                TABLE in manifest or PART in manifest or manifest.endswith("/"),
                "manifest",
                f"must name one file, without {TABLE} or {PART}.",
            ),
        )
        return [Problem(message, (name,)) for broken, name, message in rules if broken]

    def _incremental_problems(self) -> list[Problem]:
        fixed = (
            "an incremental job would overwrite its earlier records at this fixed path. "
            "Put the time in it, as in orders-(%now|%Y%m%d-%H%M%S%).csv."
        )
        replaces = "an incremental job only adds files, so it cannot replace a version."
        paths = {"path": self.path, "manifest": self.manifest}
        return [
            Problem(fixed, (name,))
            for name, path in paths.items()
            if path and path != STANDARD_OUTPUT and not (path.values or UUID in path)
        ] + [
            Problem(replaces, (name,))
            for name in self._given("if_etag", "if_generation", "replace_prefix")
        ]
