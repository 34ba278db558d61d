import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada.errors import JobError
from levada_toolkit import paths
from levada_toolkit.columns import distinct_names, kind_of
from levada_toolkit.json.shredding import Shredder, python_batch
from levada_toolkit.json.text import encode
from levada_toolkit.settle import Settler
from tests.toolkit.tables import table

scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=8)
    | st.decimals(allow_nan=False, allow_infinity=False)
)
keys = st.sampled_from(["a", "b", "A", " a", "a__b", 'q"\\', "", "é\n"])
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=3), max_leaves=6
)
pages = st.lists(
    st.lists(st.dictionaries(keys, values, max_size=4), max_size=4), min_size=1, max_size=3
)


def shredded(*documents):
    shredder = Shredder()
    return [shredder.batch(d if isinstance(d, bytes) else encode(d).encode()) for d in documents]


@given(pages)
def test_json_keeps_each_value_its_type_and_its_nesting(given_pages):
    rows = table("sparse", *shredded(*given_pages)).to_pylist()
    found = [{k: paths.decode(v) for k, v in row.items() if v is not None} for row in rows]
    records = [record for page in given_pages for record in page]
    assert found == records
    # As text too, since 1 equals 1.0 and true.
    assert [encode(f[key]) for f, r in zip(found, records, strict=True) for key in r] == [
        encode(paths.decode(encode(value))) for record in records for value in record.values()
    ]


@given(pages)
def test_any_json_has_a_flat_form_with_distinct_names(given_pages):
    for form in ("text", "typed"):
        flat = table(form, *shredded(*given_pages))
        assert len(set(flat.column_names)) == flat.num_columns
        assert flat.num_rows == sum(map(len, given_pages))


@given(st.lists(st.integers() | st.decimals(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_keep_every_digit_when_typed(numbers):
    typed = table("typed", *shredded([{"n": number} for number in numbers]))
    assert [Decimal(value) for value in typed["n"].to_pylist()] == numbers


def test_objects_flatten_and_arrays_stay_json():
    first = b'[{"id": 1, "o": {"a": {"b": 1.50}}, "l": [1,\n 2]}, {"id": 2, "o": null}]'
    flat = table("typed", *shredded(first, [{"id": 3, "o": {"late": "2026-03-01"}}]))
    assert flat.to_pydict() == {
        "id": [1, 2, 3],
        "o__a__b": [Decimal("1.50"), None, None],
        "o__late": [None, None, dt.date(2026, 3, 1)],
        "l": ["[1,2]", None, None],
    }
    assert kind_of(flat.schema.field("l")) == "json"
    assert table("text", *shredded(first), depth=1).column_names == ["id", "o__a", "l"]


def test_a_string_is_never_made_a_number_and_mixed_types_become_text():
    flat = table("typed", *shredded([{"s": "1", "m": 1}], [{"s": "2", "m": {"a": "x"}}]))
    assert flat.to_pydict() == {"s": ["1", "2"], "m": ["1", '{"a":"x"}']}


def test_an_object_used_as_a_map_stays_json():
    records = [{"by_id": {str(number): number}} for number in range(1500)]
    assert table("typed", *shredded(records)).column_names == ["by_id"]


def test_columns_of_different_arrow_types_join_without_loss():
    batches = [pa.record_batch({"n": [n]}) for n in (2**53 + 1, 0.5, None)]
    assert table("typed", *batches)["n"].to_pylist() == [2**53 + 1, Decimal("0.5"), None]


def test_python_values_are_not_coerced():
    records = [{"a": True, "b": float("nan")}, {"a": 1.5, "b": 1, "c": 2**70}]
    assert table("json", python_batch(records)).to_pydict() == {
        "a": ["true", "1.5"],
        "b": ['"NaN"', "1"],
        "c": [None, str(2**70)],
    }


def test_nested_arrow_values_become_json():
    kind = pa.struct({"l": pa.list_(pa.float64()), "m": pa.map_(pa.string(), pa.int8())})
    rows = [None, {"l": [1.0, None], "m": [('k"', 1)]}, {"l": None, "m": []}]
    texts = table("json", pa.record_batch({"s": pa.array(rows, kind)}).slice(1))["s"].to_pylist()
    assert list(map(json.loads, texts)) == [
        {"l": [1.0, None], "m": {'k"': 1}},
        {"l": None, "m": {}},
    ]


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("a.b[-1].c", Decimal("0.10")),
        ("$.a.b[?@.c > 0.05].c", [Decimal("0.10")]),
        ("$['x.y']", 1),
        ("x.y", 1),
        ("a.b[5]", None),
    ],
)
def test_paths(path, found):
    assert repr(paths.find(b'{"a":{"b":[{"c":0},{"c":0.10}]},"x.y":1}', path)) == repr(found)


@given(st.text("$.[]-0a*?@'()", max_size=12))
def test_any_path_is_followed_or_clearly_refused(path):
    try:
        found = paths.find_raw(b'{"a":[{"a":0}]}', path)
    except JobError as error:
        assert path in str(error)
    else:
        assert found is None or b"0" in bytes(found) or bytes(found) == b"[]"


@given(st.lists(st.sampled_from(["a", "A", " a", "a_2", "", "column_1"])))
def test_two_names_never_collapse(names):
    assert len({name.casefold() for name in distinct_names(names, ignore_case=True)}) == len(names)


def test_batches_of_different_keys_are_conformed_as_one():
    settler = Settler()
    parts = [[{"a": 1}], [{"b": {"c": 2}}, {}], [{"a": 3}], [{"d": 4}]]
    added = [settler.add(python_batch(part)) for part in parts]
    settler.settle(lambda: added)
    assert settler.conform(*added).equals(pa.concat_batches(list(map(settler.conform, added))))
