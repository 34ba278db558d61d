import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from levada_engine import run
from tests.storage.helper import NEW, OLD, failure, noise


def got(store, name, **options):
    run(store.reading(name, **options))
    return Path("got.csv").read_text().split()[1:]


def test_a_key_a_folder_and_a_glob(store):
    names = ["data.csv", "data.csv.bak", "data/a.csv", "data/x/b.csv", "data2/c.csv", "d[1].csv"]
    for name in [*names, "d1.csv", "é +%20#?.csv"]:
        store.put(name, f"name\n{name[:12].replace(' ', '')}\n")
    store.put("data/_SUCCESS", "")
    assert got(store, "data.csv") == ["data.csv"]
    assert got(store, "d[1].csv") == ["d[1].csv"]
    assert got(store, "é +%20#?.csv") == ["é+%20#?.csv"]
    assert got(store, "data") == got(store, "data/") == ["data/a.csv", "data/x/b.csv"]
    assert got(store, "data*/*.csv") == ["data/a.csv", "data2/c.csv"]
    assert "no file" in failure(store.reading("data.c")).error


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_folder_is_read_by_one_who_may_not_ask_about_absent_keys(store):
    store.put("data/a.csv", "n\n1\n")
    store.relay.spoil(lambda r: r.command == "HEAD", lambda r: r.answer(403), times=9)
    assert got(store, "data") == got(store, "data/*.csv") == ["1"]
    assert "there is no file" in failure(store.reading("other.csv")).error


def test_a_listing_of_several_pages_is_read_in_order_and_reported(store):
    names = [f"{number}.csv" for number in range(8)]
    for number, name in enumerate(names):
        store.put(name, f"n\n{number}\n")
    if store.scheme == "az":  # Its page size is the client's to set, and a key would sign it.
        from azure.storage.blob import generate_container_sas

        key = store.options.pop("access_key")
        store.options["sas_token"] = generate_container_sas(
            "dummy", "lake", key, permission="rl", expiry="2099-01-01"
        )

        def short_pages(request):
            request.path += "&maxresults=3"
            request.forward()

        store.relay.spoil(lambda request: "comp=list" in request.path, short_pages, times=9)
    report = json.dumps(run(store.reading("*.csv")).to_dict())
    assert Path("got.csv").read_text().split()[1:] == list("01234567")
    assert sum("prefix=" in request.path for request in store.relay.seen) == 3
    assert all(store.url(name) in report for name in names)


def test_an_object_replaced_after_it_was_found_fails_the_run(store):
    store.put("t.csv", OLD)
    store.relay.spoil(lambda r: r.downloads, lambda r: (store.put("t.csv", NEW), r.forward()))
    assert "was replaced" in failure(store.reading("t.csv")).error
    assert not Path("got.csv").exists()


def test_an_object_replaced_while_its_bytes_arrive_fails_the_run(store):
    def replace_meanwhile(request):
        reply = request.ask()
        store.put("t.csv", NEW)
        request.answer(*reply)

    store.put("t.csv", noise(1100, width=1000))
    store.relay.spoil(lambda request: request.downloads, replace_meanwhile)
    assert "was replaced" in failure(store.reading("t.csv")).error


def test_a_broken_download_goes_on_without_a_row_twice(store):
    def cut(request):
        status, headers, body = request.ask()
        request.answer(status, headers, body[: len(body) // 2])

    store.put("t.csv", text := noise(3000, width=1000))
    store.relay.spoil(lambda request: request.downloads, cut)
    run(store.reading("t.csv"))
    assert Path("got.csv").read_text() == text


def test_a_format_that_seeks_reads_ranges(store):
    lines = noise(3000, width=1000).split()[1:]
    table = pa.table({"text": [line.partition(",")[2] for line in lines]})
    pq.write_table(table, "t.parquet", row_group_size=700, compression="none")
    store.put("t.parquet", Path("t.parquet").read_bytes())
    assert got(store, "t.parquet", format="parquet") == table["text"].to_pylist()


def test_a_missing_bucket_and_a_dead_endpoint_are_plain_errors(store):
    job = store.reading("t.csv")
    job["steps"][0]["path"] = f"{store.scheme}://absent/t.csv"
    assert "the store answered" in failure(job).error
    store.relay.rule = lambda request: None
    error = failure(store.reading("t.csv")).error
    assert store.url("t.csv") in error
    assert "connection" in error.lower()
