import os
import re
import subprocess
from pathlib import Path

import levada_engine
from tests.bench.measure import LEVADA, ROOT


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
    assert os.listdir("exports") == ["orders-2026-03-03.jsonl"]


def test_the_python_example_runs():
    exec(blocks("docs/commands.md", "python")[0], {})
    assert Path("people.csv").read_text() == "id,name\n1,Ana\n"


def test_the_first_jobs_that_a_reader_meets_are_valid(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token")
    for page in ("README.md", "docs/jobs.md", "docs/incremental.md"):
        Path("job.yaml").write_text(blocks(page, "yaml")[0])
        assert levada_engine.run("job.yaml", action="check").status == "succeeded"


def test_every_link_leads_to_a_file_and_the_readme_to_every_page():
    pages = sorted((ROOT / "docs").rglob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"
    readme = (ROOT / "README.md").read_text()
    assert [page for page in pages if f"({page.relative_to(ROOT)})" not in readme] == []
