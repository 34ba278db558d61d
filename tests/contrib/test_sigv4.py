"""The vectors, and their example keys, are Amazon Web Services' own: from its Signature Version 4
test suite, and for S3 from "Signature Calculations for the Authorization Header" in the API
reference. No request here leaves the process or this machine.
"""

from datetime import UTC, datetime

import httpx
import pytest

import levada_engine
from levada_devkit.conformance import serving
from levada_sigv4.auth import SigV4
from levada_toolkit.options import build
from tests.contrib.signatures import is_signed

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SPACED = {"My-Header1": " value1", "My-Header2": ' "a   b   c"'}
VECTORS = {
    "get-vanilla": (
        ("GET", "/", {}, None),
        "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31",
    ),
    "get-vanilla-query-order-key-case": (
        ("GET", "/?Param2=value2&Param1=value1", {}, None),
        "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500",
    ),
    "get-vanilla-utf8-query": (
        ("GET", "/?ሴ=bar", {}, None),
        "2cdec8eed098649ff3a119c94853b13c643bcf08f8b0a1d91e12c9027818dd04",
    ),
    "get-header-value-trim": (
        ("GET", "/", SPACED, None),
        "acc3ed3afb60bb290fc8d2dd0098b9911fcaa05412b367055dee359757a9c736",
    ),
    "post-vanilla": (
        ("POST", "/", {}, None),
        "5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b",
    ),
    "post-x-www-form-urlencoded": (
        ("POST", "/", FORM, "Param1=value1"),
        "ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a",
    ),
}


def signature(monkeypatch, moment, request, **options):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: moment)
    (signed,) = build(SigV4, {"region": "us-east-1", **options}).flow(None, request)
    return signed.headers["Authorization"].rpartition("Signature=")[2]


@pytest.mark.parametrize("name", VECTORS)
def test_the_published_suite(name, monkeypatch):
    (method, path, headers, body), expected = VECTORS[name]
    url = f"https://example.amazonaws.com{path}"
    request = httpx.Request(method, url, headers=headers, content=body)
    keys = {"access_key": "AKIDEXAMPLE", "secret_key": "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"}
    moment = datetime(2015, 8, 30, 12, 36, tzinfo=UTC)
    assert signature(monkeypatch, moment, request, service="service", **keys) == expected


def test_the_published_s3_example(monkeypatch):
    url = "https://examplebucket.s3.amazonaws.com/test.txt"
    found = signature(
        monkeypatch,
        datetime(2013, 5, 24, tzinfo=UTC),
        httpx.Request("GET", url, headers={"Range": "bytes=0-9"}),
        service="s3",
        access_key="AKIAIOSFODNN7EXAMPLE",
        secret_key="wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
    )
    assert found == "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"


@pytest.mark.parametrize("service", ["execute-api", "s3"])
def test_a_writers_requests_are_signed_as_they_are_sent(service):
    auth = {"type": "sigv4", "access_key": "id", "secret_key": "dummy", "region": "r"}
    with serving(lambda _: httpx.Response(200)) as server:
        levada_engine.write(
            [{"name": "a b/é"}, {"name": "c+d"}],
            server.url + "/items/{name}?flag&q=a+b:c&q=%2B",
            write="rest",
            auth=auth | {"service": service},
        )
    assert [is_signed(request, "dummy") for request in server.requests] == [True, True]
    assert not is_signed(server.requests[0], "another")
    assert server.requests[0].url.params.get_list("q") == ["a b:c", "+"]
