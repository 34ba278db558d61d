import pyarrow as pa

from levada_toolkit.columns import Column, batch_of, columns_of, text_field
from levada_toolkit.forms import present
from levada_toolkit.settle import Settler


def settled(*batches, depth=None):
    settler = Settler(depth)
    added = [settler.add(batch) for batch in batches]
    settler.settle(lambda: added)
    return [settler.conform(batch) for batch in added]


def table(form, *batches, depth=None):
    return pa.Table.from_batches([present(b, form) for b in settled(*batches, depth=depth)])


def cells(values, **meta):
    return batch_of([Column(text_field("x", **meta), pa.array(values, pa.string()))], len(values))


def column(batch):
    return columns_of(settled(batch)[0])[0]
