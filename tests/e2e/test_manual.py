import os
import re
import subprocess
from pathlib import Path

import pytest

import levada_engine
from tests.bench.measure import LEVADA, ROOT

DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*ROOT.glob("*.md"), *DOCS, *ROOT.glob("contrib/*/README.md")]


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [code for named, code in fenced if named == language]


def test_the_tutorial_runs_and_prints_what_it_shows():
    path = f"{Path(LEVADA).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks("docs/tutorial.md", "sh"))],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    for shown in [*blocks("docs/tutorial.md", ""), "exit code 1"]:
        assert shown in done.stdout
    assert sorted(os.listdir("exports")) == ["_levada", "orders-2026-03-03.jsonl"]


def test_the_python_example_runs():
    exec(blocks("docs/commands.md", "python")[0], {})
    assert Path("people.csv").read_text() == "id,name\n1,Ana\n"


def test_every_mapping_in_the_manual_is_valid(monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", "sqlite:///warehouse.db")
    for name in ("SHOP_TOKEN", "LAKE_ACCESS_KEY", "LAKE_SECRET_KEY"):
        monkeypatch.setenv(name, "a-dummy")
    monkeypatch.setenv("LAKE_ENDPOINT", "http://127.0.0.1:9000")  # A check does not connect.
    Path("taps/postgres/bin").mkdir(parents=True)
    Path("taps/postgres/bin/tap-postgres").touch(0o700)
    jobs = [code for page in ["README.md", *DOCS] for code in blocks(page, "yaml")]
    mappings = [job for job in jobs if re.search("^steps:", job, re.M)]
    assert len(mappings) >= 10
    for mapping in mappings:
        Path("job.yaml").write_text(mapping)
        assert levada_engine.run("job.yaml", action="check").status == "succeeded"


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in DOCS if f"({page.relative_to(ROOT)})" not in readme] == []
