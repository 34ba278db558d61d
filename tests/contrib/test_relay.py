import json
from pathlib import Path

import httpx
import pytest
from graphql import build_schema, graphql_sync

from levada.errors import JobError, LevadaError
from levada_devkit.conformance import serving
from tests.contrib.helper import loaded

SCHEMA = build_schema("""
    type Query { orders(shop: String!, first: Int!, after: String): Orders }
    type Orders { edges: [Edge!]! pageInfo: PageInfo! }
    type Edge { node: Order! }
    type Order { id: Int! total: Int }
    type PageInfo { hasNextPage: Boolean! endCursor: String }
""")
QUERY = """query($shop: String!, $first: Int!, $after: String) {
  orders(shop: $shop, first: $first, after: $after) {
    edges { node { id } } pageInfo { hasNextPage endCursor } } }"""


def orders(_, shop, first, after=None):
    def total(_):
        raise ValueError("no access to this total")

    ids = range(int(after or 0) + 1, 6)[:first]
    edges = [{"node": {"id": id, "total": total if id == 5 else 1}} for id in ids]
    return {"edges": edges, "pageInfo": {"hasNextPage": ids[-1] < 5, "endCursor": str(ids[-1])}}


def answer(request):
    body = json.loads(request.content)
    result = graphql_sync(SCHEMA, body["query"], {"orders": orders}, None, body["variables"])
    return httpx.Response(200, json=result.formatted)


def read(query=QUERY, **options):
    paginate = {"type": "relay", "page_info_path": "data.orders.pageInfo", "size": 2} | options
    with serving(answer) as server:
        body = {"query": query, "variables": {"shop": "main"}}
        step = {"url": server.url, "json": body, "records": "$.data.orders.edges[*].node"}
        return loaded({"read": "rest", "paginate": paginate, "retries": 0} | step)


def test_every_page_of_a_connection_is_read():
    assert read() == [{"id": id} for id in range(1, 6)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{ id }", "{ id total }", "page 3: .* error .*no access to this total"),
        ("{ id }", "{ idd }", "Cannot query field 'idd'"),
        ("hasNextPage", "", "no `hasNextPage`"),
        ("endCursor", "", "no new `endCursor`"),
    ],
)
def test_errors_in_a_200_reply_and_incomplete_queries_fail_the_run(old, new, message):
    with pytest.raises(LevadaError, match=message):
        read(QUERY.replace(old, new))
    assert not Path("loaded.json").exists()


def test_a_cursor_that_the_query_does_not_take_fails_the_run():
    with pytest.raises(LevadaError, match="loop"):
        read(cursor_param="variables.cursor")


@pytest.mark.parametrize(
    "wrong", [{"has_more_path": "x"}, {"in": "query"}, {"page_info_path": "["}]
)
def test_bad_options_are_refused(wrong):
    with pytest.raises(JobError, match=f"paginate.{next(iter(wrong))}"):
        read(**wrong)
