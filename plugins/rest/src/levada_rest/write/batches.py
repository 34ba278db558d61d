"""Groups a table's records into the requests that will carry them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, groupby, islice, repeat
from operator import itemgetter

import httpx
import msgspec
import pyarrow as pa
from attrs import evolve, frozen

from levada.contract import Json, Stream
from levada_rest import envelope, fields
from levada_rest.template import Template, text_of
from levada_rest.write.bodies import Bodies
from levada_toolkit import paths
from levada_toolkit.threads import ordered_map

# Its row, JSON, request and key. A plain tuple, since there may be millions.
Record = tuple[int, bytes, Template, object]
_SLICE_ROWS = 4096


class Batch:
    """The records of one request."""

    def __init__(self, records: Sequence[Record], is_array: bool, is_part: bool = False) -> None:
        self._records, self._is_array, self.is_part = records, is_array, is_part
        rows, self.texts, templates, keys = zip(*records, strict=True)
        self.rows: list[int] = list(rows)
        self.keys: set[object] = set(keys) - {None}
        self.template: Template = templates[0]
        self.payload: bytes = b"[" + b",".join(self.texts) + b"]" if is_array else self.texts[0]

    def part(self, places: Iterable[int]) -> "Batch":
        return Batch([self._records[place] for place in places], self._is_array, is_part=True)


@frozen
class Packer:
    template: Template
    bodies: Bodies
    keys: Sequence[str]
    needs_keys: bool
    batch_size: int | None
    records: str | None

    def batches(self, stream: Stream) -> Iterator[Batch]:
        records = chain.from_iterable(self._records(stream))
        groups = grouped(records, stream.log.resent, self.batch_size)
        return (Batch(group, bool(self.batch_size)) for group in groups)

    def request(self, batch: Batch, headers: dict[str, str]) -> httpx.Request:
        template, payload = batch.template.with_headers(headers), msgspec.Raw(batch.payload)
        if template.method == "DELETE":  # It has only the body that its form gives.
            return template.request()
        if self.records:
            template = template.with_body_values({self.records: payload})
        elif template.is_form:
            template = template.with_body_values(paths.decode(payload))
        else:
            fixed = template.json_body() if template.kind else None
            own = envelope.members(payload) if fixed else None  # A delete has none.
            body = fixed | own if fixed and own else fixed or payload
            template = evolve(template, kind="json", body=body)
        return template.request()

    def _records(self, stream: Stream) -> Iterator[Iterable[Record]]:
        """Those of each batch that can be sent; the others are rejected."""
        columns, in_url = stream.schema.names, self.template.field_names
        fixed = {"table": stream.table} if "table" in in_url and "table" not in columns else {}
        routes = {name: fields.route_to(name, columns, "`keys`") for name in self.keys}
        routes |= {n: fields.route_to(n, columns, "the URL") for n in in_url if n not in fixed}
        start = 0
        # On another thread, as no request starts while this one is busy.
        packed = ordered_map(lambda batch: (batch, *self.bodies.of(batch)), slices(stream), 1)
        for batch, bodies, reasons in packed:
            texts = bodies.cast(pa.binary()).to_pylist()
            values = {name: fields.values_at(batch, route) for name, route in routes.items()}
            templates, keys = [self.template] * len(texts), list[object]([None]) * len(texts)
            for index in range(len(texts)) if values or fixed else ():
                own = fixed | {name: column[index] for name, column in values.items()}
                try:
                    templates[index] = self.template.filled(own) if in_url else self.template
                    keys[index] = self._key(own)
                except ValueError as error:
                    reasons.setdefault(index, str(error))
            stream.reject({start + index: reason for index, reason in reasons.items()})
            records = zip(count(start), texts, templates, keys)
            yield (
                [each for each in records if each[0] - start not in reasons] if reasons else records
            )
            start += len(texts)

    def _key(self, own: dict[str, Json]) -> object:
        """Without `keys`, the fields in the URL tell which requests touch the same thing."""
        for name in self.keys:
            if own[name] is None and self.needs_keys:
                raise ValueError(f'the key "{name}" has no value')
        values = [own[name] for name in self.keys or own if self.keys or name != "table"]
        return tuple(map(text_of, values)) if any(value is not None for value in values) else None


def grouped(
    records: Iterable[Record], resent: Sequence[int], batch_size: int | None
) -> Iterator[list[Record]]:
    """Those that were in doubt come first, in requests of the sizes that they had."""
    sizes = chain(resent, repeat(batch_size or 1))
    size = next(sizes)
    for _, alike in groupby(records, itemgetter(2)):
        while group := list(islice(alike, size)):
            yield group
            size = next(sizes) if len(group) == size else size


def slices(stream: Stream) -> Iterator[pa.RecordBatch]:
    """No request starts while a slice is packed, so each is packed in a few milliseconds."""
    for batch in stream:
        yield from (batch.slice(at, _SLICE_ROWS) for at in range(0, len(batch), _SLICE_ROWS))
