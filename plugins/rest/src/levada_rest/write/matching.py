"""Tells which result of a batch is of which record, as a reply may list them in any order."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from levada.contract import Json
from levada_rest import failures
from levada_rest.template import text_of

Values = dict[str, str]  # By the name of their field, at whatever depth.


def places_of(results: Sequence[Json], records: Sequence[Json], own_id: str) -> list[int] | None:
    """For each result, its record. None if the reply is out of order, and does not show how.

    `own_id` is the field in which the API may give an id of its own making.
    """
    in_order = list(range(len(results)))
    indexes = list(map(failures.index_in, results))
    if set(indexes) == set(in_order):
        return [index or 0 for index in indexes]
    told, sent = list(map(_values, results)), list(map(_values, records))
    echoes = dict(_echoes(told, sent))
    if own_id in echoes and len(echoes) > 1:
        others = {name: holders for name, holders in echoes.items() if name != own_id}
        if any(len(places) == 1 for holders in others.values() for places in holders.values()):
            echoes = others
    fitting = [_fitting(values, echoes) for values in told]
    if all(places is None or place in places for place, places in enumerate(fitting)):
        return in_order
    if list(echoes) == [own_id] and _counts_up([each[own_id] for each in told if own_id in each]):
        return None  # These may as well be new ids.
    found = [next(iter(places)) if places and len(places) == 1 else None for places in fitting]
    left = set(in_order).difference(found)
    if len(left) != found.count(None) or len(left) > 1:
        return None
    return [min(left) if place is None else place for place in found]


def _values(value: Json) -> Values:
    found: Values = {}
    level = [value]
    while level := [each for each in level if isinstance(each, dict)]:
        members = [pair for each in level for pair in each.items() if pair[1] is not None]
        for name, member in members:
            if not isinstance(member, dict | list | bool):
                found.setdefault(name, folded(member))
        level = [member for _, member in members]
    return found


def folded(value: Json) -> str:
    """An API may echo an address in lower case, or 1.50 as 1.5."""
    return re.sub(
        r"^(-?\d+)\.0+$|^(-?\d+\.\d*[1-9])0+$", r"\1\2", text_of(value).strip().casefold()
    )


def _echoes(told: list[Values], sent: list[Values]) -> Iterator[tuple[str, dict[str, set[int]]]]:
    """The results' fields that only repeat what was sent, with the records of each value."""
    holders = defaultdict[str, dict[str, set[int]]](dict)
    for place, values in enumerate(sent):
        for name, text in values.items():
            holders[name].setdefault(text, set()).add(place)
    for name in dict.fromkeys(name for values in told for name in values):
        texts = {values[name] for values in told if name in values}
        # Small numbers are alike by chance, so under another name only words count.
        is_wordy = not any(text.isdecimal() and len(text) < 7 for text in texts)
        renamed = (each for each in holders.values() if is_wordy and len(each) == len(sent))
        if found := next(
            (each for each in (holders.get(name, {}), *renamed) if texts <= each.keys()), None
        ):
            yield name, found
        elif (
            is_wordy
            and len(texts) == len(own := holders.get(name, {})) == len(sent)
            and texts & own.keys()
        ):
            yield name, own  # A key that it has respelt for some of them.


def _fitting(values: Values, echoes: dict[str, dict[str, set[int]]]) -> set[int] | None:
    holders = (echoes[name].get(values[name]) for name in echoes if name in values)
    sets = sorted(filter(None, holders), key=len)
    return sets[0].intersection(*sets[1:]) if sets else None


def _counts_up(texts: list[str]) -> bool:
    return all(map(str.isdecimal, texts)) and texts == sorted(texts, key=int)
