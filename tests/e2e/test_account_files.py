import json
import os
from pathlib import Path
from unittest.mock import patch

import levada_engine
from levada.errors import LevadaError
from tests.engine.support import api, into_sqlite


def test_an_account_that_comes_back_does_not_overwrite_the_file_of_another(monkeypatch):
    def run(account):
        monkeypatch.setenv("TOKEN", f"token-of-{account}")
        return levada_engine.run("job.json", check=False).status

    with api(lambda _: [{"owner": os.environ["TOKEN"][-1]}]) as (url, _):
        auth = {"type": "bearer", "token": "${env:TOKEN}"}
        source = {"read": "rest", "url": url, "paginate": {"type": "none"}, "auth": auth}
        steps = [source, {"write": "csv", "path": "out/{uuid}.csv"}, into_sqlite(mode="append")]
        Path("job.json").write_text(json.dumps({"steps": steps}))
        with patch("levada_sql.load.session.Session.checkpoint", side_effect=LevadaError("down")):
            assert run("A") == "failed"
        assert len(list(Path("out").glob("*.csv"))) == 1
        assert [run("B"), run("A")] == ["succeeded"] * 2
    assert sorted(path.read_text().split()[1] for path in Path("out").glob("*.csv")) == ["A", "B"]
