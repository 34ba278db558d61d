import asyncio
import os
import shutil
import socket
import threading

import httpx
import pytest
import uvicorn

from levada_engine import Journal
from levada_monitor.app import make_app
from tests.monitor.helpers import Shop, eventually, sign_in


@pytest.fixture
def address(tmp_path):
    """A monitor of the test's folder and journal, in this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        app = make_app(tmp_path, port, "open-sesame")
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{port}/?token=open-sesame"
        server.should_exit = True
        thread.join()


@pytest.fixture
def client(address):
    with httpx.Client(follow_redirects=True, timeout=90, verify=False) as client:
        sign_in(client, address)
        yield client


@pytest.fixture
def ended():
    """Waits for the run whose page a reply is, and gives it."""

    def wait(reply):
        assert reply.status_code == 200, reply.text
        run = reply.url.path.partition("/runs/")[2]
        with Journal() as journal:
            eventually(lambda: journal.run(run)["status"] != "running")
            return journal.run(run)

    return wait


@pytest.fixture
def shop():
    with Shop() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@pytest.fixture(scope="session")
def chromium():
    """One for each test process, with the event loop that Playwright leaves as if running."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")  # The lightest first.
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        hint = "chromium is not installed; on Debian: apt-get install chromium-headless-shell"
        (pytest.fail if os.environ.get("LEVADA_REQUIRE_SERVERS") else pytest.skip)(hint)
    from playwright.sync_api import sync_playwright

    offline = ("background-networking", "component-update", "sync", "quic", "gpu")
    with sync_playwright() as playwright:
        arguments = ["--no-first-run", "--no-proxy-server", *(f"--disable-{x}" for x in offline)]
        launched = playwright.chromium.launch(executable_path=program, args=arguments)
        yield launched, (loop := asyncio.get_running_loop())
        asyncio._set_running_loop(loop)


@pytest.fixture
def browser(chromium):
    """Playwright's loop is put aside after each test, or no other test could run one."""
    launched, loop = chromium
    asyncio._set_running_loop(loop)
    yield launched
    asyncio._set_running_loop(None)


@pytest.fixture
def page(browser):
    """Fails its test on a script's error or dialog, and on a request to any other host."""
    from playwright.sync_api import expect

    expect.set_options(timeout=40_000)
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent))
        yield page
        assert faults == []
