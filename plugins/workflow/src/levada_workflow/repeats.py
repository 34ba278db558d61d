"""Finds the slices whose jobs come out the same, without checking each."""

from collections.abc import Callable, Iterator

from levada_engine import Report, Request, placeholders_for
from levada_workflow.slices import ENDS, Slice

Call = tuple[Slice, Request]


def repeats(
    calls: list[Call], report: Report, check: Callable[[Request], Report]
) -> Iterator[tuple[Slice, Slice]]:
    """Each that repeats an earlier one, after that one. `report` is the first call's check."""
    groups: dict[str, list[Call]] = {}
    for part, request in calls:
        key = repr([_value(request, *each) for each in report.placeholders])
        groups.setdefault(key, []).append((part, request))
    (first, *same), *others = groups.values()
    yield from ((first[0], part) for part, _ in same)
    # Another slice's job may have more placeholders, as through a connection that it chooses.
    for group in (group for group in others if group[1:]):
        yield from repeats(group, check(group[0][1]), check)


def _value(request: Request, placeholder: str, zone: str) -> object:
    given = request.inherited | request.params
    if not zone:
        return given.get(placeholder)
    ends = {name: given[name] for name in ENDS if name in given and f"(%{name}" in placeholder}
    if any("${" in str(value) for value in ends.values()):  # Only the task's process can tell.
        return ends
    dates = placeholders_for({"timezone": zone}, Request(now=request.now, params=ends))
    filled = dates.fill(placeholder)
    return ends if dates.problems else str(filled)
