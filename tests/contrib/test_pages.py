from pathlib import Path

import pytest

import levada_engine
from tests.devkit.helper import blocks

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page", sorted(ROOT.glob("contrib/*/README.md")), ids=lambda p: p.parent.name
)
def test_each_example_is_a_valid_job(page, monkeypatch):
    for name in ("SFTP_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setattr("keyring.get_password", lambda *_: "a-dummy")
    Path("job.yaml").write_text(blocks(page, "yaml")[0])
    assert levada_engine.run("job.yaml", action="check").status == "succeeded"


def test_the_page_on_bundles_shows_the_real_one():
    real = (ROOT / "contrib/feeds/pyproject.toml").read_text("utf-8")
    assert blocks(ROOT / "docs/bundles.md", "toml") == [real]
