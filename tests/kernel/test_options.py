from pathlib import Path
from typing import Literal

import pytest
from attrs import frozen

from levada.errors import JobError
from levada.options import option
from levada.secrets import Secret, conceal, redact
from levada_toolkit.options import build, override
from levada_toolkit.text import Text


@frozen
class Inner:
    size: int = option(help="", minimum=1)


@frozen
class Example:
    name: str = option(help="")
    mode: Literal["append", "replace"] | None = option(None, help="")
    verify: bool | str = option(True, help="")
    sheets: str | list[str] | None = option(None, help="")
    keys: list[str] = option([], help="")
    inner: dict[str, Inner] = option({}, help="")
    password: Secret | None = option(None, help="")
    in_: float = option(0, help="")


def plain(text):
    return Text.of(text, plain=True)


def test_a_scalar_is_converted_by_the_type_of_its_option():
    data = {"name": "007", "mode": "null", "verify": "false", "keys": "id", "in": "1.5"}
    made = build(Example, {key: plain(value) for key, value in data.items()})
    assert made == Example(name="007", verify=False, keys=["id"], in_=1.5)
    assert type(made.name) is str
    assert build(Example, {"name": "x", "verify": "ca.pem", "sheets": ["a"]}).sheets == ["a"]


def test_all_mistakes_are_reported_with_their_paths():
    with pytest.raises(JobError) as raised:
        build(
            Example, {"mod": "x", "mode": "merge", "inner": {"a": {"size": 0}, "b": {"size": "x"}}}
        )
    assert {str(problem) for problem in raised.value.problems} == {
        'mod: unknown option. Did you mean "mode"?',
        "name: is required.",
        'mode: "merge" is not one of append, replace.',
        "inner.a.size: must be at least 1, not 0.",
        'inner.b.size: expected a whole number, found "x".',
    }


def test_a_plugin_may_use_other_types():
    @frozen
    class Other:
        folder: Path = option(help="")
        pair: tuple[int, Inner] | None = option(None, help="")

    made = build(Other, {"folder": "a", "pair": ["1", {"size": "2"}]})
    assert made == Other(folder=Path("a"), pair=(1, Inner(size=2)))
    with pytest.raises(JobError, match=r"^pair\.1\.size: must be at least 1"):
        build(Other, {"folder": "a", "pair": ["1", {"size": "0"}]})


def test_override_builds_only_what_changes():
    base = build(Example, {"name": "a", "keys": ["id"]})
    assert override(base, {"in": "2"}) == Example(name="a", keys=["id"], in_=2)
    with pytest.raises(JobError, match="Did you mean"):
        override(base, {"nme": "b"})


def test_a_secret_is_hidden_in_every_spelling():
    made = build(Example, {"name": "a", "password": 'p@ss w/"rd'})
    assert "p@ss" not in repr(made)
    assert made.password.reveal() == 'p@ss w/"rd'
    assert redact({"a": ["k=p%40ss+w%2F%22rd", 'p@ss w/\\"rd']}) == {"a": ["k=***", "***"]}


def test_a_short_secret_does_not_garble_other_words():
    conceal("at")
    assert redact("what is at db://me:pw@host") == "what is *** db://me:***@host"
