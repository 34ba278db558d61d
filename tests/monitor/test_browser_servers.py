"""The form, Cancel, Resume and downloads, with real servers at the other end."""

from pathlib import Path
from urllib.parse import urlsplit

import yaml
from playwright.sync_api import expect

from levada_engine import home
from tests import servers
from tests.dask.cluster import Cluster
from tests.monitor.helpers import (
    PASSWORD,
    TOKEN,
    button,
    field,
    fill,
    holding,
    lines_of,
    open_more,
    slow_job,
    status,
    write,
)
from tests.sql.conftest import new_database, pg, postgres_server  # noqa: F401 (fixtures)
from tests.storage.conftest import Store, loopback_only, server  # noqa: F401 (fixtures)
from tests.storage.relay import Relay


def cancel_and_resume(page, shop, look_while_stopped):
    """The shop's /slow goes on giving pages until the run has been resumed."""
    expect(page.locator("#log")).to_contain_text("Page 2")
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("interrupted")
    look_while_stopped()
    shop.gate.set()
    button(page, "Resume").click()
    expect(page.locator("#forecast")).to_contain_text("goes on")
    button(page, "Resume").click()
    expect(status(page)).to_have_text("succeeded")
    expect(page.locator("#attempts .badge")).to_have_text(["interrupted", "succeeded"])
    return int(page.locator("#counts dd").first.inner_text().replace(",", ""))


def test_an_api_behind_oauth2_is_loaded_into_postgresql(page, address, shop, pg):  # noqa: F811
    pg.sql("CREATE TABLE t (id integer CHECK (id <> 1))")
    url = urlsplit(pg.url)
    page.goto(address.replace("/?", "/new?"))
    page.get_by_label("Source").select_option("rest")
    fill(page, "steps.0", url=f"{shop.url}/slow")
    field(page, "steps.0.auth").select_option("oauth2")
    fill(page, "steps.0.auth", token_url="/oauth", client_id="ana", client_secret=PASSWORD)
    page.get_by_label("Target").select_option("sql")
    fill(page, "steps.1", url=url._replace(netloc=url.netloc.partition("@")[2]).geturl(), table="t")
    fill(page, "steps.1.url", user=url.username, password=servers.PASSWORD)
    field(page, "steps.1.mode").select_option("append")
    open_more(page, "job")
    fill(page, "job.errors", max_rejects="1")
    page.get_by_label("File name").fill("shop")
    button(page, "Save and run").click()

    def nothing_is_loaded():
        expect(page.locator("#targets .badge")).to_have_text("unchanged")
        assert pg.rows() == []

    read = cancel_and_resume(page, shop, nothing_is_loaded)
    assert pg.rows() == [(n,) for n in range(read) if n != 1]
    with page.expect_download() as rejects:
        page.get_by_role("link", name="Download rejects").click()
    assert [reject["raw"] for reject in lines_of(rejects.value.path())] == ['{"id":1}']
    assert not [s for s in ("Bang99", TOKEN, servers.PASSWORD) if holding(s, ".", home())]


def test_a_worker_writes_to_s3_and_to_a_file(page, address, shop, server, tmp_path_factory):  # noqa: F811
    port, bare = server("s3")
    with Relay(port) as relay, Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        bucket, worker = Store(bare, relay), cluster.join("worker", SHOP_TOKEN=TOKEN)
        source = yaml.safe_load(slow_job(shop))["steps"][0]
        targets = [{"write": "csv", **bucket.step("a.csv")}, {"write": "csv", "path": "a.csv"}]
        write({"load.yaml": yaml.safe_dump({"steps": [source, *targets]})})
        write({"far.yaml": f"session: load.yaml\nworker: {cluster.address}\n"})
        page.goto(address.replace("/?", "/job/run?file=far.yaml&"))
        button(page, "Run").click()

        def nothing_is_written():
            assert bucket.names() == [] and not Path("a.csv").exists()

        read = cancel_and_resume(page, shop, nothing_is_written)
        expect(page.locator("#about")).to_contain_text(worker)
        expect(page.locator("#files")).to_contain_text(f"{bucket.url('a.csv')} not on this machine")
        with page.expect_download() as output:
            page.locator("#files a").click()
        expected = "id\n" + "".join(f"{n}\n" for n in range(read))
        assert output.value.path().read_text() == bucket.get("a.csv").decode() == expected
        relay.shutdown()
