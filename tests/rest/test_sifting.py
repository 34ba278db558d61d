"""The comparison by columns, against one that takes a record at a time."""

import json
import random
from functools import partial
from itertools import compress

import pyarrow as pa
import pytest
from xxhash import xxh3_128_hexdigest

from levada_engine.resume import sifting
from levada_engine.resume.model import Entry
from levada_engine.running.scratch import Scratch
from levada_engine.state.digests import canonical_bytes
from levada_toolkit.replicas import Wanted

BODIES = [
    '{"a":1.0,"b":"\\u00e9"}',
    '{"b":"é","a":1}',
    '{"a":[{"z":1e2}]}',
    '{"a":"\\ud800"}',
    None,
]


def digest_of(key, body):
    text = f"[{body},{json.dumps({'id': key})}]"
    return body and xxh3_128_hexdigest(canonical_bytes(text.encode()))[:24]


@pytest.mark.parametrize("is_all_due", [False, True])
def test_only_what_is_surely_there_is_set_aside(tmp_path, monkeypatch, is_all_due):
    monkeypatch.setattr(sifting, "_COMPARED_AT_ONCE", 100)
    dice, sieve = random.Random(25), sifting.Sieve(partial(Scratch, tmp_path))
    drawn = [(str(dice.randrange(300)), dice.choice(BODIES)) for _ in range(800)]
    troubles = [{}] * 6 + [{"doubt": "d"}, {"owed": "[]"}]
    entries = [
        Entry(key, digest_of(key, body), **dice.choice(troubles)) for key, body in drawn[400:]
    ]
    for start in range(0, 400, 50):
        sieve.hold(entries[start : start + 50])
        keys, bodies = zip(*drawn[start : start + 50], strict=True)
        texts = keys, bodies, [b or "{}" for b in bodies], [json.dumps({"id": k}) for k in keys]
        sieve.want(Wanted(pa.arange(start, start + 50), *map(pa.array, texts)))
    sieve.sift(is_all_due)

    held = {key: e for key, e in {e.key: e for e in entries}.items() if e.digest is not None}
    wanted = {key: (row, digest_of(key, body)) for row, (key, body) in enumerate(drawn[:400])}
    same = {k for k, (_, d) in wanted.items() if held.get(k) == Entry(k, d) and not is_all_due}
    changed, new = (
        {r[1]: (r[0], r[3]) for r in sieve.records(f)} for f in (sieve.changed, sieve.new)
    )
    assert {e.key: e for e in compress(entries, sieve.live)} == held
    assert {e.key for e in compress(entries, sieve.open)} == held.keys() - same
    assert changed == {key: wanted[key] for key in wanted.keys() & held.keys() - same}
    assert new == {key: own for key, own in wanted.items() if own[1] and key not in held}
    assert sieve.unchanged == len(same) and bool(same) != is_all_due


def test_a_stored_digest_still_matches(tmp_path):
    sieve = sifting.Sieve(partial(Scratch, tmp_path))
    sieve.hold([Entry("7", "61493c6c35ecc99eb1985990")])
    texts = "7", BODIES[0], BODIES[0], '{"id":7}'
    sieve.want(Wanted(pa.array([0]), *(pa.array([text]) for text in texts)))
    sieve.sift(is_all_due=False)
    assert sieve.unchanged == 1
