import json
import ssl
import time
from email.utils import formatdate

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from levada.errors import JobError
from tests.rest.jobs import failure, files_holding, ids, load, send
from tests.rest.server import Handler, Reply, numbered, rows

SECRET = "a secret of at least thirty-two bytes"
HMAC = {"type": "jwt", "algorithm": "HS256", "key": SECRET, "claims": {"iss": "robot"}}
PAGED = {"paginate": {"type": "page", "start": 1}, "concurrency": 1}


def unverified(token):
    return jwt.decode(token, options={"verify_signature": False})


def checking(request):
    token = request.form.get("assertion") or request.headers["Authorization"].split()[1]
    try:
        jwt.decode(token, SECRET, ["HS256"], leeway=600, options={"verify_aud": False})
        if unverified(token)["iat"] > time.time() - 590:  # Its own clock is ten minutes slower.
            raise jwt.ImmatureSignatureError
    except jwt.PyJWTError:
        return Reply({"error": "invalid_grant"}, 401)
    return {"access_token": token} if request.form else rows(1)


def test_each_renewal_is_signed_anew(serve):
    pem, pages = trustme.CA().private_key_pem.bytes().decode(), numbered(rows(1), rows(2))
    api = serve(lambda r: {"access_token": "t0ken", "expires_in": 1e-9} if r.form else pages(r))
    file = {"private_key": pem, "private_key_id": "k1", "client_email": "robot@shop.example"}
    auth = {"type": "jwt", "key": json.dumps(file), "algorithm": "ES256", "token_url": "/token"}
    assert ids(api.url, auth=auth, **PAGED) == [1, 2]
    signed = [request.form["assertion"] for request in api.at("/token")]
    assert len({unverified(each)["jti"] for each in signed}) == len(signed) > 2
    claims = unverified(signed[0])
    assert (claims["iss"], claims["aud"]) == ("robot@shop.example", f"{api.url}/token")
    assert claims["exp"] - claims["iat"] == 180 and not files_holding(signed[0])
    assert jwt.get_unverified_header(signed[0])["kid"] == "k1"
    one_line = {"key": pem.replace("\n", "\\n"), "params": {"grant_type": "client_credentials"}}
    ids(api.url, auth=auth | one_line, **PAGED)
    assert "client_assertion" in api.at("/token")[-1].form


@pytest.mark.parametrize("exchange", [{}, {"token_url": "/token"}])
def test_a_clock_that_is_fast_is_named_and_corrected(serve, monkeypatch, exchange):
    slow = formatdate(time.time() - 600, usegmt=True)
    monkeypatch.setattr(Handler, "date_time_string", lambda _: slow)
    api = serve(checking)
    assert load(api.url, auth=HMAC | exchange).written == 1
    assert "clock" in load(api.url, auth=HMAC | exchange | {"key": SECRET * 2}).error


def test_a_key_that_cannot_sign_is_not_shown(serve):
    error = failure(serve(checking).url, auth=HMAC | {"algorithm": "RS256"})
    assert "cannot sign with RS256" in error and SECRET not in error


def test_further_oauth2_parameters(serve):
    api = serve(lambda request: {"access_token": "t0ken"} if request.form else rows(1))
    auth = {"type": "oauth2", "token_url": "/token", "client_id": "a", "client_secret": "s3cret"}
    ids(api.url, auth=auth | {"params": {"audience": "https://shop.example/?a&b"}})
    assert api.requests[0].form["audience"] == "https://shop.example/?a&b"


def test_client_certificates(serve):
    def server(answer):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.configure_trust(tls)
        tls.verify_mode = ssl.CERT_REQUIRED
        return serve(answer, tls)

    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    client, api = authority.issue_cert("robot.example"), server(rows(1))
    client.private_key_and_cert_chain_pem.write_to_path("both.pem")
    client.cert_chain_pems[0].write_to_path("cert.pem")
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    sealed = serialization.BestAvailableEncryption(b"pass phrase")
    with open("key.pem", "wb") as file:
        file.write(
            key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, sealed)
        )
    trust = {"verify": "ca.pem", "retries": 0}
    assert load(api.url, **trust).status == "failed"
    apart = trust | {"client_cert": "cert.pem", "client_key": "key.pem"}
    assert "password" in failure(api.url, **apart)
    moved = server(Reply(status=302, headers={"Location": api.url}))
    assert failure(moved.url, client_cert="both.pem", **trust) and not api.requests
    assert ids(api.url, client_key_password="pass phrase", **apart) == [1]
    assert send(rows(1), api.url, client_cert="both.pem", **trust).written == 1
    with pytest.raises(JobError, match="found a PEM text") as refusal:
        load(api.url, client_cert="cert.pem", client_key=client.private_key_pem.bytes().decode())
    assert "BEGIN" not in str(refusal.value)
