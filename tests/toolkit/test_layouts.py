"""Seeded layouts are read right or stop the run; the ordinary ones are read."""

from tests.toolkit.layouts import READERS, layout, outcome


def test_no_table_with_values_is_misread_and_no_ordinary_one_is_refused():
    for seed, made in enumerate(map(layout, range(250))):
        for name, read in READERS.items():
            result = outcome(made, read)
            if set(made.traits) <= {"holes", "stray"}:
                assert result == "right", (seed, name)
            elif made.has_values:  # Words alone may give no sign.
                assert result != "misread", (seed, name)
