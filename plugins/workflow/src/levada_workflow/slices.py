"""Spells out a `for_each` as slices."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from levada.errors import JobError, LevadaError
from levada.secrets import MASK
from levada_engine import StepReport, find_files
from levada_toolkit.file_reader import data_files
from levada_toolkit.globs import Glob
from levada_toolkit.values import Location, json_value
from levada_workflow.options import ForEach
from levada_workflow.parameters import Parameters

MAX_SLICES = 10_000
ENDS = ("dateMin", "dateMax")
_EXACT = "%Y-%m-%dT%H:%M:%S.%f%z"
_LAST_MOMENT = time.max.replace(fold=1)  # In some zones the hour before midnight comes twice.


class Slice(NamedTuple):
    value: Any
    params: dict[str, Any]


WHOLE = Slice(None, {})


def slices_of(for_each: ForEach | None, parameters: Parameters) -> list[Slice]:
    """For `files` it is one slice with the pattern, as an earlier task may yet make them."""
    if for_each is None:
        return [WHOLE]
    if for_each.days:
        return _days(for_each.as_, parameters)
    if for_each.files is not None:
        pattern = str(Location.from_option(parameters.here(for_each.files)))
        return [Slice(pattern, {for_each.as_: pattern})]
    if not isinstance(items := json_value(parameters.here(for_each.items)), list):
        raise JobError("must be a list, `days`, or a block such as {files: 'in/*.csv'}.")
    return _checked(items, for_each, "the list is empty")


def listed_files(for_each: ForEach, pattern: str, parameters: Parameters) -> list[Slice]:
    found = find_files(pattern, parameters.here(for_each.storage))
    start = len(Glob.of(pattern).prefix)
    if not re.search("/[._]", "/" + pattern[start:]):  # Markers and unfinished work are no data.
        kept = set(data_files(path[start:] for path in found))
        found = [path for path in found if path[start:] in kept or path == pattern]
    try:
        return _checked([str(path) for path in found], for_each, f"no file matches {pattern}")
    except JobError as error:
        raise LevadaError(str(error)) from None


def overwriting(for_each: ForEach | None, slices: Iterable[list[StepReport]]) -> str | None:
    """The complaint, if the steps of two slices replace the same target."""
    if for_each is None or for_each.allow_overwrite:
        return None
    targets = Counter(
        where for steps in slices for where in set().union(*(s.replaced for s in steps))
    )
    shared = (where for where, count in targets.items() if count > 1 and MASK not in where)
    where = next(shared, None)
    return where and (
        f"its slices replace each other's records in {where}. Give each a target of its own, use "
        "append, upsert or `replace_by`, or set `allow_overwrite: true` in `for_each`."
    )


def _limit(count: int) -> None:
    if count > MAX_SLICES:
        raise JobError(f"that makes {count:,} slices, and a task may have {MAX_SLICES:,}.")


def _checked(values: list[Any], for_each: ForEach, if_empty: str) -> list[Slice]:
    _limit(len(values))
    if not values and not for_each.allow_empty:
        raise JobError(f"{if_empty}. If that is fine, set `allow_empty: true` in `for_each`.")
    if twice := [value for value, count in Counter(map(str, values)).items() if count > 1]:
        raise JobError(f"lists {twice[0]} twice, which would load it twice.")
    return [
        Slice(value, {for_each.as_: value} | (value if isinstance(value, dict) else {}))
        for value in values
    ]


def _days(name: str, parameters: Parameters) -> list[Slice]:
    """A day keeps the range's spelling: bare dates, or its first and last moment in the range."""
    given = [json_value(parameters.here(f"${{{end}}}")) for end in ENDS]
    zone, texts = parameters.now.tzinfo, list(map(str, given))
    first, last = (
        datetime.fromisoformat(parameters.here(f"(%{end}|{_EXACT}%)")).astimezone(zone)
        for end in ENDS
    )
    timed = [text for text in texts if len(text) > len("YYYY-MM-DD")]
    if texts[1] not in timed:
        last = datetime.combine(last, _LAST_MOMENT, zone)
    if last < first:
        raise JobError(f"dateMax ({texts[1]}) is before dateMin ({texts[0]}).")
    count = (last.date() - first.date()).days + 1
    _limit(count)

    def ends(day: date) -> list[Any]:
        if not timed:
            return [type(v)(f"{day:%Y%m%d}") if str(v).isdecimal() else str(day) for v in given]
        start = max(first, datetime.combine(day, time.min, zone))
        end = min(last, datetime.combine(day, _LAST_MOMENT, zone))
        return [_spelt(start, timed), _spelt(end, timed)]

    days = (first.date() + timedelta(offset) for offset in range(count))
    return [Slice(str(d), {name: str(d)} | dict(zip(ENDS, ends(d), strict=True))) for d in days]


def _spelt(moment: datetime, like: list[str]) -> str:
    """A source may compare it as text, and would read it in its own zone if it lost its offset."""
    if not any(datetime.fromisoformat(text).tzinfo for text in like):
        moment = moment.replace(tzinfo=None)
    text = moment.isoformat("T" if "T" in like[0] else " ")
    return text.replace("+00:00", "Z") if like[0].endswith("Z") else text
