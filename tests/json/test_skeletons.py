"""Cutting by skeletons gives exactly what a parser gives, or declines."""

import json
import os
import random
from contextlib import contextmanager
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from levada_toolkit.columns import columns_of
from levada_toolkit.forms import children_of, whole
from levada_toolkit.json import Shredder, shredding, skeletons
from levada_toolkit.json.text import unquote
from tests.files.helper import move, save, small_blocks

SEEDS = int(os.environ.get("LEVADA_TEST_SEEDS", "4"))
PLAIN_KEYS = ['"a"', '"b"', '"id"', '"é"', r'"\u00e9 x"', '""', '"{"']
ODD_KEYS = [
    r'"\u0061"',
    '":id"',
    '","',
    '"}"',
    '" ]"',
    r'"a\""',
    r'"a\\"',
    r'"\":"',
    r'"x,\"a"',
    '"a:"',
]
PLAIN_VALUES = [
    *["1", "-0", "1.50", "1E+400", "123456789012345678901234567890", "true", "null"],
    *["[]", "[1,[2]]", "{}", "[{}]"],
    *('""', '"São"', r'"\ud83d\ude00\n"', '"2026-01-01T10:00:00Z"', r'"a \"b\", c\\"', '"},{"'),
    *('"a : b"', '"{[, "', '[ "x" , null ]', "{ }"),
]
ODD_VALUES = [
    *(
        '":"',
        '":)"',
        '" :"',
        r'"{\"a\":1,\"b\":{\"id\":2}}"',
        r'"\":"',
        r'",\"a\":"',
        r'"\\\":\":"',
    ),
    *('["a",":b"]', '[":a"]', '[{"a":1},2]', '[{"a":1},":"]', '[1,{"a":{}}]', '[[{"b":[]}],{}]'),
    *('{"a":1,"a":2}', '{"a" :1}', '{"a":{},"b":2}', '[{"a":1}]', "1 ", " 1", "     1"),
]


class Writer:
    """Records of one outline. `noise` is how often a part departs from it."""

    def __init__(self, seed, noise, is_odd=False, spaces=(",:", (", ", ": "))):
        self.random, self.noise = random.Random(seed), noise
        self.keys, self.values = PLAIN_KEYS + ODD_KEYS * is_odd, PLAIN_VALUES + ODD_VALUES * is_odd
        self.comma, self.colon = self.random.choice(spaces)
        self.outline = self.object(3)

    def object(self, depth):
        keys = self.random.sample(
            self.keys if self.departs() else PLAIN_KEYS, self.random.randint(1, 3)
        )
        return {key: self.part(depth - 1) for key in keys}

    def part(self, depth):
        draw = self.random.random() if depth else 1
        return self.object(depth) if draw < 0.4 else [self.object(depth)] if draw < 0.5 else None

    def departs(self):
        return self.random.random() < self.noise

    def text(self, outline):
        if outline is None:
            return self.random.choice(self.values if self.departs() else PLAIN_VALUES)
        if isinstance(outline, list):
            items = outline * (self.random.randint(0, 3) if self.departs() else 1)
            return f"[{self.comma.join(map(self.text, items))}]"
        members = [(key, self.part(2) if self.departs() else part) for key, part in outline.items()]
        if self.departs():
            members = self.random.sample(members, self.random.randint(1, len(members)))
        if self.departs() and (key := self.random.choice(self.keys)) not in outline:
            members.append((key, None))
        return "{" + self.comma.join(k + self.colon + self.text(part) for k, part in members) + "}"

    def records(self, count):
        return [self.text(self.outline) for _ in range(count)]


@contextmanager
def from_size(size):
    limits = patch.multiple(skeletons, BYTES_FOR_A_PIECE=0, MOST_PIECES_FOR_A_CELL=100)
    with limits, patch.multiple(shredding, _SMALL_BYTES=size, _FIRST_PAUSE=0):
        yield


def tree(columns, children):
    return [
        (c.field.name, whole(c).values.to_pylist(), tree(children(c), children)) for c in columns
    ]


def is_cut_alike(data, lines):
    """False if it declines."""
    with from_size(0):
        batch = Shredder().quickly(data, lines)
    if batch is not None:
        batch.validate(full=True)
        parsed = tree(
            columns_of(Shredder().batch(data, lines)), lambda c: Shredder().members(c.values)
        )
        assert tree(columns_of(batch), children_of) == parsed, data
    return batch is not None


@pytest.mark.parametrize(("noise", "is_odd"), [(0, False), (0.1, False), (0.03, True), (0.2, True)])
def test_columns_are_those_of_a_parser(noise, is_odd):
    spaces = [",:", (", ", ": "), (",\n\t", ": "), (" ,", ":")]
    cut = []
    for seed in range(SEEDS * 10):
        records = Writer(seed, noise, is_odd, spaces).records(seed % 5 + 1)
        text = f"[ {', '.join(records)}\n]" if seed % 2 else "\r\n".join(records) + "\n"
        cut.append(is_cut_alike(text.encode(), lines=not seed % 2))
    assert any(cut) if is_odd else all(cut)


@pytest.mark.parametrize(
    "text",
    [
        '{"a":{"x":1},"b":2},{"a":{"x":{},"b":2}}',
        '{"a":{"x":1,"b":2}},{"a":{"x":1},"b":{}}',
        '{"a":{"x":1}},{"a":[{"x":1},{}]}',
        '{"a":{"x":1}},{"a":[1,{"x":1}]}',
        '{"a":1,"b":2},{"a":1 ,"b":2}',
        '{"a":1},{"a":1,"b" :2}',
        '{"a":1},{"a":1,":id":2}',
        '{"a":1},{},{"a":2}',
        '{"a":1},2,{"a":2}',
        '{"a":1},[{"a":2}]',
        '{"a":1},{"a":1,"\\u0061":2}',
        '{"a":1},{"a":01}',
    ],
)
def test_a_record_that_only_looks_like_the_first(text):
    is_cut_alike(f"[{text}]".encode(), lines=False)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("gap", ["", " ", "\r"])
@pytest.mark.parametrize("first", ['{"a":[1]}', '{"b":[1]}'])
def test_as_many_records_as_lines_need_not_be_one_on_each(first, gap, end):
    lines = [first, f'{{"a":[2]}}{gap}{{"a":[3]}}', '{"a":[4,', "5]}", '{"a":[6]}', ""]
    source = {"read": "json", "path": save("in.jsonl", end.join(lines).encode())}
    with from_size(0):
        report = move(source, {"write": "json", "path": "out.json"}, errors={"max_rejects": None})
    found = [each["position"][-1] for each in levada_engine.rejects(report.run)]
    assert found == (["4", "5"] if gap == "\r" else ["2", "3", "4"])


def test_escapes_are_undone_for_all_strings_at_once():
    for texts in ["a\\", None, 'é"', "", "😀\n", "\\u0000"], ["\0", "a\0b", "\\"]:
        raw = pa.array([text if text is None else json.dumps(text) for text in texts])
        assert unquote(raw).to_pylist() == texts


@pytest.mark.parametrize("value", [r'"{\"a\":1}"', '":)"', '"::1"', '"a : b"'])
def test_strings_that_look_like_keys_do_not_slow_a_block(value):
    assert is_cut_alike(b'{"a":1,"b":2}\n{"a":%s,"b":2}' % value.encode(), lines=True)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_run_has_the_same_outcome_either_way(seed):
    writer = Writer(seed, noise=0.02, is_odd=seed % 3 == 2)
    records, as_lines = writer.records(60), seed % 2
    records[seed * 7 % 60] = writer.random.choice(['{"a":1,"a":2}', "[1]", r'{"a":"\ud83d"}', "{}"])
    name = (
        save("in.jsonl", "\n".join(records))
        if as_lines
        else save("in.json", f"[{','.join(records)}]")
    )
    options = [{}, {"flatten_depth": 1}, {"fields": ["a.b", "b", "id.a"]}][seed // 2 % 3]

    def outcome(size):
        with from_size(size), small_blocks(700):
            for target in (
                {"write": "json", "path": "out.json"},
                {"write": "parquet", "path": "out.parquet"},
            ):
                source = {"read": "json", "path": name, **options}
                report = move(source, target, errors={"max_rejects": None})
        rejects = [(each["position"], each["reason"]) for each in levada_engine.rejects(report.run)]
        table = pq.read_table("out.parquet")
        with open("out.json") as file:
            return file.read(), table.schema, table.to_pylist(), rejects, report.notes

    quick = outcome(0)
    assert quick == outcome(1 << 30)
    assert len(json.loads(quick[0])) + len(quick[3]) == len(records)


def test_a_declared_type_within_an_object_keeps_it_flattened():
    name = save("in.jsonl", '{"o":{"p":"1.5","q":1}}\n{"o":{"p":"2.25","q":2}}\n')
    with from_size(0):
        move(
            {"read": "json", "path": name, "types": {"o.p": "decimal"}},
            {"write": "parquet", "path": "out.parquet"},
        )
    found = pq.read_table("out.parquet").to_pydict()
    assert found == {"o__p": [Decimal("1.50"), Decimal("2.25")], "o__q": [1, 2]}
