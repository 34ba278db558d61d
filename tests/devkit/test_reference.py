from pathlib import Path

from levada_devkit.reference import reference

ROOT = Path(__file__).parents[2]


def test_the_page_is_not_stale():
    is_fresh = (ROOT / "docs/reference.md").read_text("utf-8") == reference(ROOT)
    assert is_fresh, "run: python -m levada_devkit.reference docs/reference.md"


def test_it_states_types_defaults_and_what_a_component_changes_of_its_role():
    Path("pyproject.toml").write_text(
        '[project]\nname = "mine"\nentry-points."levada.v1"."paginator.relay" = "any"\n'
    )
    shared, own = reference(Path()).split("### paginator `relay`")
    assert '| `in` | `query`, `body` | `"query"` |' in shared
    assert "| `page_info_path` | text | required |" in own
    assert '| `size_param` | text | `"variables.first"` |' in own
    assert "max_pages" in shared and "max_pages" not in own
