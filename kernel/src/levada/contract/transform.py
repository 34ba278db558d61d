"""The transform role."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from levada.contract.component import Component, Context

if TYPE_CHECKING:
    import pyarrow as pa

Need = Literal["row", "table", "all"]


class Dropped(NamedTuple):
    """Rows that a transform leaves out: rejects, one reason each, or else filtered ones."""

    records: pa.RecordBatch
    reasons: Sequence[str] | None = None


class Transform(Component):
    """Maps batches in source form (see `levada_toolkit.forms`) to new ones."""

    kind: ClassVar[str] = "transform"
    fixed_schema: ClassVar[bool] = True
    joins: ClassVar[bool] = False  # Whether `from` may name several steps.

    @property
    def depends_on(self) -> Need:
        """What a row of the output depends on, so that a delta is never taken for the whole.

        One `row` of the input; the whole `table`, though it stands for one row and keeps that
        row's position; or `all` of the inputs, as an aggregate does.
        """
        return "table"

    def other_inputs(self) -> Sequence[str]:
        """Steps that it reads besides those in `from`."""
        return ()

    def apply(
        self, context: Context, inputs: Mapping[str, Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch | Dropped]:
        """Each input, like the output, has at least one batch, if only an empty one.

        It may have no fields either, as in `levada check`; any name is then null.
        """
        raise NotImplementedError
