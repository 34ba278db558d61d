from importlib import import_module
from pathlib import Path

import pytest

from levada_devkit.conformance import Suite
from levada_devkit.reference import components_in

# The other kinds move no records.
ROLES = ("reader", "writer", "auth", "paginator", "storage", "transform", "database")
DECLARED = components_in(Path(__file__).parents[2])


@pytest.mark.parametrize("kind", ROLES)
def test_every_component_in_the_repository_has_a_suite(kind):
    module = vars(import_module(f"tests.conformance.test_{kind}s"))
    suites = [each for name, each in module.items() if name.startswith("Test")]
    covered = {s.component for s in suites if issubclass(s, Suite) and s.kind == kind}
    covered = {each for each in covered if isinstance(each, str)}
    declared = {name for each, name in DECLARED if each == kind}
    assert covered == declared, f"add a suite to tests/conformance/test_{kind}s.py"
