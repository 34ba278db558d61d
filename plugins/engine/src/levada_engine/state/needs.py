"""A delta is not the whole: what each target needs of an incremental source."""

from collections.abc import Mapping

from levada.contract import Need, Reader, Writer
from levada.errors import JobError, Problem
from levada_engine.jobs.graph import Step, feeders, upstream
from levada_toolkit.bookmarks import BookmarkReader
from levada_toolkit.deletes import ChangeReader, DeletingWriter, KeyScanReader

# `row`: the new records. `table`: all go through the transforms, and the new ones are delivered.
# `all`: all are delivered, if any is new.
_STRICTER_LAST: tuple[Need, ...] = ("row", "table", "all")


def _is_looked_up(source: str, target: Step, steps: Mapping[str, Step]) -> bool:
    sides = (steps[link.step] for step in upstream(target, steps) for link in step.others)
    return any(step.name == source for side in sides for step in upstream(side, steps))


def transforms_between(source: str, step: Step, steps: Mapping[str, Step]) -> list[Step]:
    """In the job's order, the transforms through which a source's records reach a step."""
    fed = {source}
    for each in steps.values():
        if each.kind == "transform" and any(link.step in fed for link in each.sources):
            fed.add(each.name)
    return [each for each in feeders(step, steps) if each.name in fed and each.name != source]


def upserts(writer: Writer) -> bool:
    """Whether a record that is delivered again takes its own place."""
    return writer.upserts or not writer.takes_deltas


def is_log(reader: Reader) -> bool:
    return isinstance(reader, ChangeReader) and reader.gives_changes


def tells_deletes(reader: Reader) -> bool:
    """Whether an incremental reader can."""
    may_be_whole = isinstance(reader, BookmarkReader) and reader.may_be_whole
    return may_be_whole or is_log(reader) or isinstance(reader, KeyScanReader)


def mirrors(writer: Writer) -> bool:
    return isinstance(writer, DeletingWriter) and writer.mirrors


def needs_deletes(writer: Writer) -> bool:
    return isinstance(writer, DeletingWriter) and writer.needs_deletes


def refuse_blind(writer: Writer, source: str) -> None:
    """For an incremental source that cannot tell its deletes."""
    if isinstance(writer, DeletingWriter) and writer.needs_deletes and not writer.delete_when:
        message = (
            f'"{source}" is read incrementally and cannot list its keys, so no delete would be '
            "found. Leave out `incremental`, or set `delete_when` if it marks its deletes. With "
            "`delete_scope: none`, the rows that it has lost stay."
        )
        raise JobError(Problem(message, ("mode",)))


def need_of(source: str, target: Step, writer: Writer, steps: Mapping[str, Step]) -> Need:
    """Raises if the target would get some records again and again."""
    transforms = transforms_between(source, target, steps)
    needs: set[Need] = {step.component.depends_on for step in transforms} | {"row"}
    if _is_looked_up(source, target, steps):
        needs.add("table")
    need = max(needs, key=_STRICTER_LAST.index) if writer.takes_deltas else "all"
    if upserts(writer):
        return "row" if need == "row" else "all"
    if need == "all":
        step = next((s.name for s in transforms if s.component.depends_on == "all"), target.name)
        raise JobError(
            f'"{step}" needs all the records of "{source}", which is incremental, so each run '
            "would append the whole result again. Upsert it, or leave out `incremental` and "
            "replace it. To add fields from another step, use `lookup`."
        )
    return need


def refuse_mixture(writer: Writer, incremental: str, full: str) -> None:
    if not upserts(writer):
        raise JobError(
            f'"{incremental}" is incremental and "{full}" is not, so each run would append all of '
            f'"{full}" again. Make both incremental, or upsert.'
        )
