"""What a comparison has found."""

from typing import Any

import msgspec

EXAMPLES = 10
KINDS = ("missing", "extra", "changed", "null_keys", "duplicate_keys")


class Difference(msgspec.Struct):
    """`missing` records are only in the source, and `extra` ones only in the target.

    `null_keys` counts records, and `duplicate_keys` the keys that either end has more than once.
    """

    table: str = ""
    source_rows: int = 0
    target_rows: int = 0
    same: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    null_keys: int = 0
    duplicate_keys: int = 0
    fields: dict[str, int] = {}  # In how many records each differs.
    examples: dict[str, list[dict[str, Any]]] = {}
    notes: list[str] = []
    tables: list["Difference"] = []  # Where several were compared; the counts are their sums.
    equal: bool = True

    def room(self, kind: str) -> int:
        return EXAMPLES - len(self.examples.get(kind, ()))

    def add(self, kind: str, count: int, examples: list[dict[str, Any]]) -> None:
        setattr(self, kind, getattr(self, kind) + count)
        self.equal &= not count
        if examples:
            self.examples[kind] = [*self.examples.get(kind, ()), *examples][:EXAMPLES]

    def include(self, part: "Difference") -> None:
        self.same += part.same
        for kind in KINDS:
            self.add(kind, getattr(part, kind), part.examples.get(kind, []))
        for name, count in part.fields.items():
            self.fields[name] = self.fields.get(name, 0) + count


def total(tables: list[Difference]) -> Difference:
    if len(tables) == 1:
        return tables[0]
    names = ("source_rows", "target_rows", "same", *KINDS)
    sums: dict[str, Any] = {name: sum(getattr(each, name) for each in tables) for name in names}
    return Difference(tables=tables, equal=all(each.equal for each in tables), **sums)
