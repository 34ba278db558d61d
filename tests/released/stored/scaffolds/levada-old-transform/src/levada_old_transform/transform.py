"""`transform: old-transform`."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen
from levada.contract import Context, Dropped, Transform
from levada.hooks import hookimpl
from levada.options import option
from levada.shape import Field
from levada_toolkit.columns import columns_of
from levada_toolkit.forms import as_text
from levada_toolkit.projection import Projection


@frozen
class OldTransformTransform(Transform):
    """Keep the records in which a field holds some text."""

    field: str = option(help="The field, by its name or path.")
    contains: str = option("", help="The text to look for; unset, any value but null will do.")

    def apply(
        self, context: Context, inputs: Mapping[str, Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch | Dropped]:
        (batches,) = inputs.values()
        projection = Projection([Field(name=self.field)])
        for batch in batches:
            if not batch.num_rows:  # It may have no fields either, as in `levada check`.
                yield batch
                continue
            # A column is still as its source spelt it; `as_text` gives the values of any kind.
            texts = as_text(columns_of(projection.apply(batch)[0])[0])
            keep = pc.match_substring(texts, self.contains).fill_null(False)
            yield Dropped(batch.filter(pc.invert(keep)))
            yield batch.filter(keep)


@hookimpl
def levada_transforms() -> dict[str, type[Transform]]:
    return {"old-transform": OldTransformTransform}
