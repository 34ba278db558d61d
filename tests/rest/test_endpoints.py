import time

import pytest

import levada_engine
from levada.errors import JobError
from tests.rest.jobs import query
from tests.rest.server import Reply, rows

USERS = {"table": "users", "url": "/users", "keys": ["id"]}
POSTS = {"table": "posts", "url": "/users/{name}/posts", "for_each": "users"}


def run(url, /, mode="append", request=None, **source):
    target = {"write": "sql", "url": "sqlite:///shop.db", "mode": mode}
    steps = [{"name": "shop", "read": "rest", "base_url": url} | source, target]
    return levada_engine.run({"name": "shop", "steps": steps}, check=False, **request or {})


def test_endpoints_inherit_and_override(serve):
    def answer(request):
        if request.path == "/login":
            return {"token": "t0ken-value"}
        return {"data": rows(int(request.query.get("page", 7)))}

    api = serve(answer)
    own = {"paginate": {"type": "page", "end": 2}, "query": {"b": "3"}, "headers": {"x-v": "2"}}
    shared = {"query": {"a": "1", "b": "2"}, "headers": {"X-V": "1", "X-W": "1"}, "records": "data"}
    endpoints = [USERS, {"table": "orders", "url": "/orders", "keys": "id"} | own]
    for _ in range(2):
        auth = {"type": "login", "url": "/login"}
        assert run(api.url, "upsert", endpoints=endpoints, auth=auth, **shared).written == 3
    assert (query("SELECT * FROM users"), query("SELECT * FROM orders")) == ([(7,)], [(1,), (2,)])
    assert len(api.at("/login")) == 2
    first = api.at("/orders")[0]
    assert first.query == {"a": "1", "b": "3", "page": "1"}
    assert (first.headers.get_all("X-V"), first.headers["X-W"]) == (["2"], "1")


def test_credentials_are_not_inherited_by_another_origin(serve):
    home, other = serve(rows(1)), serve(rows(2))
    shared = {"auth": {"type": "bearer", "token": "s3cret-1"}, "headers": {"X-Own": "s3cret-2"}}
    shared["query"] = {"api_key": "s3cret-3", "n": "5"}
    run(home.url, endpoints=[USERS, {"table": "rates", "url": other.url}], **shared)
    with pytest.raises(JobError, match="another origin"):
        run(home.url, url=other.url, **shared)
    (request,) = other.requests
    assert request.target == "/?n=5" and "s3cret" not in str(request.headers)


def test_children_run_at_once_in_order_and_carry_the_key(serve):
    def answer(request):
        if request.path == "/users":
            return [{"id": n, "name": f"a/{n}", "team": {"id": "t"}} for n in range(12)]
        time.sleep(0.03)
        if "a%2F3" in request.path:
            return Reply(status=404)
        return [{"n": request.query["page"], "path": request.path}]

    api = serve(answer)
    own = {"query": {"team": "{team.id}"}, "skip_status": [404], "fields": ["n", "path"]}
    report = run(api.url, endpoints=[USERS, POSTS | own | {"paginate": {"type": "page", "end": 2}}])
    assert query("SELECT n, path, _users_id FROM posts") == [
        (page, f"/users/a%2F{n}/posts", n) for n in range(12) if n != 3 for page in "12"
    ]
    assert api.requests[-1].query["team"] == "t"
    assert 1 < api.most_active <= 8
    assert "for 1, page 1 answered 404" in report.steps[0].stopped[1]


@pytest.mark.parametrize("name", [None, "..", ""])
def test_a_parent_that_makes_no_url_is_a_reject(serve, name):
    api = serve([{"id": 1, "name": name}])
    assert run(api.url, endpoints=[USERS, POSTS]).rejected == 1
    assert len(api.requests) == 1


def test_resume_skips_the_parents_that_are_done(serve):
    def answer(request):
        if request.path == "/users":
            return [{"id": n, "name": n} for n in range(5)]
        return Reply(status=400) if request.path in broken else rows(1)

    api, broken = serve(answer), ["/users/3/posts"]
    assert "3/posts, users record 4, page 1" in run(api.url, endpoints=[USERS, POSTS]).error
    broken.clear()
    assert run(api.url, request={"resume": True}, endpoints=[USERS, POSTS]).written == 10
    assert query("SELECT _users_id FROM posts") == [(n,) for n in range(5)]
    assert [each.target for each in api.at("/users")].count("/users") == 1
    assert len(api.at("/users/2/posts")) == 1


def test_all_mistakes_in_endpoints_are_listed(serve):
    endpoints = [USERS | {"timeout": 1}, USERS, {"url": "/a"}, POSTS | {"for_each": "user"}]
    with pytest.raises(JobError) as caught:
        run(serve([]).url, endpoints=endpoints)
    for message in ("timeout_seconds", "earlier endpoint too", "is required", 'mean "users"'):
        assert message in str(caught.value)


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ({}, lambda request: request.query.get("since")),
        ({"json": {"since": None}}, lambda request: request.json["since"]),
        ({"query": {"since": "ge {since}"}}, lambda request: request.query.get("since", "")[3:]),
    ],
)
def test_incremental_asks_from_the_last_cursor(serve, options, asked):
    stored = [{"id": 1, "at": "2026-03-01T08:00:00Z"}]
    api = serve(stored)
    options |= {"incremental": {"field": "at", "param": "since"}, "paginate": {"type": "none"}}
    run(api.url, **options)
    stored.append({"id": 2, "at": "2026-03-01T08:00:00Z"})
    assert run(api.url, **options).written == 1
    first, second = map(asked, api.requests)
    assert not first and "2026-03-01T07:44:00Z" < second <= "2026-03-01T07:45:00Z"


def test_state_follows_the_source_but_not_its_key_or_the_date(serve):
    api = serve(lambda request: [{"id": 1, "at": 5, "kind": request.query["kind"]}])

    def written(kind, key, now):
        asked = {"kind": "${kind}", "api_key": key, "until": "(%now|date%)"}
        request = {"now": now, "params": {"kind": kind}}
        return run(api.url, request=request, query=asked, incremental={"field": "at"}).written

    assert written("a", "first-key", "2026-03-01") == 1
    assert written("a", "second-key", "2026-03-02") == 0
    assert written("b", "second-key", "2026-03-02") == 1


def test_an_endpoint_may_bring_another_kind_of_body(serve):
    api = serve(rows(1))
    run(api.url, json={"a": 1}, endpoints=[USERS, {"table": "t", "form": {"b": "2"}}])
    assert [request.body for request in api.requests] == [b'{"a":1}', b"b=2"]


def test_the_children_of_an_incremental_parent_are_a_delta(serve):
    users = [{"id": 1, "name": "ana"}]
    api = serve(lambda request: users if request.path == "/users" else rows(7))
    endpoints = [USERS | {"incremental": {"field": "id"}, "types": {"name": "text"}}, POSTS]
    for more in ([], [{"id": 2, "name": "bo"}], []):
        assert run(api.url, endpoints=endpoints).status == "succeeded"
        users += more
    assert query("select _users_id from posts") == [(1,), (2,)]
    source = {"read": "rest", "base_url": api.url, "endpoints": endpoints}
    target = {"write": "sql", "url": "sqlite:///shop.db", "mode": "append"}
    job = {"steps": [source, target | {"tables": {"posts": {"mode": "replace"}}}]}
    assert "would overwrite" in levada_engine.run(job, check=False).error


def test_children_that_are_cut_short_hold_their_parents_cursor(serve):
    api = serve([{"id": 1, "name": "ana"}])
    posts = POSTS | {"keys": "id", "paginate": {"type": "page", "start": 1, "max_pages": 1}}
    for _ in range(2):
        run(api.url, "upsert", endpoints=[USERS | {"incremental": {"field": "id"}}, posts])
    assert len(api.at("/users/ana/posts")) == 2


@pytest.mark.parametrize("param", ["since", "sinse"])
def test_a_cursor_parameter_that_is_ignored_is_told(serve, param):
    api = serve(lambda request: rows(*range(int(request.query.get("since", 1)), 5001, 999)))
    options = {"incremental": {"field": "id", "param": param, "lookback": "0"}}
    run(api.url, **options)
    assert ["sinse" in each for each in run(api.url, **options).warnings] == [True] * (
        param == "sinse"
    )
