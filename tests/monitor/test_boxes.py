import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levada.errors import JobError
from levada_monitor.editor.boxes import from_box, pairs_in
from tests.monitor.helpers import PASSWORD

AROUND = [
    "n: {a: 1}\nlogin:\n  pass: SECRET",
    "text: |\n  pass: a #b\nlogin:\n  pass: SECRET\nlist: [a,\n  b]",
    "list: [\n  a]\nlogin:\n  'pass':SECRET\nnote: Dear Ana,",
]
FLOWING = ["login: {pass: SECRET}", "{login: {\n  pass: SECRET\n}}", "login:\n  pass:\n    SECRET"]


@pytest.mark.parametrize("box", AROUND)
def test_a_secret_is_the_rest_of_its_line(box):
    for secret in [PASSWORD, "a: b", "'a", "[a", "| a", "|", "- a", "it's", "0123", "~", "a # b,"]:
        found = from_box(box.replace("SECRET", secret))
        assert found.pop("login") == {"pass": secret}
        assert found | {"login": {"pass": "x"}} == from_box(box.replace("SECRET", "x"))


@settings(max_examples=300)
@given(st.text("ab#,[]{}!&|>-?\\ ", min_size=1, max_size=6), st.sampled_from(AROUND + FLOWING))
def test_a_secret_arrives_as_typed_or_is_refused(secret, box):
    secret = secret.strip() if box in FLOWING else secret.lstrip()
    try:
        found = from_box(box.replace("SECRET", secret or "a"))["login"]
    except JobError:
        return
    # A list or a block that is empty, or is written on lines of its own, is no password.
    is_block = not found["pass"] or box == FLOWING[2]
    assert found == {"pass": secret or "a"} or (is_block and secret[0] in "[{-?|>")


@pytest.mark.parametrize(
    "box",
    ["pass: [abc]", "pass: {abc}", "pass: abc ", 'pass: "a\\nb"', "{pass: a,b}", "{pass: a, b}"],
)
def test_a_secret_that_has_two_readings_is_refused(box):
    with pytest.raises(JobError, match="secret in line 2"):
        from_box(f"\n{box}")


def test_blocks_lists_and_json_stay_what_they_are():
    box = "auth: {user: a, pass: '[b]'}\nkey: ['a']\nnote: Order #5\ntoken: |\n  a #b\n"
    block = {"user": "a", "pass": "[b]"}
    assert from_box(box) == {"auth": block, "key": ["a"], "note": "Order #5", "token": "a #b\n"}
    assert from_box('{\n  "pass": "a\\"b #c",\n  "n": 1\n}') == {"pass": 'a"b #c', "n": "1"}
    assert list(pairs_in("pass:a: b\n\ndc:title: c")) == [("pass", "a: b"), ("dc:title", "c")]
