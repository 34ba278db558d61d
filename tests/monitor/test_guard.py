import os
import socket
from pathlib import Path

import httpx
import pytest

import levada_engine
from tests.monitor.helpers import COPY, ORDERS, write


def test_every_page_needs_the_token_its_host_and_its_origin(client):
    from levada_monitor.app import PAGES

    write({"copy.yaml": COPY, "orders.csv": ORDERS})
    run, port = levada_engine.run("copy.yaml").run, client.base_url.port
    wrong = [
        {"Cookie": ""},
        {"Cookie": "levada=open-sesame"},
        {"Host": f"example.test:{port}"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ]
    for route in [*PAGES, "GET /static/style.css"]:
        methods, path = route.replace("{run}", run).replace("{number:int}", "0").split()
        for headers in wrong:
            reply = client.request(
                methods.split(",")[-1], f"{path}?file=copy.yaml", headers=headers
            )
            assert reply.status_code == 403 and "set-cookie" not in reply.headers
    assert client.get("/?token=é").status_code == 403
    reply = client.get("/", headers={"Origin": f"http://127.0.0.1:{port}"})
    assert (
        reply.status_code == 200 and "script-src 'self'" in reply.headers["content-security-policy"]
    )


def test_the_cookie_is_of_no_use_without_the_root(client):
    cookie, base = client.cookies["levada"], client.base_url.copy_with(path="/")
    for address in (base, base.join("jobs"), base.join(f"?token={cookie}")):
        reply = client.get(address, headers={"Cookie": f"levada={cookie}"})
        assert reply.status_code == 403 and client.base_url.path.strip("/") not in reply.text


def test_only_a_runs_own_outputs_are_served(client, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "other.yaml"
    write({"copy.yaml": COPY, "orders.csv": ORDERS, outside: COPY})
    files = f"/runs/{levada_engine.run('copy.yaml').run}/files"
    output = Path("copy.jsonl")
    assert client.get(f"{files}/0").content == output.read_bytes()
    relative = os.path.relpath(outside)
    asked = [f"{files}/1", f"{files}/..%2Forders.csv", "/static/..%2Fapp.py", "/runs/none"]
    asked += [f"/job{p}?file={f}" for p in ("", "/edit", "/run") for f in (outside, relative)]
    assert {client.get(path).status_code for path in [*asked, "/job?file=orders.csv"]} == {404}
    output.write_bytes(output.read_bytes().upper())
    assert client.get(f"{files}/0").status_code == 410
    output.rename("moved")
    assert "removed since" in client.get(f"{files}/0").text
    output.symlink_to("moved")
    assert client.get(f"{files}/0").status_code == 410


@pytest.mark.parametrize("query", ["before=x", "before=" + "9" * 30, "before=-1"])
def test_a_bad_address_gets_a_message(client, query):
    reply = client.get(f"/runs?{query}")
    assert reply.status_code == httpx.codes.BAD_REQUEST and "whole number" in reply.text


def test_a_taken_port_and_a_missing_folder_are_explained(levada):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in levada("monitor", "--port", taken.getsockname()[1], code=1).stderr
    assert "not a folder" in levada("monitor", "--jobs", "nowhere", code=2).stderr
