"""Objects of a run that did not finish, when its source has changed since."""

from pathlib import Path

import pytest

from tests.storage.helper import NEW, OLD, OTHER, noise
from tests.workflow.support import mapping, put, run, workflow

pytestmark = pytest.mark.parametrize("store", ["gs"], indirect=True)


def exporting(store, name, **options):
    """A workflow that fails until late.csv is there, and a function that runs it on a text."""
    mapping("export.yaml", "in.csv", {"write": "csv", **store.step(name, **options)})
    mapping("bad.yaml", "late.csv", "bad.csv")
    workflow({"run": "export.yaml"}, {"run": "bad.yaml"})

    def export(text, **request):
        put("in.csv", text)
        return run(**request).tasks[0]["error"]

    return export


def held(store):
    return sorted(line for name in store.names() for line in store.get(name).split()[1:])


@pytest.mark.parametrize(
    ("name", "options"),
    [("{part}.csv", {"overwrite": True}), ("{uuid}-{part}.csv", {}), ("{part}.csv", {})],
)
def test_a_rerun_rewrites_them_and_removes_their_surplus(store, name, options):
    export = exporting(store, name, max_file_mb=0.001, **options)
    if options:
        for part in (1, 2):
            store.put(f"{part:05}.csv", OTHER)
    for text, resume in ((OLD, False), (noise(100), False), (NEW, True), (noise(70), False)):
        if resume:
            assert "rejected" in export("id\n1,2\n")
        assert export(text, resume=resume) is None
        assert held(store) == sorted(text.encode().split()[1:])


def test_a_plain_rerun_overwrites_what_is_there_as_it_begins(store):
    export = exporting(store, "t.csv", overwrite=True)
    export(OLD)
    store.put("t.csv", OTHER)
    assert export(NEW) is None
    assert store.get("t.csv").decode() == NEW


@pytest.mark.parametrize("cause", ["a finished run's", "another writer's", "the job's key"])
def test_no_other_object_is_rewritten(store, cause):
    export = exporting(store, "t.csv", **({"idempotency_key": "k"} if "key" in cause else {}))
    if "finished" in cause:
        put("late.csv", OLD)
        export(OLD)
        Path("late.csv").unlink()
    export(OLD)
    if "another" in cause:
        store.put("t.csv", OLD)
    assert "conflict" in export(NEW)
    assert store.get("t.csv").decode() == OLD
