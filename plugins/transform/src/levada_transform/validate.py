"""Rejects the records that break a rule."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Dropped, Need, Transform
from levada.errors import JobError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.deletes import RowFilter
from levada_toolkit.forms import as_text
from levada_toolkit.values import Sql
from levada_transform.database import Database, open_database
from levada_transform.expressions import Expression, check_syntax, surveyed_for
from levada_transform.keys import combined, described, identity, may_repeat
from levada_transform.replay import open_replay
from levada_transform.rows import Inputs, Output, first_input, pick, rejecting
from levada_transform.strays import Mixtures


@frozen
class Validate(Transform, RowFilter):
    """Reject the records that break a rule, lack a value or repeat one."""

    rules: list[Sql] = option([], help="Conditions such as `qty > 0`; false rejects, null passes.")
    required: list[str] = option([], help="Fields that must not be null or absent.")
    unique: list[list[str]] = option(
        [], help="Fields whose values must not repeat; an inner list is one key of several fields."
    )

    def __attrs_post_init__(self) -> None:
        if not (self.rules or self.required or self.unique) or not all(self.unique):
            raise JobError("give `rules`, or fields in `required` or `unique`.")

    def check(self, context: Context) -> None:
        check_syntax({("rules", index): rule for index, rule in enumerate(self.rules)})

    @property
    def depends_on(self) -> Need:
        return "table" if self.unique else "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        with open_database(context) as database:
            keys = [name for names in self.unique for name in names]
            mixtures, batches = surveyed_for(context, first_input(inputs), self.rules, keys)
            items = self._checked(database, batches, mixtures)
            for index in range(len(self.unique)):
                items = self._unique(context, index, items, mixtures)
            yield from items

    def _checked(
        self, database: Database, batches: Iterable[pa.RecordBatch], mixtures: Mixtures
    ) -> Output:
        rules = [
            Expression(database, rule, ("rules", index), "", mixtures, condition=True)
            for index, rule in enumerate(self.rules)
        ]
        for batch in batches:
            broken: dict[int, list[str]] = {}
            for column in pick(batch, self.required, ("required",)):
                for row in pc.indices_nonzero(as_text(column).is_null()).to_pylist():
                    reason = f'the required field "{column.field.name}" has no value'
                    broken.setdefault(row, []).append(reason)
            for rule, text in zip(rules, self.rules, strict=True):
                holds, reasons = rule.evaluate(batch)
                rows = (
                    [row for row in range(len(batch)) if row not in reasons]
                    if reasons
                    else range(len(batch))
                )
                for at in pc.indices_nonzero(pc.invert(holds.values)).to_pylist():
                    reasons[rows[at]] = f"breaks the rule {text}"
                for row, reason in reasons.items():
                    broken.setdefault(row, []).append(reason)
            yield from rejecting(batch, batch, {row: "; ".join(why) for row, why in broken.items()})

    def _unique(self, context: Context, index: int, items: Output, mixtures: Mixtures) -> Output:
        names, where = self.unique[index], ("unique", index)
        with open_database(context) as database, open_replay(context) as replay:
            for item in items:
                if isinstance(item, Dropped):
                    yield item
                    continue
                key = combined([identity(c, mixtures) for c in pick(item, names, where)])
                database.append("keys", pa.record_batch({"n": replay.add(item), "key": key}))
            repeats = database.relation(
                f"SELECT n FROM keys WHERE key IS NOT NULL AND {may_repeat('key', 'keys')} "
                "QUALIFY row_number() OVER (PARTITION BY key ORDER BY n) > 1 ORDER BY n"
            )
            for batch, found in replay.beside(database.batches(repeats)):
                rows = found["row"].to_pylist()
                keys = described(pick(batch, names, where), rows)
                reasons = (f"breaks the rule unique: an earlier record has {key}" for key in keys)
                yield from rejecting(batch, batch, dict(zip(rows, reasons, strict=True)))


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"validate": Validate}
