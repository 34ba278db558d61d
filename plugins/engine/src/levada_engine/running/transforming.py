"""Applies a transform, and accounts for each row that it passes on or drops."""

import time
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from levada.contract import Dropped
from levada_engine.running.context import StepContext
from levada_engine.running.intake import normalised
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import with_position
from levada_toolkit.columns import POSITION


def transformed(
    context: StepContext,
    table: str,
    inputs: Mapping[str, Iterable[pa.RecordBatch]],
    ledger: Ledger,
    positionless: set[str],
) -> Iterator[pa.RecordBatch]:
    """The step is added to `positionless` if its rows stand for no source row."""
    step, started, count = context.step, time.monotonic(), 0
    with context.attributing():
        readings = {name: iter(records) for name, records in inputs.items()}
        for item in context.definition.component.apply(context, readings):
            context.sleep(0)
            given = item.records if isinstance(item, Dropped) else item
            if isinstance(item, Dropped) and item.reasons is None:
                ledger.count(step, filtered=given.num_rows)
                continue
            if POSITION in given.schema.names:
                positions, given = given[POSITION], given.drop_columns(POSITION)
            else:
                positionless.update([step] if given.num_rows else ())
                positions = ledger.positions(f"step {step}, row", count + 1, given.num_rows)
            batch = with_position(normalised(given), positions)
            if isinstance(item, Dropped):
                reasons = dict(enumerate(item.reasons or ()))
                ledger.reject(step, table, ledger.rejects_of(batch, reasons) if reasons else ())
                continue
            count += batch.num_rows
            ledger.count(step, passed=batch.num_rows)
            yield batch
        for name, rest in readings.items():  # A LIMIT, say, leaves rows of a source unread.
            if getattr(inputs[name], "rows", None) is None:
                for _ in rest:
                    context.sleep(0)
    context.report.seconds += time.monotonic() - started
    context.announce("%s is transformed.", table)
