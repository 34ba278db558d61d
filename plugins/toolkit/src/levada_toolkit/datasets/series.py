"""Files that one job writes night after night, told apart by a date or `{uuid}` in their path."""

import glob
import re
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from levada.contract import Condition, Context, Entry, Json, Storage, Stream
from levada_toolkit.columns import match_name
from levada_toolkit.datasets.encoding import Rows
from levada_toolkit.datasets.layout import Layout
from levada_toolkit.datasets.names import SeriesNames
from levada_toolkit.datasets.schema import Shaped, common_fields
from levada_toolkit.datasets.stored import StoredFiles
from levada_toolkit.direct import await_types
from levada_toolkit.files.dataset import pattern_of
from levada_toolkit.files.destination import PART, TABLE, UUID, Destination, file_name
from levada_toolkit.files.options import FileOptions
from levada_toolkit.files.publication import Publication
from levada_toolkit.files.typed import TypedFiles
from levada_toolkit.nesting import Nesting
from levada_toolkit.objects.client import Fault
from levada_toolkit.values import Location

# A day as a scheduler or a parameter spells it. It counts in a file's name, and in a partition's.
_DAY = re.compile(r"(?<!\d)20\d\d([-_.]?)[01]\d\1[0-3]\d(?:[-_T.: ]?\d\d){0,3}(?!\d)")
_DATE = "\0"
_SLOT = re.compile(r"(\0[^\0]*\0|\{uuid\}|\{part\})")


def _marked(text: str) -> str:
    return f"{_DATE}{text}{_DATE}"


def template_of(path: Location) -> tuple[str, bool]:
    """With what varies between two NULs, and whether it is sure that the job makes it vary."""
    if _DATE in (template := pattern_of(path, _marked)) or UUID in template:
        return template, True
    template = pattern_of(path, _marked, lambda v: v.source == "param" and v.text.isdigit())
    *folders, name = template.split("/")

    def with_days(name: str) -> str:
        return name if _DATE in name else _DAY.sub(lambda day: _marked(day[0]), name)

    folders = [with_days(each) if "=" in each else each.replace(_DATE, "") for each in folders]
    return "/".join([*folders, with_days(name)]), False


def _is_alike(fields: list[pa.Field], names: list[str]) -> bool:
    shared = sum(match_name(field.name, names) is not None for field in fields)
    return shared * 2 >= min(len(fields), len(names))


def _shape(slot: str) -> str:
    if slot in (UUID, PART):
        return "[0-9a-f_]{36}" if slot == UUID else r"\d+"
    words = re.split(r"(\d+|[A-Za-z]+)", slot.strip(_DATE))
    return "".join(
        r"\d+" if w.isdigit() else "[A-Za-z]+" if w.isalpha() else re.escape(w) for w in words
    )


def earlier_files(context: Context, storage: Storage, template: str) -> list[Entry]:
    pieces = list(enumerate(_SLOT.split(template)))
    wide = "".join(
        re.sub("[^/]+", "*", each) if at % 2 else glob.escape(each) for at, each in pieces
    )
    exact = "".join(_shape(each) if at % 2 else re.escape(each) for at, each in pieces)
    found = storage.find(context, re.sub(r"\*\*+", "*", wide))
    matches = re.compile(exact).fullmatch
    return [entry for entry in found if matches(entry.path)]


def _is_replaced(path: str, own: str, prefix: str | None) -> bool:
    if prefix and path.startswith(prefix):
        return True
    if PART not in own:
        return path == own
    return bool(re.fullmatch(re.escape(own).replace(re.escape(PART), r"\d+"), path))


def is_series(path: Location) -> bool:
    template, is_sure = template_of(path)
    return is_sure or _DATE in template


def keep_names(
    writer: FileOptions,
    publication: Publication,
    storage: Storage,
    stream: Stream,
    columns: Sequence[str] = (),
) -> Nesting:
    """Each field keeps its column. Their record changes only if the files are published."""
    template = template_of(writer.path)[0]
    own = template.replace(TABLE, file_name(stream.table))
    earlier = partial(earlier_files, publication.context, storage, own)
    names = SeriesNames(writer, publication.context, storage, stream, template, earlier)
    nesting = Nesting(stream, columns, lambda _: names.get())
    nesting.keep_names()

    def put(_: str, state: Json) -> None:
        publication.records[stream.table] = partial(names.put, state, nesting.has_twins)

    nesting.save(put)
    return nesting


def in_series(
    writer: FileOptions, publication: Publication, own: Destination, stream: Stream
) -> Stream:
    """The stream in the earlier files' types. Those that need a wider one are staged anew."""
    template, is_sure = template_of(writer.path)
    if not (isinstance(writer, TypedFiles) and (is_sure or _DATE in template)):
        return stream
    context, storage = publication.context, own.storage
    template = template.replace(TABLE, file_name(stream.table))
    name = own.template.replace(TABLE, file_name(stream.table))
    stored, evolves = StoredFiles(writer, context, storage), writer.schema_changes == "evolve"
    where, entries, earlier, refusal = re.sub(r"\0[^\0]*\0", "*", template), [], {}, None
    try:
        found = earlier_files(context, storage, template)
        entries = [e for e in found if not _is_replaced(e.path, name, writer.replace_prefix)]
        earlier = stored.fields(entries[-1:])
        earlier = stored.fields(entries[:-1]) | earlier
    except Fault as fault:
        if fault.status not in (403, 409):  # The job may only write, or they are archived.
            raise
        await_types(stream)  # They are remembered at once.
        refusal, saved = fault, context.recall(f"types:{where}")
        earlier = earlier or ({Entry(where): list(Layout.loads(saved).fields)} if saved else {})
    kinds = {id(own): own for own in earlier.values()}
    if not is_sure:
        kinds = {at: own for at, own in kinds.items() if _is_alike(own, stream.schema.names)}
        entries = [entry for entry, own in earlier.items() if id(own) in kinds]
    if refusal and not kinds:
        context.note(f"Any earlier files cannot be read, so this run sets the types. {refusal}")
    known = common_fields(kinds.values())
    types = {field.name: field for field in known}
    if not evolves and any(f.type != types[f.name].type for own in kinds.values() for f in own):
        context.warn(
            "The earlier files differ in their types. `schema_changes: evolve` mends that."
        )
    nesting = keep_names(writer, publication, storage, stream, list(types))
    shaped = Shaped(context, stream, where, writer, nesting.are_twins, may_retype=evolves)
    shaped.plan(known, [], writer.schema_changes)
    if refusal:
        if evolves and shaped.widened:
            context.warn(f"The earlier files keep their narrower types. {refusal}")
        if not context.dry_run:
            context.remember(f"types:{where}", Layout(list(shaped.schema)).dumps())
        return shaped
    for entry in sorted(stored.narrower(entries, shaped.schema if evolves else ())):
        staged = publication.stage(
            Destination(entry.path, storage, Condition("overwrite"), False), ""
        )
        batches = partial(stored.batches, entry, list(shaped.schema))
        writer.encode(context, Rows(shaped, shaped.schema, batches, None, False), staged.file)
        staged.finish(None)
        staged.is_rewrite = True
    return shaped
