"""Conditional, idempotent writes, against each provider's protocol."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from levada.errors import JobError
from levada_engine import run
from tests.storage.helper import NEW, OLD, OTHER, failure, files, noise, outcomes


def writes(request):
    return request.writes


def test_creates_then_repeats_without_a_change_and_refuses_other_records(store):
    [created] = files(run(store.job(NEW)))
    assert (created["outcome"], created["path"]) == ("created", store.url("t.csv"))
    assert (created["generation"] is not None) == (store.scheme == "gs")

    repeat = run(store.job(NEW))
    assert files(repeat) == [created | {"outcome": "unchanged"}]
    assert repeat.steps[-1].outcome == "unchanged"
    error = failure(store.job(OTHER)).error
    assert "same idempotency key but other records" in error
    assert created["etag"] in error
    assert [request.conditional for request in store.relay.writes] == [True]
    assert store.get("t.csv").decode() == NEW


def test_an_object_from_elsewhere_stops_the_run_before_it_reads(store):
    etag = store.put("t.csv", OLD)
    report = failure(store.job(NEW))
    assert f'expected no object, found ETag "{etag}"' in report.error
    assert not re.search("overwrite|if_absent|replace|condition", report.error.split("t.csv")[-1])
    assert (report.read, store.relay.writes) == (0, [])


def test_if_etag_replaces_exactly_that_version(store):
    first = store.put("t.csv", OLD)
    [replaced] = files(run(store.job(NEW, if_etag=f'"{first}"')))
    assert replaced["outcome"] == "replaced"
    assert outcomes(run(store.job(NEW, if_etag=first))) == ["unchanged"]

    latest = store.put("t.csv", OTHER)
    error = failure(store.job(NEW, if_etag=replaced["etag"])).error
    assert f'expected version "{replaced["etag"]}", found ETag "{latest}"' in error
    assert "found no object" in failure(store.job(NEW, "absent.csv", if_etag=first)).error
    assert (store.names(), store.get("t.csv").decode()) == (["t.csv"], OTHER)


def test_if_generation_is_for_stores_that_have_generations(store):
    if store.scheme != "gs":
        with pytest.raises(JobError, match="no such condition"):
            run(store.job(NEW, if_generation=1))
        assert store.relay.seen == []
        return
    generation = files(run(store.job(OLD, if_generation=0)))[0]["generation"]
    assert generation in failure(store.job(NEW, if_generation=5)).error
    assert outcomes(run(store.job(NEW, if_generation=generation))) == ["replaced"]


def test_overwrite_has_a_new_key_for_each_run_unless_the_job_gives_one(store):
    assert outcomes(run(store.job(OLD, overwrite=True))) == ["created"]
    assert outcomes(run(store.job(OTHER, overwrite=True))) == ["replaced"]
    keyed = {"overwrite": True, "idempotency_key": "março 2026"}
    assert outcomes(run(store.job(NEW, **keyed))) == ["replaced"]
    assert outcomes(run(store.job(NEW, **keyed))) == ["unchanged"]
    assert "other records" in failure(store.job(OLD, **keyed)).error


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_the_derived_key_follows_job_name_and_parameters(store):
    job = store.job(NEW) | {"params": {"day": 1}}
    run(job)
    assert "expected no object" in failure(job | {"name": "another"}).error
    assert "expected no object" in failure(job | {"params": {"day": 2}}).error


@pytest.mark.parametrize("replacing", [False, True])
def test_of_two_racing_writers_one_wins(store, replacing):
    if replacing:
        store.put("t.csv", OLD)
    both = threading.Barrier(2, timeout=20)
    store.relay.spoil(writes, lambda request: (both.wait(), request.forward()), times=2)
    jobs = [store.job(text, overwrite=replacing) | {"name": text[-4:-1]} for text in (NEW, OTHER)]
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda job: run(job, check=False), jobs))

    won = [report.status == "succeeded" for report in reports]
    assert sorted(won) == [False, True]
    assert store.get("t.csv").decode() == (NEW if won[0] else OTHER)
    assert "conflict" in reports[won.index(False)].error
    assert [request.conditional for request in store.relay.writes] == [True, True]


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_resuming_a_run_that_lost_does_not_replace_the_winner(store):
    store.put("t.csv", OLD)
    store.relay.spoil(writes, lambda request: (store.put("t.csv", OTHER), request.forward()))
    job = store.job(NEW, overwrite=True)
    assert "conflict" in failure(job).error
    assert "conflict" in failure(job, resume=True).error
    assert store.get("t.csv").decode() == OTHER


@pytest.mark.parametrize("replacing", [False, True])
def test_a_reply_lost_after_the_write_is_a_success(store, replacing):
    if replacing:
        store.put("t.csv", OLD)
    store.relay.spoil(writes, lambda request: request.ask())
    report = run(store.job(NEW, overwrite=replacing))
    assert outcomes(report) == ["replaced" if replacing else "created"]
    assert (len(store.relay.writes), store.get("t.csv").decode()) == (1, NEW)


def test_a_busy_store_is_asked_again_with_the_same_condition(store):
    store.relay.spoil(writes, lambda request: request.answer(503))
    assert outcomes(run(store.job(NEW))) == ["created"]
    assert [request.conditional for request in store.relay.writes] == [True, True]


def test_a_store_that_falls_silent_leaves_the_write_in_doubt_until_it_is_resumed(store):
    store.relay.spoil(lambda _: store.relay.writes, lambda _: None, times=2)
    store.relay.spoil(writes, lambda request: request.ask())
    report = failure(job := store.job(NEW))
    assert (outcomes(report), report.in_doubt) == (["in doubt"], 2)
    assert outcomes(run(job, resume=True)) == ["unchanged"]


def test_credentials_that_may_only_write_can_create(store):
    store.relay.spoil(lambda request: not request.writes, lambda r: r.answer(403), times=99)
    assert outcomes(run(store.job(NEW))) == ["created"]
    assert "conflict" in failure(store.job(OTHER)).error


def test_a_failed_run_and_a_dry_run_leave_no_object(store):
    failure(store.job(NEW + "3,too,many\n"))
    run(store.job(NEW), dry_run=True)
    assert (store.names(), store.relay.writes) == ([], [])


@pytest.mark.parametrize("store", ["gs"], indirect=True)
@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("csv", "t.csv.gz"),
        ("csv", "t.csv.zip"),
        ("json", "t.jsonl.zst"),
        ("json", "t.json"),
        ("parquet", "t.parquet"),
        ("excel", "t.xlsx"),
    ],
)
def test_every_format_reads_back_and_repeats(store, format, name, monkeypatch):
    run(store.job(NEW, name, format))
    monkeypatch.setattr("time.time", lambda: 2e9)
    assert outcomes(run(store.job(NEW, name, format))) == ["unchanged"]
    run(store.reading(name, format))
    assert Path("got.csv").read_text() == NEW


LARGE = noise(170, width=100_000)


def large_job(store, name="t.csv", **options):
    job = store.job(LARGE, name, **options)
    if store.scheme == "s3":
        job["steps"][1]["storage"] = store.options | {"max_put_mb": 5, "provider": "aws"}
    return job


def test_an_upload_in_pieces_is_whole_and_keeps_its_condition(store):
    assert outcomes(run(large_job(store))) == ["created"]
    assert len(store.relay.writes) > 2
    run(store.reading("t.csv"))
    assert Path("got.csv").read_text() == LARGE

    def intrude(request):
        store.put("raced.csv", OTHER)
        request.forward()

    store.relay.spoil(lambda request: len(request.body) > 1e6, intrude)
    assert "conflict" in failure(large_job(store, "raced.csv")).error
    assert store.get("raced.csv").decode() == OTHER
    if store.scheme == "s3":
        listed = store.bare.sdk.list_multipart_uploads(Bucket="lake", Prefix=store.folder)
        assert "Uploads" not in listed


def test_a_commit_that_fails_midway_names_what_it_wrote_and_a_repeat_completes_it(store):
    job = store.job(noise(100), "p{part}.csv", max_file_mb=0.001, manifest=store.url("all.json"))
    store.relay.spoil(lambda r: r.writes and r.concerns("p00002"), lambda r: r.answer(403))
    report = failure(job)
    written = [file for file in files(report) if file["outcome"] == "created"]
    assert [file["path"] for file in written] == [store.url(name) for name in store.names()]
    assert report.written == sum(file["rows"] for file in written) > 0
    assert not {"all.json", "p00002.csv"} & set(store.names())
    assert f"Not written: {store.url('p00002.csv')}" in report.error

    assert outcomes(run(job))[:2] == ["unchanged", "created"]
    assert store.relay.writes[-1].concerns("all.json")


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_a_manifest_follows_the_object_that_if_etag_replaces(store):
    etag = files(run(store.job(OLD, manifest=store.url("all.json"))))[0]["etag"]
    job = store.job(NEW, manifest=store.url("all.json"), if_etag=etag)
    assert outcomes(run(job)) == ["replaced", "replaced"]
    assert outcomes(run(job)) == ["unchanged", "unchanged"]
    run(store.job(NEW, path="local.csv", manifest=store.url("local.json")))
    assert b'"rows": 2' in store.get("local.json")


def test_a_conflict_on_a_later_part_writes_none(store):
    store.put("p00002.csv", OLD)
    assert "conflict" in failure(store.job(noise(100), "p{part}.csv", max_file_mb=0.001)).error
    assert store.names() == ["p00002.csv"]


def test_overwriting_an_export_removes_the_parts_that_it_no_longer_has(store):
    options = {"max_file_mb": 0.001, "overwrite": True}
    run(store.job(noise(150), "p{part}.csv", **options))
    assert len(store.names()) > 3
    run(store.job(NEW, "p{part}.csv", **options))
    assert (store.names(), store.get("p00001.csv").decode()) == (["p00001.csv"], NEW)
