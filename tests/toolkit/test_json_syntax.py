"""Pins what is read from msgspec's errors, so that a release which changes them fails here."""

import msgspec
import pytest

from levada_toolkit.json import syntax_fault


def fault_of(text, wanted=msgspec.Raw):
    with pytest.raises(ValueError) as caught:
        msgspec.json.decode(text, type=wanted)
    return syntax_fault(caught.value)


@pytest.mark.parametrize(
    ("text", "kind", "offset"),
    [
        *((cut, "truncated", None) for cut in (b"", b'{"a": [1, ', b'["ab', b"[tru", b'{"a"')),
        (b'{"a": 1} \n {"a": 2}', "trailing", 12),
        (b"[1],", "trailing", 4),
        (b'["\\udfff", 1, 2, 3]', "surrogate", 8),
        (b'["\\ud83d and so on"]', "surrogate", 8),
        (b'["\\ud83d\\ud83d", 1]', "surrogate", 14),
        (b"[1, NaN]", "other", 4),
        (b"[1, 2,]", "other", 6),
    ],
)
def test_kind_and_place(text, kind, offset):
    fault = fault_of(text)
    assert (fault.kind, fault.offset) == (kind, offset)


def test_the_reason_is_bare():
    assert fault_of(b"[1, NaN]").reason == "invalid character"


def test_a_number_in_another_error_is_no_place():
    fault = fault_of(b"[{}, 1]", list[dict])
    assert (fault.kind, fault.offset) == ("other", None)
