from urllib.parse import quote_plus

import pytest

from levada.secrets import redact
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.text import Text, Value
from levada_toolkit.values import Url

SECRET = """password passwd pwd pass DB_PASS passphrase user[password] user.pass client_secret token
accessToken refresh-token access_key AWS_ACCESS_KEY_ID apiKey X-RapidAPI-Key X-Auth-Key X-Auth-Token
x-csrftoken X-Session-Data x-functions-key X-Ca-Sign DD-APPLICATION-KEY Authorization Cookie appid
app_id appKey jwt id_jwt sig sign key private_key connection_string LEVADA_SECRET_2 otp pin sid
credentials"""
ORDINARY = """pageToken nextPageToken X-Page-Token page[token] sort_key sortKey primary_key
partition_key Idempotency-Key X-Idempotency-Key project_key author authors authority X-Author keys
page_token
key1 keyword X-Keywords monkey bypass compass passenger pass_rate token_type token_url tokens design
call_sign ORACLE_SID spin x_key id client_id user Content-Type X-Request-Id"""


def test_names_are_told_apart():
    assert [name for name in SECRET.split() if not is_secret_name(name)] == []
    assert [name for name in ORDINARY.split() if is_secret_name(name)] == []


def address(written, value):
    before, after = written.split("@")
    parts = tuple(part for part in (before, Value(value, "env", value), after) if part)
    return Url.from_option(Text.of(before + value + after, parts=parts))


@pytest.mark.parametrize(
    ("written", "value", "shown"),
    [
        ("@", "https://h.test/services/T01/B02/x7Yq9z", "https://h.test/***"),
        ("@", "https://h.test/hooks/plainword", "https://h.test/***"),
        ("@", "https://h.test/a1b2c3", "https://h.test/***"),
        ("@", "https://h.test/privatetopic", "https://***"),
        ("@", "https://h.test/run?code=x7Yq9z&page=1", "https://h.test/run?code=***&page=1"),
        ("@", "https://h.test/run?code=plainword", "https://h.test/run?***"),
        ("@/orders", "https://h.test/api/v1/", "https://h.test/***//orders"),
        ("@/orders", "https://h.test/api", "https://h.test/api/orders"),
        ("@/orders", "https://h.test", "https://h.test/orders"),
        ("https://@/orders", "eu1.h.test:8443", "https://eu1.h.test:8443/orders"),
        ("https://h.test/v6/@/latest", "x7Yq9z", "https://h.test/v6/***/latest"),
        ("https://h.test/v6/@/latest", "a b/c+d=e", "https://h.test/v6/***/latest"),
        ("https://h.test/v6/@/latest", "word", "https://h.test/***/latest"),
        ("https://h.test/bot@/send", "123:AbCdEf", "https://h.test/bot***/send"),
        ("/@/latest", "plainword", "/***/latest"),
        ("@", "postgresql://h.test/shop_2026", "postgresql://h.test/shop_2026"),
    ],
)
def test_what_the_environment_adds_to_an_address_is_masked(written, value, shown):
    assert redact(address(written, value)) == shown


def test_the_plain_words_of_an_address_stay_in_messages():
    address("@", "https://h.test/api/customers")
    address("@", "https://h.test/customers")
    address("https://h.test/accounts/@/orders", "1")
    message = 'table "customers" of the api, /data/customers.csv, line 1'
    assert redact(message) == message


@pytest.mark.parametrize("password", ["hunter2", "{p;w}}d 123}"])
def test_a_password_in_a_connection_string_within_a_url_is_masked(password):
    url = Url.from_option(f"mssql:///?odbc_connect={quote_plus(f'UID=a;PWD={password};App=b')}")
    assert redact(url) == "mssql:///?odbc_connect=UID%3Da%3BPWD%3D***%3BApp%3Db"
