import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.rest.jobs import query
from tests.rest.server import Reply

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SECRETS = dict.fromkeys(["GITHUB_TOKEN", "STRIPE_KEY", "ODATA_SECRET", "CRM_KEY"], "s3cret-value")


@pytest.fixture
def run(levada):
    for file in EXAMPLES.glob("rest-*"):
        shutil.copy(file, ".")

    def run(name, **params):
        pairs = (word for pair in params.items() for word in ("-p", "=".join(pair)))
        return levada("run", f"rest-{name}.yaml", "--json", *pairs, env=SECRETS).report

    return run


def day(number):
    return f"2026-03-{number:02}T08:00:00Z"


def test_github(serve, run):
    def answer(request):
        if request.path == "/repos/o/r/issues":
            found = [
                each for each in issues if each["updated_at"] >= request.query.get("since", "")
            ]
        else:
            number = int(request.path.split("/")[-2])
            found = [{"id": number * 10 + n, "user": {"login": "ana"}} for n in range(number % 4)]
        page = int(request.query.get("page", 1))
        link = f"<{api.url}{request.path}?{urlencode(request.query | {'page': page + 1})}>"
        headers = {"Link": f'{link}; rel="next"'} if found[page * 2 :] else {}
        return Reply(found[page * 2 - 2 : page * 2], 200, headers)

    issues = [{"id": 100 + n, "number": n, "updated_at": day(n)} for n in range(1, 6)]
    api = serve(answer)
    assert run("github", api=api.url, owner="o", repo="r")["written"] == 5 + 7
    issues[0]["updated_at"] = day(9)
    run("github", api=api.url, owner="o", repo="r")
    asked = api.at("/repos/o/r/issues")[-1].query
    assert asked == {"per_page": "100", "state": "all", "since": asked["since"]}
    assert asked["since"].startswith("2026-03-05T07:44")
    assert len(api.at("/repos/o/r/issues/3/comments")) == 2
    assert api.most_active == 1
    counts = query("SELECT _issues_id, count(*) FROM comments GROUP BY 1", "github.db")
    assert counts == [(101, 1), (102, 2), (103, 3), (105, 1)]


def test_stripe(serve, run):
    def answer(request):
        found = [
            c for c in charges[::-1] if c["created"] >= int(request.query.get("created[gte]", 0))
        ]
        after = request.query.get("starting_after")
        start = [charge["id"] for charge in found].index(after) + 1 if after else 0
        end = start + int(request.query["limit"])
        return {"object": "list", "data": found[start:end], "has_more": end < len(found)}

    def charge(number):
        return {"id": f"ch_{number}", "created": 1772352000 + number, "metadata": {"n": number}}

    api, charges = serve(answer), list(map(charge, range(250)))
    assert (run("stripe", api=api.url)["written"], len(api.requests)) == (250, 3)
    charges.append(charge(250))
    assert run("stripe", api=api.url)["written"] == 1
    assert 900 < 1772352249 - int(api.requests[-1].query["created[gte]"]) < 960
    assert query("SELECT created, metadata FROM charges WHERE id = 'ch_0'", "stripe.db") == [
        (day(1), '{"n":0}')
    ]


def test_odata(serve, run):
    def answer(request):
        if request.path == "/token":
            return {"access_token": "t0ken-value", "expires_in": 3600}
        since, skip = request.query.get("$filter", "").split(" ge ")[-1], request.query.get("$skip")
        found, start = [each for each in orders if each["Modified"] >= since], int(skip or 0)
        link = f"Orders?{urlencode(request.query | {'$skip': start + 2})}"
        more = {"@odata.nextLink": f"{api.url}/{link}"} if found[start + 2 :] else {}
        return {"@odata.count": len(found), "value": found[start : start + 2]} | more

    api, orders = serve(answer), [{"Id": n, "Modified": day(n)} for n in range(1, 6)]
    assert run("odata", api=api.url, login=f"{api.url}/token")["written"] == 5
    assert run("odata", api=api.url, login=f"{api.url}/token")["written"] == 0
    assert api.requests[-1].query["$filter"].startswith("Modified ge 2026-03-05T07:44")


def test_send(serve, run):
    api = serve(Reply(status=201))
    assert run("send", api=api.url)["written"] == 2
    assert api.requests[0].json["contacts"][1] == {
        "email": "luis@example.com",
        "name": "Luis",
        "address": {"city": "Boston", "zip": "02110"},
    }


def test_copy_reads_and_writes_web_urls(serve, levada):
    source, target = serve([{"id": 1}]), serve(Reply(status=204))
    levada("copy", f"{source.url}/orders", f"{target.url}/orders/{{id}}", "-w", "method=PUT")
    assert [(r.method, r.path, r.json) for r in target.requests] == [
        ("PUT", "/orders/1", {"id": 1})
    ]


def test_check_connects_without_sending_records(serve, levada):
    source, target = serve([{"id": 1}]), serve(Reply(status=401))
    steps = f"[{{read: rest, url: '{source.url}'}}, {{write: rest, url: '{target.url}'}}]"
    Path("job.yaml").write_text(f"steps: {steps}")
    assert "401" in levada("check", "job.yaml", "--connect", code=1).stderr
    assert [request.method for request in source.requests + target.requests] == ["GET", "OPTIONS"]
