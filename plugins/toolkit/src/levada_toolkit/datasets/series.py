"""Files that one job writes night after night, told apart by a date or `{uuid}` in their path."""

import glob
import re
from functools import partial

from levada.contract import Condition, Context, Entry, Storage, Stream
from levada_toolkit.datasets.encoding import Rows
from levada_toolkit.datasets.schema import Shaped, common_fields
from levada_toolkit.datasets.stored import StoredFiles
from levada_toolkit.files.dataset import pattern_of
from levada_toolkit.files.destination import PART, TABLE, UUID, Destination, file_name
from levada_toolkit.files.options import FileOptions
from levada_toolkit.files.publication import Publication
from levada_toolkit.files.typed import TypedFiles
from levada_toolkit.objects.client import Fault
from levada_toolkit.values import Location

# A day as a scheduler or a parameter spells it. It counts in a file's name, and in a partition's.
_DAY = re.compile(r"(?<!\d)20\d\d([-_.]?)[01]\d\1[0-3]\d(?:[-_T.: ]?\d\d){0,3}(?!\d)")
_DATE = "\0"
_SLOT = re.compile(r"(\0[^\0]*\0|\{uuid\}|\{part\})")


def _template(path: Location) -> str | None:
    """With each date between two NULs; None if the path is the same on every night."""
    *folders, name = pattern_of(path, lambda text: f"{_DATE}{text}{_DATE}").split("/")
    template = "/".join([*folders, name])
    if _DATE in template or UUID in template:
        return template
    marked = partial(_DAY.sub, lambda day: f"{_DATE}{day[0]}{_DATE}")
    template = "/".join(
        [*(marked(each) if "=" in each else each for each in folders), marked(name)]
    )
    return template if _DATE in template else None


def _shape(slot: str) -> str:
    if slot in (UUID, PART):
        return "[0-9a-f_]{36}" if slot == UUID else r"\d+"
    words = re.split(r"(\d+|[A-Za-z]+)", slot.strip(_DATE))
    return "".join(
        r"\d+" if w.isdigit() else "[A-Za-z]+" if w.isalpha() else re.escape(w) for w in words
    )


def _earlier(context: Context, storage: Storage, template: str) -> list[Entry]:
    pieces = list(enumerate(_SLOT.split(template)))
    wide = "".join(
        re.sub("[^/]+", "*", each) if at % 2 else glob.escape(each) for at, each in pieces
    )
    exact = "".join(_shape(each) if at % 2 else re.escape(each) for at, each in pieces)
    try:
        found = storage.find(context, re.sub(r"\*\*+", "*", wide))
    except Fault as fault:
        if fault.status != 403:
            raise
        context.warn("The earlier files may not be listed, so their types are not known.")
        return []
    return [entry for entry in found if re.fullmatch(exact, entry.path)]


def in_series(
    writer: FileOptions, publication: Publication, own: Destination, stream: Stream
) -> Stream:
    """The stream in the earlier files' types. Those that need a wider one are staged anew."""
    if not isinstance(writer, TypedFiles) or not (template := _template(writer.path)):
        return stream
    context, storage = publication.context, own.storage
    template = template.replace(TABLE, file_name(stream.table))
    replaced = re.escape(own.template.replace(TABLE, file_name(stream.table)))
    replaced = replaced.replace(re.escape(PART), r"\d+")
    if writer.replace_prefix:
        replaced += f"|{re.escape(writer.replace_prefix)}.*"
    entries = [
        e for e in _earlier(context, storage, template) if not re.fullmatch(replaced, e.path)
    ]
    stored, evolves = StoredFiles(writer, context, storage), writer.schema_changes == "evolve"
    known = common_fields(stored.fields(entries).values())
    shaped = Shaped(
        context, stream, re.sub(r"\0[^\0]*\0", "*", template), writer, may_retype=evolves
    )
    shaped.plan(known, [], writer.schema_changes)
    for entry in sorted(stored.narrower(entries, shaped.schema if evolves else ())):
        staged = publication.stage(
            Destination(entry.path, storage, Condition("overwrite"), False), ""
        )
        batches = partial(stored.batches, entry, list(shaped.schema))
        writer.encode(context, Rows(shaped, shaped.schema, batches, None, False), staged.file)
        staged.finish(None)
        staged.is_rewrite = True
    return shaped
