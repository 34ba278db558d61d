"""The journal that 0.1.0 wrote opens whole."""

import json
import re
import subprocess
from html import unescape

import httpx
import pytest

import levada_engine
from tests.bench.measure import LEVADA
from tests.released.world import STORED, fill

LISTED = ("run", "job", "kind", "parent", "status", "seconds")
COUNTS = ("read", "written", "rejected", "filtered", "in_doubt")


@pytest.fixture
def old(upgrade):
    return upgrade()


@pytest.fixture
def history(old):
    """What 0.1.0 itself listed, newest first."""
    text = (STORED / "history.json").read_text("utf-8")
    return json.loads(fill(text, {"folder": str(old.jobs.parent)}))


def part_of(found, names):
    return {name: found[name] for name in names}


def test_every_run_is_listed_also_after_a_new_one(old, history, levada):
    assert {run["status"] for run in history} == {"succeeded", "failed", "interrupted"}
    new = old.run("mapping")
    newest, *listed = json.loads(levada("runs", "--json", "--limit", 1000).stdout)
    assert newest["run"] == new.run
    names = LISTED + COUNTS
    assert [part_of(run, names) for run in listed] == [part_of(run, names) for run in history]


def test_every_reject_is_listed(history):
    assert sum(len(run["rejects"]) for run in history) >= 8
    for run in history:
        found = list(levada_engine.rejects(run["run"]))
        assert len(found) == len(run["rejects"])
        assert list(map(part_of, found, run["rejects"])) == run["rejects"]


@pytest.mark.parametrize(
    ("job", "outcomes"),
    [
        ("two_targets.yaml", ["committed", "unchanged"]),
        ("throttled.yaml", ["partly written"]),
        ("killed_sending.yaml", ["in doubt"]),
    ],
)
def test_a_run_shows_what_it_touched(job, outcomes, history, levada):
    (run,) = (run for run in history if run["job"].endswith(f"/{job}"))
    report = levada("runs", run["run"], "--json").report
    assert part_of(report, COUNTS) == part_of(run, COUNTS)
    assert [step["outcome"] for step in report["steps"][1:]] == outcomes


def test_the_monitor_opens_every_run(old, history):
    command = [LEVADA, "monitor", "--port", "0", "--jobs", old.jobs]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor,
        httpx.Client(follow_redirects=True, timeout=60) as client,
    ):
        try:
            front = client.get(monitor.stdout.readline().strip()).raise_for_status()
            assert 'id="verdict"' in front.text
            link = re.search(f'href="([^"]*){history[0]["run"]}"', front.text)[1]
            for run in history:
                address = front.url.join(link + run["run"])
                assert run["run"] in client.get(address).raise_for_status().text
                for reject in run["rejects"]:
                    page = client.get(f"{address}/rejects").raise_for_status()
                    assert reject["raw"] in unescape(page.text)
        finally:
            monitor.terminate()
