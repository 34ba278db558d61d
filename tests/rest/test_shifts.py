"""Records that are inserted or deleted while numbered pages are read."""

import os
import random
import threading
from itertools import count

import pytest

from levada_engine.running import intake, relisting
from tests.rest.jobs import failure, load, loaded
from tests.rest.server import Reply

SIZE = 6


class Table:
    """`changes` maps a request's number to what happens just before it is answered."""

    def __init__(self, records, style, changes):
        self.records, self.style, self.changes = records, style, changes
        self.lasting, self.lock, self.asked = list(records), threading.Lock(), 0

    def __call__(self, request):
        with self.lock:
            self.asked += 1
            self.changes.get(self.asked, lambda _: None)(self.records)
            self.lasting = [record for record in self.lasting if record in self.records]
            query, total = request.query, len(self.records)
            page = max(int(query.get("page", 1)), 1)
            start = int(query.get("offset", (page - 1) * SIZE))
            reply = {"data": self.records[start : start + SIZE]}
        if self.style == "link":
            more = f"/?page={page + 1}" if start + SIZE < total else None
            return reply | {"count": total, "next": more} if reply["data"] else Reply(status=404)
        return reply | ({"total": total} if self.style == "total" else {})

    def check(self):
        found = loaded()
        assert [record for record in self.lasting if found.count(record) != 1] == []
        assert all(found.count(record) == 1 for record in found)


def records(kind, count):
    made = {
        "even": lambda n: {"id": n + 1},
        "random": lambda n: {"id": random.Random(n).randbytes(6).hex()},
        "no id": lambda n: {"name": f"n{n}"},
    }
    return [made[kind](n) for n in range(count)]


CASES = [
    ("page", "total", "random"),
    ("page", "total", "no id"),
    ("offset", "total", "even"),
    ("page", "bare", "even"),
    ("offset", "bare", "random"),
    (None, "link", "random"),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LEVADA_SEEDS", 3))))
@pytest.mark.parametrize(("kind", "style", "ids"), CASES)
def test_each_record_that_existed_throughout_arrives_once(serve, kind, style, ids, seed):
    chance, spare = random.Random(seed), records(ids, 200)[100:]
    at_once = seed % 3 != 2 and chance.random() < 0.5
    sizes = [1, 2, SIZE - 1] if at_once else [1, 2, SIZE, SIZE + 2]

    def delete(listed):
        del listed[: chance.choice(sizes)]

    def insert(listed):
        listed[:0] = [spare.pop() for _ in range(chance.choice(sizes))]

    changes = {chance.randrange(2, 6): [delete, insert][seed % 2]}
    if seed % 3 == 2:
        changes[chance.randrange(7, 10)] = chance.choice([delete, insert])
    table = Table(records(ids, chance.randrange(37, 60)), style, changes)
    paginate = kind and {"type": kind} | ({"start": 1} if kind == "page" else {})
    report = load(serve(table).url, paginate=paginate, concurrency=4 if at_once else 1)
    # If all that was read is deleted, only ids could tell new records from changed ones.
    if ids == "no id" and "page 2: records were added or deleted" in (report.error or ""):
        assert not any(record in table.lasting for record in records(ids, SIZE))
        return
    assert report.error is None
    table.check()


@pytest.mark.parametrize("style", ["total", "link", "bare"])
def test_a_delete_may_empty_the_last_page(serve, style):
    table = Table(records("random", 2 * SIZE + 1), style, {3: lambda listed: listed.pop(0)})
    paginate = {"type": "page", "start": 1} if style != "link" else None
    assert load(serve(table).url, paginate=paginate, concurrency=1).error is None
    table.check()


@pytest.mark.parametrize("change", [lambda r: r.pop(0), lambda r: r.insert(0, {"id": "new"})])
@pytest.mark.parametrize(
    ("style", "kind", "size"),
    [("total", "random", 20), ("bare", "even", 20), ("bare", "no id", 20), ("link", "even", 13)],
)
def test_a_resumed_read_finds_its_place_again(serve, change, style, kind, size):
    table, down = Table(records(kind, size), style, {3: change}), [True]
    api = serve(lambda r: Reply(status=503) if down and r.query["page"] == "3" else table(r))
    options = {"paginate": {"type": "page", "start": 1}, "retries": 0, "concurrency": 1}
    failure(api.url, **options)
    down.clear()
    assert load(api.url, {"resume": True}, **options).error is None
    table.check()


def test_a_total_that_moves_excuses_only_as_many_records_as_have_moved(serve):
    def api(first):
        pages = {None: (first, [1, 2], "abc"), "abc": (first + 1, [3], None)}
        replies = {
            token: {"total": total, "data": [{"id": n} for n in ids], "next": following}
            for token, (total, ids, following) in pages.items()
        }
        return serve(lambda request: replies[request.query.get("after")]).url

    paginate = {"type": "cursor", "cursor_path": "next", "cursor_param": "after"}
    assert "says 101 records, and 3 were served" in failure(api(100), paginate=paginate)
    assert load(api(4), paginate=paginate).written == 3


def test_an_order_that_is_not_stable_fails(serve):
    def answer(request):
        page = {1: (1, 2, 3), 2: (4, 2, 6)}.get(int(request.query["page"]), ())
        return {"data": [{"id": each} for each in page], "total": 6}

    assert "sorted by a unique field" in failure(serve(answer).url, paginate={"type": "page"})


def test_an_api_that_rounds_offsets_is_read_without_an_overlap(serve):
    def answer(request):
        start = int(request.query["offset"]) // SIZE * SIZE
        return every[start : start + SIZE]

    every = records("random", 3 * SIZE)
    load(serve(answer).url, paginate={"type": "offset"})
    assert loaded() == every


class Feed:
    """Lists its records in order of change. `updates` has the ids to update in each read."""

    def __init__(self, ids, updates=(), stamps=False):
        self.records = [{"id": each, "change": n} for n, each in enumerate(ids)]
        self.updates, self.stamps, self.reads = list(updates), stamps, 0

    def __call__(self, request):
        after = int(request.query.get("after", -1))
        self.reads += after < 0
        if after >= SIZE - 1 and len(self.updates) >= self.reads:
            for each in self.updates[self.reads - 1]:
                change = self.records[-1]["change"] + 1
                kept = [record for record in self.records if record["id"] != each]
                self.records = [*kept, {"id": each, "change": change}]
            self.updates[self.reads - 1] = ()
        rest = [record for record in self.records if record["change"] > after]
        page = [each | ({"read": self.reads} if self.stamps else {}) for each in rest[:SIZE]]
        return {"data": page, "next": f"/?after={page[-1]['change']}" if rest[SIZE:] else None}


@pytest.mark.parametrize(
    ("ids", "updates", "stamps", "reads"),
    [
        (range(20), [], False, 1),
        (range(20), [[2]], False, 2),
        (range(20), [[2], [3, 4]], False, 2),
        (range(20), [[2], [3]], True, 2),
        ([*range(20), 2], [], False, 2),
        ([*range(20), 2], [], True, 2),
        ([1, 1, *range(20)], [], False, 1),
    ],
)
def test_a_record_that_is_updated_during_a_full_load_comes_once(serve, ids, updates, stamps, reads):
    report = load(serve(feed := Feed(ids, updates, stamps)).url)
    assert sorted(each["id"] for each in loaded()) == sorted(ids)
    assert all(each["change"] > 19 for each in loaded() if [each["id"]] in updates[:1])
    assert (report.written, report.read - report.filtered) == (len(feed.records),) * 2
    assert feed.reads == reads


def changing(first, second):
    """Two pages, in which the records with the id 2 differ in each reply."""
    replies = count()

    def answer(request):
        is_first, reply = "after" not in request.query, next(replies)
        page = [{"id": n, "v": reply * (n == 2)} for n in (first if is_first else second)]
        return {"data": page, "next": "/?after=x" if is_first else None}

    return answer


def test_one_that_is_updated_in_every_read_needs_keys(serve):
    api = serve(changing([0, 1, 2], [2]))
    assert "`keys: [id]`" in failure(api.url)
    load(api.url, keys=["id"])
    assert [each["id"] for each in loaded()] == [0, 1, 2]


def test_a_record_that_changes_and_keeps_its_place_is_no_old_version(serve):
    load(serve(changing([1, 2, 3], [4, 2])).url)
    assert [each["id"] for each in loaded()] == [1, 2, 3, 4, 2]


def test_more_updates_than_the_first_look_covers_come_once(serve, monkeypatch):
    monkeypatch.setattr(relisting, "_LAST_ROWS", 1)
    monkeypatch.setattr("levada_engine.running.records.BATCH_ROWS", 1)
    monkeypatch.setattr(intake, "BATCH_ROWS", 6)
    load(serve(Feed(range(20), [range(6)])).url)
    assert sorted(each["id"] for each in loaded()) == list(range(20))
