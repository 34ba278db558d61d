"""Stores, rights and neighbours that differ from the plain case."""

import base64
import re
from pathlib import Path
from unittest.mock import Mock

import pytest
from botocore.credentials import ContainerProvider, InstanceMetadataProvider
from botocore.stub import Stubber

from levada_engine import run
from levada_s3.client import S3Client
from levada_s3.options import is_aws
from levada_s3.storage import S3Storage
from tests.storage.helper import NEW, OLD, OTHER, failure, outcomes

s3_only = pytest.mark.parametrize("store", ["s3"], indirect=True)


@s3_only
def test_the_upload_of_another_client_is_left_alone(store):
    where = {"Bucket": "lake", "Key": store.folder + "t.csv"}
    upload = store.bare.sdk.create_multipart_upload(**where)["UploadId"]
    run(store.job(NEW))
    assert store.bare.sdk.list_parts(**where, UploadId=upload)["UploadId"] == upload
    assert store.names() == ["t.csv"]


@s3_only
@pytest.mark.parametrize("section", ["", "services = own\n[services own]\ns3 =\n  "])
def test_the_endpoint_of_a_profile_is_not_offered_the_machines_role(store, section, monkeypatch):
    Path("config").write_text(f"[profile lake]\n{section}endpoint_url = {store.endpoint}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("config").absolute()))
    for provider in (ContainerProvider, InstanceMetadataProvider):
        monkeypatch.setattr(provider, "load", lambda _: pytest.fail("the role was asked for"))
    store.options = {"profile": "lake"}
    assert "no S3 credentials" in failure(store.job(NEW)).error


def test_a_customers_server_in_aws_is_not_s3():
    own = (
        "s3",
        "s3.dualstack.us-gov-west-1",
        "bucket.vpce-1a.s3.eu-west-1.vpce",
        "s3-fips.us-east-2",
    )
    others = "ec2-1-2-3-4.compute-1", "s3-gateway-1.us-east-1.elb", "a.execute-api.us-east-1"
    assert tuple(host for host in own + others if is_aws(f"https://{host}.amazonaws.com")) == own


@s3_only
@pytest.mark.parametrize("may_list", [False, True])
def test_a_403_for_an_absent_object_does_not_forbid_writing(store, may_list):
    def rule(request):
        status, *rest = request.ask()
        denied = status == 404 or ("list-type" in request.path and not may_list)
        request.answer(*((403,) if denied else (status, *rest)))

    store.relay.rule = rule
    store.relay.spoil(lambda request: request.writes, lambda request: request.answer(503))
    assert outcomes(run(store.job(OLD, overwrite=True))) == ["created"]
    assert outcomes(run(store.job(NEW, overwrite=True))) == ["replaced"]


@pytest.mark.parametrize(
    ("flaw", "header"),
    [("ignores", "If-None-Match"), ("ignores", "If-Match"), ("refuses", "If-None-Match")],
)
def test_a_store_without_conditions_stops_the_run_unless_the_job_opts_out(store, flaw, header):
    def rule(request):
        query = re.search(
            rf"&ifGenerationMatch={'0' if 'None' in header else '[1-9]'}\d*", request.path
        )
        if request.writes and (query or header in request.headers) and flaw == "refuses":
            return request.answer(501)
        if store.scheme == "az" and header in request.headers:  # The header is signed.
            status, headers, body = request.ask()
            return request.answer(201) if status >= 400 else request.answer(status, headers, body)
        del request.headers[header]
        request.path = request.path.replace(query[0], "") if query else request.path
        return request.forward()

    store.put("t.csv", OLD)
    store.relay.shows_probes, store.relay.rule = True, rule
    report = failure(store.job(NEW, overwrite=True))
    assert f"this store {flaw}" in report.error
    assert (report.in_doubt, store.names(), store.get("t.csv").decode()) == (0, ["t.csv"], OLD)

    if flaw == "ignores":  # Only a store that refuses shows that no condition is sent.
        return
    store.options["unconditional_writes"] = True
    assert outcomes(run(store.job(NEW, overwrite=True))) == ["replaced"]
    assert "conflict" in failure(store.job(OTHER)).error


def test_new_objects_have_a_content_type_and_the_jobs_settings(store):
    options, expected = {
        "s3": (
            {"kms_key_id": "key-1", "acl": "bucket-owner-read", "storage_class": "STANDARD_IA"},
            ["aws:kms", "key-1", "bucket-owner-read", "STANDARD_IA"],
        ),
        "gs": (
            {"kms_key_id": "key-1", "acl": "bucketOwnerRead", "storage_class": "NEARLINE"},
            ["kmsKeyName=key-1", "predefinedAcl=bucketOwnerRead", "NEARLINE"],
        ),
        "az": ({"encryption_scope": "scope-1", "storage_class": "Cool"}, ["scope-1", "Cool"]),
    }[store.scheme]
    store.options |= options
    run(store.job(NEW))
    [put] = store.relay.writes
    sent = f"{put.path} {put.headers} {put.body}"
    assert [word for word in ["text/csv", *expected] if word not in sent] == []
    run(store.job(NEW, "_levada/t.csv"))
    put = store.relay.writes[-1]
    assert options["storage_class"] not in f"{put.headers} {put.body}"


def test_a_directory_bucket_is_listed_by_folder_and_read_in_order():
    storage, bucket = S3Storage(anonymous=True, endpoint="http://127.0.0.1:9"), "b--use1-az4--x-s3"
    client, context = S3Client(Mock(), storage), Mock()
    context.shared = lambda _, make: make().__enter__()
    listed = [{"Key": f"d/{name}", "Size": 1, "ETag": "e"} for name in ("p2", "q", "p1")]
    with Stubber(client._s3) as stub, pytest.MonkeyPatch.context() as patch:
        patch.setattr(S3Storage, "client", lambda *_: client)
        stub.add_client_error("head_object", http_status_code=404)
        stub.add_response(
            "list_objects_v2", {"Contents": listed}, {"Bucket": bucket, "Prefix": "d/"}
        )
        found = storage.find(context, f"s3://{bucket}/d/p*")
    assert [entry.path[-2:] for entry in found] == ["p1", "p2"]


@pytest.mark.parametrize("store", ["az"], indirect=True)
def test_leftover_blocks_with_ids_of_another_length_do_not_block_a_write(store, monkeypatch):
    monkeypatch.setattr("levada_azure.client._BLOCK_BYTES", 8)
    blob = store.bare.sdk.get_blob_client(store.folder + "t.csv")
    with monkeypatch.context() as patch:  # An id that is no text, as other SDKs make them.
        encoded = base64.b64encode(b"\xff" * 16).decode()
        patch.setattr("azure.storage.blob._blob_client_helpers.encode_base64", lambda _: encoded)
        blob.stage_block("any", b"left over")
    run(store.job(NEW))
    assert store.get("t.csv").decode() == NEW
