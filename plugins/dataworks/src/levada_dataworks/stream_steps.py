"""The `stream` reader and writer of a script."""

from levada_dataworks.block import Block
from levada_dataworks.ends import PLATFORM_KEYS, Options, Setting, Source, Target, given, type_of


def source(block: Block, setting: Setting) -> Source:
    columns = [_column(column) for column in block.blocks("column", shorthand="value")]
    count = block.number("sliceRecordCount", 1)
    block.finish(*PLATFORM_KEYS, "fieldDelimiter", "encoding", "datasource")
    if not columns and count is None:  # The placeholder that the platform's samples have.
        return Source([{"read": "stream"}], None)
    if not columns or count is None:
        raise block.error("sliceRecordCount" if columns else "column", "is required.")
    count *= (setting.channels or 1) if setting.is_datax else 1
    return Source([{"read": "stream", "columns": columns, "count": count}], len(columns))


def _column(column: Block) -> Options:
    value, bounds = column.literal("value"), column.text("random")
    kind = type_of(column)
    column.finish(*PLATFORM_KEYS, "name")
    if value is None and bounds is None:
        raise column.error("value", "is required, unless there is `random`.")
    return kind | ({"random": bounds} if bounds and not value else {"value": value})


def target(block: Block, setting: Setting) -> Target:
    folder, name = block.text("path"), block.text("fileName")
    null, prints = block.literal("nullFormat"), block.flag("print", True)
    step = {
        "write": "stream",
        "path": setting.local(f"{folder}/{name}") if folder and name else None,
        "delimiter": block.text("fieldDelimiter"),
        "null_value": null,
        "discard": None if prints or (folder and name) else True,
    }
    block.word("encoding", "utf-8", default="utf-8")
    block.finish(*PLATFORM_KEYS, "column", "datasource", "recordNumBeforeSleep", "sleepTime")
    return Target(given(step), {"to": "text"})
