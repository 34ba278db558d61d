"""Credentials, the ways in which stores differ, and the installed command."""

import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from levada_engine import run
from levada_engine.jobs.probing import source_step
from tests.conftest import LEVADA
from tests.storage.helper import NEW, OLD, OTHER, failure, noise, outcomes
from tests.storage.servers import AZURE_KEY

s3_only = pytest.mark.parametrize("store", ["s3"], indirect=True)


def test_missing_credentials_are_named_before_any_request(store):
    store.options = {"endpoint": store.endpoint}
    assert re.search("no .* credentials were found", failure(store.job(NEW)).error)
    assert store.relay.seen == []


@pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
def test_the_usual_environment_is_used_and_kept_secret(store, monkeypatch, caplog):
    caplog.set_level("DEBUG", "levada")
    connection = f"AccountName=dummy;AccountKey={AZURE_KEY};BlobEndpoint={store.endpoint}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    store.options = {}
    assert outcomes(run(store.job(NEW))) == ["created"]

    secret = "dummy-secret" if store.scheme == "s3" else AZURE_KEY
    echo = f"<Error><Code>Denied</Code><Message>bad {secret}</Message></Error>".encode()
    xml = {"Content-Type": "application/xml"}
    store.relay.spoil(lambda r: r.writes, lambda r: r.answer(403, xml, echo))
    error = failure(store.job(NEW, "u.csv")).error
    assert f"PUT {store.url('u.csv')}: 403" in caplog.text
    assert "bad ***" in error
    assert "Check the credentials" in error


@s3_only
def test_an_etag_is_offered_without_quotes_to_a_store_that_wants_it_so(store):
    def quoted(request):
        return request.writes and '"' in request.headers["If-Match"]

    etag = store.put("t.csv", OLD)
    store.relay.spoil(quoted, lambda request: request.answer(412), times=9)
    assert outcomes(run(store.job(NEW, if_etag=etag))) == ["replaced"]
    assert store.relay.writes[-1].headers["If-Match"] == etag


@s3_only
def test_oss_creates_with_its_own_header_and_cannot_replace(store):
    def like_oss(request):
        forbidden = request.headers["x-oss-forbid-overwrite"] and store.names()
        return request.answer(409) if forbidden else request.forward()

    store.relay.shows_probes, store.relay.rule = True, like_oss
    store.options |= {"provider": "oss", "addressing": "path"}
    with pytest.raises(JobError, match="no such condition"):
        run(store.job(NEW, overwrite=True))
    run(store.job(NEW))
    put = store.relay.writes[-1]
    assert (put.headers["x-oss-forbid-overwrite"], put.headers["If-None-Match"]) == ("true", None)


@s3_only
def test_parts_are_refused_where_their_condition_may_be_ignored(store):
    store.options["max_put_mb"] = 5
    assert "may ignore the condition" in failure(store.job(noise(60, width=100_000))).error
    assert store.relay.writes == []


@s3_only
def test_an_upload_left_by_a_kill_is_removed_by_the_next_run(store):
    def unfinished():
        listed = store.bare.sdk.list_multipart_uploads(Bucket="lake", Prefix=store.folder)
        return sorted(upload["Key"].removeprefix(store.folder) for upload in listed["Uploads"])

    store.bare.sdk.create_multipart_upload(Bucket="lake", Key=store.folder + "t.csv.bak")
    store.options |= {"max_put_mb": 5, "provider": "aws"}
    Path("job.json").write_text(json.dumps(store.job(noise(60, width=100_000))))
    arrived, killed = threading.Event(), threading.Event()
    store.relay.spoil(
        lambda request: "partNumber" in request.path, lambda _: (arrived.set(), killed.wait(30))
    )
    with subprocess.Popen([LEVADA, "run", "job.json"], stderr=subprocess.DEVNULL) as process:
        arrived.wait(60)
        process.kill()
    killed.set()
    assert (store.names(), unfinished()) == ([], ["t.csv", "t.csv.bak"])
    run("job.json")
    assert (store.names(), unfinished()) == (["t.csv"], ["t.csv.bak"])


@s3_only
def test_copy_exits_1_on_a_conflict(store, levada):
    Path("in.csv").write_text(NEW)
    etag = store.put("t.csv", OTHER)
    options = [f"-wstorage.{name}={value}" for name, value in store.options.items()]
    assert etag in levada("copy", "in.csv", store.url("t.csv"), *options, code=1).stderr
    levada("copy", "in.csv", store.url("t.csv"), *options, "--mode", "replace")
    assert store.get("t.csv").decode() == NEW


def test_a_folder_shows_its_format_and_a_glob_names_its_table(store):
    how = {"write": "parquet", "partition_by": "k", "storage": store.options}
    levada_engine.write([{"k": "a", "n": 1}], store.url("set"), **how)
    for source in ("set", "set/", "set/k=*/*.parquet"):
        with source_step(store.url(source), {"storage": store.options}) as step:
            assert (step["read"], step["name"]) == ("parquet", "set")


@s3_only
def test_the_documented_example(store, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "docs/examples/object-storage.yaml", "job.yaml")
    Path("orders.csv").write_text(NEW)
    for name in ("endpoint", "access_key", "secret_key"):
        monkeypatch.setitem(os.environ, f"LAKE_{name.upper()}", store.options[name])
    store.folder = "orders/2026-03-01/"
    assert outcomes(run("job.yaml")) == ["created", "created"]
    assert json.loads(store.get("manifest.json"))["rows"] == 2
    assert store.names() == ["manifest.json", "part-00001.parquet"]
