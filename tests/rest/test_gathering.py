"""Pages that are cut together give what they give one by one."""

import json
import time
from pathlib import Path

import pytest

import levada_engine
from levada_rest.paging import gathering
from tests.json.test_skeletons import Writer, from_size
from tests.rest.jobs import failure, ids
from tests.rest.server import Reply, rows

CURSOR = {"type": "cursor", "cursor_path": "next", "cursor_param": "cursor"}


@pytest.mark.parametrize(("seed", "bad"), [(1, "{}"), (2, "5"), (3, '{"a":1,"a":2}')])
def test_records_and_rejects_are_the_same(serve, monkeypatch, seed, bad):
    writer = Writer(seed, noise=0.03)
    pages = [writer.records(4) for _ in range(12)]
    pages[6][2], pages[9][1] = bad, '{"z":1,"y":{"x":2}}'

    def answer(request):
        number = int(request.query.get("cursor", 0))
        following = json.dumps(number + 1 if number < 11 else None)
        return f'{{"data":[{",".join(pages[number])}],"next":{following}}}'.encode()

    def outcome():
        source = {"read": "rest", "url": api.url, "paginate": CURSOR}
        steps = [source, {"write": "json", "path": "out.jsonl", "overwrite": True}]
        report = levada_engine.run({"name": "n", "steps": steps, "errors": {"max_rejects": 1}})
        rejects = [(each["position"], each["reason"]) for each in levada_engine.rejects(report.run)]
        return Path("out.jsonl").read_text(), rejects, report.read

    api = serve(answer)
    alone = outcome()
    monkeypatch.setattr(gathering, "SMALLEST_PAGE", 0)
    monkeypatch.setattr(gathering, "GROUP_BYTES", 3 * max(len("".join(page)) for page in pages))
    with from_size(0):
        assert outcome() == alone
    assert alone[2] == 48


def test_a_failure_keeps_the_pages_that_were_held_back(serve, monkeypatch):
    def answer(request):
        number = int(request.query.get("cursor", 0))
        time.sleep(0.03 * (number == 5))
        if number == 8 and len(api.requests) < 10:
            return Reply(status=500)
        return {
            "data": rows(2 * number, 2 * number + 1),
            "next": number + 1 if number < 9 else None,
        }

    api, options = serve(answer), {"paginate": CURSOR, "retries": 0}
    monkeypatch.setattr(gathering, "SMALLEST_PAGE", 0)
    assert "page 9" in failure(api.url, **options)
    assert ids(api.url, request={"resume": True}, **options) == list(range(20))
    assert len(api.requests) == 11
