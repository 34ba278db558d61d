"""A script's limits and time zone, as a mapping's top-level keys."""

import re

from levada_dataworks.block import Block
from levada_dataworks.ends import Options, given

_FORMATS = {
    "datetimeFormat": "yyyy-MM-dd HH:mm:ss",
    "dateFormat": "yyyy-MM-dd",
    "timeFormat": "HH:mm:ss",
}
_STRATEGIES = ("Ignore", "Tolerance", "ZeroTolerance")


def errors(limit: Block, is_datax: bool) -> Options:
    record, share = limit.number("record", 0), limit.typed("percentage", float)
    # Only DataX is known to have no limit unasked. A blank `record` does ask for none.
    lenient = is_datax or "record" in limit.data or share is not None
    strategy = limit.word(
        "strategy", *_STRATEGIES, default="Ignore" if lenient else "ZeroTolerance"
    )
    limit.finish()
    if share is not None and not 0 <= share <= 1:
        raise limit.error("percentage", f"must be a fraction from 0 to 1, not {share:g}.")
    if strategy == "ZeroTolerance":
        return {"max_rejects": 0}
    if strategy == "Tolerance" and record is None and share is None:
        raise limit.error("record", "is required by the strategy Tolerance.")
    return {"max_rejects": record} | given({"max_reject_ratio": share if record is None else None})


def channels(speed: Block, core: Block) -> int | None:
    """In DataX, a total speed and a speed for each channel decide their number."""
    each = core.block("transport").block("channel").block("speed")
    rates = [(speed.typed(key, int) or 0, each.typed(key, int) or 0) for key in ("byte", "record")]
    counts = [max(total // one, 1) for total, one in rates if total > 0 and one > 0]
    return min(counts, default=None) or speed.number("concurrent", 1) or speed.number("channel", 1)


def megabytes_per_second(speed: Block, needs_throttle: bool) -> float | None:
    mbps = speed.typed("mbps", float) if speed.flag("throttle", not needs_throttle) else None
    rates = (mbps or 0, (speed.typed("byte", int) or 0) / 1e6)
    return min((rate for rate in rates if rate > 0), default=None)


def timezone(*owners: Block) -> str:
    """The zone of the first of these that has one in `common.column`."""
    columns = [owner.block("common").block("column") for owner in owners]
    for column in columns:
        for key, usual in _FORMATS.items():
            column.word(key, usual, default=usual)
        column.word("encoding", "utf-8", default="utf-8")
        column.raw("timeZone")
        if set(column.texts("extraFormats")) - {"yyyyMMdd"}:
            column.refuse("extraFormats", "a format other than yyyyMMdd")
        column.finish()
    for column in columns:
        if (name := column.text("timeZone")) is None:
            continue
        if offset := re.fullmatch(r"(?:GMT|UTC)?([-+]\d\d?)(:?00)?", name):
            return f"Etc/GMT{-int(offset[1]):+}"  # These names have the opposite sign.
        return "Asia/Shanghai" if name in ("PRC", "CTT") else name
    return "Etc/GMT-8"
