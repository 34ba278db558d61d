import hashlib
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from attrs import frozen

import levada_engine
from levada.contract import Auth
from tests.rest.jobs import failure, files_holding, ids, load, send
from tests.rest.server import Reply, rows

LOGIN = {"type": "login", "url": "/login", "json": {"user": "ana", "password": "pa55word"}}
OAUTH = {"type": "oauth2", "token_url": "/token", "client_id": "app", "client_secret": "pa55word"}


def basic(text):
    return f"Basic {b64encode(text.encode()).decode()}"


def bearer(request):
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def test_fixed_credentials(serve):
    api = serve(rows(1))
    load(api.url, auth={"type": "basic", "username": "ana", "password": "pä:55"})
    load(api.url.replace("//", "//ana:p%4055@"))
    load(api.url, auth={"type": "bearer", "token": "t0ken-value\n"})
    sent = [request.headers["Authorization"] for request in api.requests]
    assert sent == [basic("ana:pä:55"), basic("ana:p@55"), "Bearer t0ken-value"]


def test_one_login_serves_all_threads_until_it_expires(serve):
    def answer(request):
        with api.lock:
            if request.path == "/login":
                return {"token": f"t0ken-{len(api.at('/login'))}"}
            if bearer(request) != f"t0ken-{len(served) // 3 + 1}":
                return Reply(status=401)
            served.append(request)
        return rows(int(request.query["page"]))

    api, served = serve(answer), []
    assert ids(api.url, auth=LOGIN, paginate={"type": "page", "end": 50}) == list(range(1, 51))
    assert len(api.at("/login")) == 17


def test_a_token_may_expire_during_a_rate_limit(serve):
    replies = [Reply(b"", 429, {"Retry-After": "0"}), Reply(status=401), rows(1)]
    api = serve(lambda request: {"token": "t0ken"} if request.path == "/login" else replies.pop(0))
    assert ids(api.url, auth=LOGIN) == [1]
    assert len(api.at("/login")) == 2


def test_the_token_is_spelt_for_each_place(serve):
    token = 'a+b/"c=='
    api = serve(lambda r: {"data": {"t": token}} if r.path == "/api/login" else rows(1))
    auth = {"type": "login", "url": "login", "query": {"u": "ana"}, "token_path": "data.t"}
    places = {"query": {"t": "$token"}, "headers": {"X-T": "T $token"}, "auth": auth}
    load("/$token", base_url=f"{api.url}/api", json={"t": "$token"}, **places)
    login, request = api.requests
    assert (login.method, login.query) == ("GET", {"u": "ana"})
    assert request.path == "/api/a%2Bb%2F%22c%3D%3D"
    assert request.query == request.json == {"t": token}
    assert (request.headers["X-T"], request.headers["Authorization"]) == (f"T {token}", None)
    load(api.url, base_url=f"{api.url}/api", form={"t": "$token"}, auth=auth)
    assert api.requests[-1].form == {"t": token}


def test_a_logins_user_and_password_go_into_its_body(serve):
    api = serve(lambda r: {"token": "t0ken-value"} if r.path == "/login" else rows(1))
    auth = {"type": "login", "url": "/login", "username": "ana", "password": '0 &"$token'}
    sent = {"username": "ana", "password": auth["password"]}
    load(api.url, auth=auth | {"send_as": "form"})
    load(api.url, auth=auth | {"form": {"scope": "all"}})
    load(api.url, auth=auth | {"username_field": "user.email"})
    alone, beside, nested = api.requests[::2]
    assert (alone.form, beside.form) == (sent, sent | {"scope": "all"})
    assert nested.json == {"user": {"email": "ana"}, "password": auth["password"]}


def test_a_record_that_says_token_is_left_alone(serve):
    api = serve({"token": "t0ken-value"})
    send([{"note": "$token"}], api.url, auth=LOGIN, headers={"X-T": "$token"})
    assert api.requests[-1].json == {"note": "$token"}
    assert api.requests[-1].headers["X-T"] == "t0ken-value"


def test_a_form_login_keeps_its_cookies(serve):
    def answer(request):
        if request.path == "/login":
            cookie = f"sid=session-{len(api.at('/login'))}; Path=/"
            return Reply(b"", 302, {"Location": "/home", "Set-Cookie": cookie})
        fresh = request.headers["Cookie"] == "lang=pt; sid=session-2"
        return rows(1) if fresh else Reply(b"", 302, {"Location": "/login?back=1"})

    api = serve(answer)
    assert ids(api.url, auth=LOGIN | {"cookies": True}, headers={"Cookie": "lang=pt"}) == [1]


@pytest.mark.parametrize(
    ("reply", "message", "logins"),
    [
        (Reply(b"pa55word is wrong", 401), "login at /login answered HTTP 401", 1),
        ({"jwt": "t0ken-value"}, 'no token at "token". The reply has: jwt', 1),
        ({"token": "t0ken-value"}, "Check `auth`", 2),
    ],
)
def test_a_failed_login_shows_no_secret(serve, reply, message, logins):
    api = serve(lambda r: reply if r.path == "/login" else Reply(bearer(r).encode(), 401))
    error = failure(api.url, auth=LOGIN)
    assert message in error and "pa55word" not in error and "t0ken" not in error
    assert len(api.at("/login")) == logins


@pytest.mark.parametrize("wants_header", [False, True])
def test_client_credentials(serve, wants_header):
    def answer(request):
        if request.path != "/token":
            return rows(1) if bearer(request) == "t0ken-value" else Reply(status=401)
        by_header = request.headers["Authorization"] == basic("app:pa55word")
        known = by_header if wants_header else request.form["client_secret"] == "pa55word"
        return {"access_token": "t0ken-value"} if known else Reply({"error": "invalid_client"}, 401)

    api = serve(answer)
    assert ids(api.url, auth=OAUTH | {"scopes": ["a", "b"]}) == [1]
    assert {"grant_type": "client_credentials", "scope": "a b"}.items() <= api.requests[
        0
    ].form.items()


def test_runs_share_a_rotating_refresh_token(serve):
    def answer(request):
        nonlocal turn, valid
        if request.path != "/token":
            return rows(1) if bearer(request) == valid else Reply(status=401)
        if request.form["refresh_token"] != f"refresh-{turn}":
            return Reply({"error": "invalid_grant"}, 400)
        turn += 1
        valid = f"access-{turn}"
        return {"access_token": valid, "refresh_token": f"refresh-{turn}", "expires_in": 60}

    def run(_):
        return len(
            levada_engine.read(api.url, auth=OAUTH | {"refresh_token": "refresh-0"}).read_all()
        )

    api, turn, valid = serve(answer), 0, None
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, range(2))) == [1, 1]
    assert len(api.at("/token")) == 1
    valid = None
    assert run(0) == 1
    assert (turn, files_holding("refresh-2")) == (2, [])


@frozen
class Signing(Auth):
    def flow(self, context, request):
        signed = request.url.raw_path + request.content
        request.headers["X-Signature"] = hashlib.sha256(signed).hexdigest()
        yield request


def test_another_auth_signs_the_final_request(serve):
    def answer(request):
        wanted = hashlib.sha256(request.target.encode() + request.body).hexdigest()
        return rows(1) if request.headers["X-Signature"] == wanted else Reply(status=403)

    options = {"json": {"a": 1}, "paginate": {"type": "page", "end": 2}}
    assert ids(serve(answer).url, auth=Signing(), **options) == [1, 1]


@frozen
class Rebuilding(Auth):
    def flow(self, context, request):
        yield httpx.Request(request.method, request.url, stream=request.stream)


def test_a_bare_request_of_an_auth_gets_its_host_and_length(serve):
    api = serve(rows(1))
    assert ids(api.url, auth=Rebuilding(), json={"a": 1}) == [1]
    assert [(r.json, r.headers["Host"]) for r in api.requests] == [({"a": 1}, api.url[7:])]


@pytest.mark.parametrize(
    ("auth", "granted"),
    [
        (
            {"type": "oauth2", "token_url": "/in", "client_id": "c", "client_secret": "s3cr+t/=="},
            b'\xef\xbb\xbf{"access_token":"t0ken-123"}',
        ),
        (
            {"type": "oauth2", "token_url": "/in", "client_id": "c", "client_secret": "s3cr+t/=="},
            b"access_token=t0ken%2D123&scope=&expires_in=60&token_type=bearer",
        ),
        ({"type": "login", "url": "/in"}, b"token=t0ken-123"),
        ({"type": "login", "url": "/in", "token_path": "$"}, b"t0ken-123\n"),
    ],
)
def test_a_server_that_bends_the_rules_signs_in(serve, auth, granted):
    def answer(request):
        told = request.headers.get("Authorization")
        if request.path != "/in":
            return rows(1) if told == "Bearer t0ken-123" else Reply({}, 401)
        is_known = request.method == "GET" or told == "Basic YzpzM2NyK3QvPT0="  # Not URL-encoded.
        return Reply(granted) if is_known else Reply({"error": "invalid_client"}, 401)

    assert ids(serve(answer).url, auth=auth, paginate={"type": "none"}) == [1]
