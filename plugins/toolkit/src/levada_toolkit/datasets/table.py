"""What one table's records change in a data set: new files, rewritten ones and replaced ones."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial

import pyarrow as pa

from levada.contract import Entry, Stream
from levada.errors import JobError, LevadaError, Problem, suggest
from levada_toolkit.columns import Column, kind_of, match_name, meta_of
from levada_toolkit.columns.inference import verdict_of
from levada_toolkit.datasets.encoding import Batches, Encode, Part, Rows
from levada_toolkit.datasets.folders import Folders, Key, found_field, spelled, typed
from levada_toolkit.datasets.grouping import Groups, distinct_rows
from levada_toolkit.datasets.layout import Contents, Layout
from levada_toolkit.datasets.load import DatasetLoad
from levada_toolkit.datasets.schema import Shaped, common_fields, is_same, roomy
from levada_toolkit.datasets.stored import StoredFiles
from levada_toolkit.direct import keep_rows
from levada_toolkit.files.lakes import flat_name
from levada_toolkit.files.options import FileOptions
from levada_toolkit.files.parts import write_parts
from levada_toolkit.files.typed import TypedFiles
from levada_toolkit.fit import OWN_TYPE
from levada_toolkit.forms import as_json
from levada_toolkit.nesting import Nesting
from levada_toolkit.streams import scratch_file
from levada_toolkit.threads import ordered_map

_NOWHERE = -1
_OWN = "\0own "  # Begins the name of a partition field's JSON, if the files need that too.
_EMPTY = "Spark cannot read a partition of empty text. For Spark, make such values null."
_HIDDEN = "Give Arrow or pandas `ignore_prefixes=['_levada']`, or rename the field."


class TableLoad:
    def __init__(self, writer: FileOptions, encode: Encode, load: DatasetLoad, root: str) -> None:
        self._encode = encode
        self._writer, self._load, self._context, self.root = writer, load, load.context, root
        self._stored = StoredFiles(writer, load.context, load.log.folder.storage)
        self._typed = writer if isinstance(writer, TypedFiles) else None
        self._is_whole = writer.replaces and not writer.replace_by
        self._keys: list[str] = []  # The partition columns, and those of `replace_by`.
        self._by: list[str] = []
        self._replaced = set[Key]()
        self._rewritten: list[Entry] = []
        self._widened: list[str] = []
        self._folder = str(load.context.folder())
        self._require_alone()
        self._look()

    def _require_alone(self) -> None:
        context, own = self._context, (self._context.step, self._writer.replaces)
        step, replaces = context.shared(
            ("set", self.root), lambda: nullcontext(own), whole_run=True
        )
        if step != context.step and (replaces or self._writer.replaces):
            raise LevadaError(
                f'the steps "{step}" and "{context.step}" both write {self.root}, and one would '
                "replace the other's rows. Join their records with `union`."
            )

    def _look(self) -> None:
        context, log, writer = self._context, self._load.log, self._writer
        look = partial(Contents.of, context, log.folder.storage, self.root, writer.part_format)
        self.number, self._contents = log.steady(look)
        for marker in self._contents.notes.unfinished:
            if not log.has(marker.rpartition("-")[2]):
                raise LevadaError(
                    f"{self.root} has a load that is only partly in place, from a job that spells "
                    "its path in another way. Let that job end, or run it again."
                )
        if not self._contents.files or writer.replaces:
            return
        if context.load == "refresh":
            raise JobError(
                f"a full refresh would append every record to {self.root} a second time. "
                "Remove the folder first."
            )
        if not writer.mode and (context.load == "full" or writer.if_absent):
            raise LevadaError(
                f"{self.root} already has files. Choose a `mode`: append adds to them, and "
                "replace swaps all of them, or some with `replace_by`."
            )

    def _known(self) -> Layout:
        """Of a folder that another program wrote, the files and their paths tell."""
        files, layout = self._contents.files, self._contents.layout
        if layout or not files:
            return layout or Layout()
        names = list(next(iter(files.values())))
        own = [found_field(name, {each.get(name) for each in files.values()}) for name in names]
        inside = common_fields(self._stored.fields(list(files)).values())
        inside = [field for field in inside if not match_name(field.name, names)]
        return Layout([*inside, *map(roomy, own)], names)

    def write(self, stream: Stream) -> None:
        writer, known, log = self._writer, self._known(), self._load.log
        columns = [field.name for field in known.fields]
        nesting = Nesting(stream, columns, partial(log.read, stream.table))
        nesting.keep_names()
        nesting.save(partial(log.stage, stream.table))
        if stream.rows is None and not self._typed:  # Its encoder may reject rows long after.
            with closing(stream.scan([])) as spooled:  # type: ignore[type-var]
                next(spooled, None)
        if self._contents.files and not writer.replaces:
            keep_rows(stream)
        wanted = (*writer.partition_by, *writer.replace_by)
        if stream.rows == 0 and not all(flat_name(name, stream.schema.names) for name in wanted):
            self.layout = known
            self._end(0)
            return
        keys = _found(stream, writer.partition_by, "partition_by")
        by = _found(stream, writer.replace_by, "replace_by")
        stream.fit(dict.fromkeys(keys, OWN_TYPE))
        _require_plain(stream.schema, keys, by)
        changes = writer.schema_changes
        anew = self._is_whole and changes != "fail"
        shaped = Shaped(self._context, stream, self.root, self._typed, nesting.are_twins)
        shaped.plan(known.fields, keys, "evolve" if anew else changes, anew, {*keys, *by})
        self._keys, self._by = ([shaped.names[name] for name in each] for each in (keys, by))
        self.layout = Layout(list(shaped.schema), self._keys)
        self._require_same_folders()
        for name in (name for name in self._keys if name.startswith("_")):
            self._context.warn(f'{self.root}: Arrow skips the folders of "{name}". {_HIDDEN}')
        # JSON has no columns, so there a field that is missing stays so.
        absent = shaped.missing if writer.form in ("json", "sparse") else []
        for key in keys if writer.form in ("json", "sparse") else ():
            if _is_respelt(stream, key, shaped.schema.field(name := shaped.names[key])):
                stream.derived[_OWN + name] = partial(_json_of, key)
        left_out = [name for name in (*self._keys, *absent) if _OWN + name not in stream.derived]
        self._schema = pa.schema(
            pa.field(f.name, pa.string()) if _OWN + f.name in stream.derived else f
            for f in shaped.schema
            if f.name not in left_out
        )
        self._widened = [name for name in shaped.widened if name not in self._keys]
        self._end(self._write_groups(shaped))
        self._rewrite(shaped)

    def _end(self, rows: int) -> None:
        replaces = self._writer.replaces and self._contents.files and self._context.load != "delta"
        if replaces and not (rows or self._writer.allow_empty):
            raise LevadaError(
                f"there are no rows to replace those of {self.root} with. "
                "If that is expected, set `allow_empty: true`."
            )
        self._is_idle = not rows and not (self._is_whole and self._contents.files)
        if not self._is_idle:
            self._load.tables[self.root] = self

    def _require_same_folders(self) -> None:
        for entry, values in {} if self._is_whole else self._contents.files.items():
            if list(values) != self._keys:
                has, wanted = (", ".join(each) or "nothing" for each in (values, self._keys))
                raise LevadaError(
                    f"{entry.path} is partitioned by {has}, and this job partitions by {wanted}. "
                    "Set `partition_by` to match, or replace the whole data set."
                )

    def _partitions(self) -> dict[Entry, Key]:
        """Of the files that are there, as this load would spell them."""
        files, columns = self._contents.files, []
        for field in map(pa.schema(self.layout.fields).field, self._keys):
            texts = list({each.get(field.name) for each in files.values()})
            values = typed(field, texts)
            own = dict(zip(texts, texts if values is None else spelled(values), strict=True))
            columns.append([own[each.get(field.name)] for each in files.values()])
        return {entry: tuple(each[row] for each in columns) for row, entry in enumerate(files)}

    def _folder_of(self, entry: Entry) -> str:
        return entry.path[len(self.root) : entry.path.rfind("/") + 1]

    def _numbered(self, stream: Shaped, places: list[tuple[Key, str]]) -> Iterator[pa.RecordBatch]:
        """With its partition's number in `places` before each row."""
        there = {} if self._is_whole else self._partitions()
        folders = Folders(
            self.root, self._keys, ((k, self._folder_of(e)) for e, k in there.items())
        )
        numbers, refused, first = dict[Key, int](), dict[Key, str](), 0

        def number(key: Key) -> int:
            if key not in numbers:
                try:
                    places.append((key, folders.of(key)))
                    numbers[key] = len(places) - 1
                    if "" in key:
                        self._context.warn(f"{self.root}: {_EMPTY}")
                except LevadaError as error:
                    numbers[key], refused[key] = _NOWHERE, str(error)
            return numbers[key]

        for batch in stream:
            indexes, keys = keys_of(batch, self._keys)
            own = list(map(number, keys))
            names = [_OWN + n if _OWN + n in stream.derived else n for n in self._schema.names]
            rows = batch.select(names).rename_columns(self._schema.names)
            rows = rows.add_column(0, "", pa.array(own, pa.int32()).take(indexes))
            if not self._typed:
                rows = rows.append_column("", pa.arange(first, first + len(batch)))
            if _NOWHERE in own:
                named = enumerate(map(keys.__getitem__, indexes.to_pylist()), first)
                stream.reject({row: refused[key] for row, key in named if key in refused})
                kept = pa.array([each != _NOWHERE for each in own]).take(indexes)
                rows, batch = rows.filter(kept), batch.filter(kept)
            if self._by and self._typed:
                self._replaced.update(keys_of(batch, self._by)[1])
            first += len(indexes)
            yield rows

    def _write_groups(self, stream: Shaped) -> int:
        places, written = list[tuple[Key, str]](), 0
        with scratch_file(self._context) as spill:
            groups = Groups(spill, self._numbered(stream, places))

            def encoded(share: list[int]) -> list[tuple[int, Part]]:
                return [
                    (group, part)
                    for group, batches in groups.of(share)
                    for part in self._parts(
                        stream, partial(_unnumbered, batches), groups.rows[group]
                    )
                ]

            with closing(ordered_map(encoded, groups.shares())) as shares:
                for group, part in (each for share in shares for each in share):
                    key, folder = places[group]
                    written += self._add(folder, part)
                    if self._by and part.rows and not self._typed:
                        self._replaced.add(tuple(key[self._keys.index(n)] for n in self._by))
        return written

    def _add(self, folder: str, part: Part) -> int:
        self._load.add(self.root, folder, self._writer.part_suffix, part)
        return part.rows

    def _parts(self, stream: Stream, batches: Batches, count: int | None) -> list[Part]:
        context, writer, parts = self._context, self._writer, list[Part]()
        rows = Rows(stream, self._schema, batches, count, numbered=not self._typed)
        context.sleep(0)

        def stage(_: int) -> Part:
            parts.append(Part(self._folder, writer.part_suffix))
            return parts[-1]

        if writer.max_file_mb is None:
            self._encode(context, rows, stage(1).file)
            parts[0].finish(rows.kept)
        else:
            unstage, limit = lambda _: parts.pop().discard(), writer.max_file_mb * 1e6
            write_parts(context, stage, unstage, rows, self._encode, limit)
        return parts

    def _touched(self) -> tuple[list[Entry], list[Entry]]:
        """The files whose rows are all replaced, and those that may hold some that are."""
        if not self._by:
            return list(self._contents.files) if self._is_whole else [], []
        shared = [(self._keys.index(n), at) for at, n in enumerate(self._by) if n in self._keys]
        hit = {tuple(key[at] for _, at in shared) for key in self._replaced}
        found = [e for e, k in self._partitions().items() if tuple(k[i] for i, _ in shared) in hit]
        return (found, []) if len(shared) == len(self._by) else ([], found)

    def _looked_into(self) -> set[Entry]:
        gone, mixed = self._touched()
        return set(self._contents.files).difference(gone) if self._widened else set(mixed)

    def _rewrite(self, stream: Stream) -> None:
        """Files that lose some rows, or hold a column in its narrower type."""
        if self._is_idle or not (entries := sorted(self._looked_into())):
            return
        mixed, partitions = set(self._touched()[1]), self._partitions()
        narrow = self._stored.narrower(entries, map(self._schema.field, self._widened))
        inside = [field for field in self._schema if field.name in self._by]

        def kept(entry: Entry, batch: pa.RecordBatch) -> pa.Array:
            indexes, keys = keys_of(batch, names := [field.name for field in inside])
            folder = dict(zip(self._keys, partitions[entry], strict=True))
            rows = (folder | dict(zip(names, key, strict=True)) for key in keys)
            stays = [tuple(map(row.get, self._by)) not in self._replaced for row in rows]
            return pa.array(stays, pa.bool_()).take(indexes)

        def remaining(entry: Entry) -> Iterator[pa.RecordBatch]:
            for batch in self._stored.batches(entry, list(self._schema)):
                yield batch.filter(kept(entry, batch)) if entry in mixed else batch

        for entry in entries:
            looks = self._stored.batches(entry, inside, narrow=True) if entry in mixed else ()
            if entry in narrow or any(kept(entry, batch).false_count for batch in looks):
                self._rewritten.append(entry)
                for part in self._parts(stream, partial(remaining, entry), None):
                    self._add(self._folder_of(entry), part)

    def look_again(self) -> None:
        before, known = self._looked_into(), self._contents.layout
        self._look()
        self._require_same_folders()
        theirs = self._contents.layout
        ours = {field.name: field for field in self.layout.fields}
        others = [] if self._is_whole or not theirs or theirs == known else theirs.fields
        fixed = (f for f in others if f.name in ours and (self._typed or f.name in self._keys))
        if before != self._looked_into() or not all(is_same(f, ours[f.name]) for f in fixed):
            raise LevadaError(f"another run has just changed {self.root}. Run this one again.")
        filled = {f.name: f for f in others if f.name not in ours or meta_of(ours[f.name]).empty}
        self.layout = self.layout._replace(fields=list((ours | filled).values()))

    def outcome(self) -> tuple[Layout | None, list[str]]:
        notes, old = self._contents.notes, self._contents.layout
        is_new = not old or old.dumps() != self.layout.dumps()
        gone = (*self._touched()[0], *self._rewritten, *notes.layouts[: None if is_new else -1])
        return self.layout if is_new else None, [*(e.path for e in gone), *notes.unfinished]


def keys_of(batch: pa.RecordBatch, names: Sequence[str]) -> tuple[pa.Array, list[Key]]:
    """The distinct values of some columns, after each row's index among them."""
    if not names:
        return pa.repeat(0, len(batch)), [()]
    indexes, distinct = distinct_rows([batch[name] for name in names])
    return indexes, list(zip(*map(spelled, distinct), strict=True))


def _is_respelt(stream: Stream, key: str, folder: pa.Field) -> bool:
    """Whether a folder would give back other JSON: "1" for 1, or an instant in another zone."""
    source = getattr(stream, "source_schema", stream.schema)
    meta = meta_of(source.field(key)) if key in source.names else None
    if not (meta and meta.form == "json" and meta.profile and meta.profile.kinds):
        return False
    kind = verdict_of(meta).kind
    is_mixed = kind == "text" and not meta.profile.kinds.isdisjoint(("number", "boolean"))
    is_alike = kind == kind_of(folder) or {kind, kind_of(folder)} == {"integer", "decimal"}
    return is_mixed or kind == "timestamp" or not is_alike


def _json_of(key: str, source: pa.RecordBatch) -> pa.Array:
    return as_json(Column(source.schema.field(key), source[key]))


def _unnumbered(batches: Batches) -> Iterator[pa.RecordBatch]:
    return (batch.remove_column(0) for batch in batches())


def _found(stream: Stream, names: Sequence[str], option: str) -> list[str]:
    found, fields = [], stream.schema.names
    for name in names:
        if not (own := flat_name(name, fields)):
            hint = suggest(name, fields, "Found")
            raise JobError(Problem(f'there is no field "{name}". {hint}', (option,)))
        found.append(own)
    return found


def _require_plain(schema: pa.Schema, keys: list[str], by: list[str]) -> None:
    for option, names in (("partition_by", keys), ("replace_by", by)):
        for field in map(schema.field, names):
            if (kind := kind_of(field)) == "json" or (kind == "binary" and names is keys):
                message = f'"{field.name}" holds {kind}, and only plain values can serve here.'
                raise JobError(Problem(message, (option,)))
    if len(keys) == len(schema):
        message = "names every field, so none is left for the files."
        raise JobError(Problem(message, ("partition_by",)))
