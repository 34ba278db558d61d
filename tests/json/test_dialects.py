"""GeoJSON, and JSON as Python writes it."""

import json
from math import inf, nan

import pytest

import levada_engine
from tests.files.helper import load, save, small_blocks


@pytest.mark.parametrize("size", [7, 30, 1 << 20])
def test_nan_and_infinity_are_read_as_levada_writes_them(size):
    records = [{"v": nan, "s": 'NaN " NaN'}, {"v": [inf, -inf, -1], "s": "Infinity\\"}] * 3
    expected = [records[0] | {"v": "NaN"}, records[1] | {"v": ["Infinity", "-Infinity", -1]}] * 3
    with small_blocks(size):
        for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
            assert load("json", save("a.json", text)).records == expected


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ("NaN 0.00012345678901234567 null -Infinity 1e-300 2.0", "double"),
        ("NaN 0.123456789012345678", "string"),
        ("9007199254740993 NaN", "string"),
        ('"Infinity" "NaN"', "string"),
        ('1 NaN "x"', "string"),
    ],
)
def test_among_numbers_they_are_floats_if_no_digit_is_lost(values, kind):
    save("a.jsonl", "".join(f'{{"v": {value}}}\n' for value in values.split()))
    for size in (7, 1 << 20):
        with small_blocks(size):
            found = levada_engine.read("a.jsonl").read_all()["v"]
        assert str(found.type) == kind
        if kind == "double":
            assert str(found.to_pylist()) == str(list(map(json.loads, values.split())))


def test_a_feature_is_a_record():
    features = [{"type": "Feature", "properties": {"n": n}, "geometry": None} for n in (1, 2)]
    save("a.geojson", json.dumps({"features": features, "type": "FeatureCollection"}))
    save("b.geojson", "\n".join(map(json.dumps, features)))
    assert load("json", "a.geojson").records == load("json", "b.geojson").records == features
    assert levada_engine.read("a.geojson").read_all().num_rows == 2
