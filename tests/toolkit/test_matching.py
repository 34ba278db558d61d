import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from levada_toolkit import matching


@pytest.mark.parametrize(
    "arrow", [pa.int64(), pa.large_string(), pa.decimal128(38, 2), pa.bool_(), pa.timestamp("us")]
)
def test_keys_match_in_parts_as_they_do_whole(monkeypatch, arrow):
    monkeypatch.setattr(matching, "FEW_KEYS", 0)
    draw = random.Random(1)
    for _ in range(30):
        values = [None, *range(draw.choice([0, 1, 3, 300]))]
        keys, among = (
            pa.array(draw.choices(values, k=draw.choice([0, 1, 200])), pa.int64()).cast(arrow)
            for _ in range(2)
        )
        assert matching.index_in(keys, among) == pc.index_in(keys, among)
        assert matching.is_in(keys, among) == pc.is_in(keys, among)
        assert matching.unique(keys).sort() == pc.unique(keys).sort()
