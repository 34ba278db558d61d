"""Keeps one source's cells from settling how the ambiguous cells of another are read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from levada_toolkit.columns import Column, kind_of, marked, meta_of
from levada_toolkit.forms import as_text, typed_field

UNPROVEN = "unproven"  # The trait of such a column.
_DATE, _NUMBER = r"(^|\D)(0?\d|1[0-2])[-/.](0?\d|1[0-2])[-/.]\d\d", r"\d[.,]\d{3}($|\D)"
# For each reading that a column's cells can prove, the cells that need the proof.
_IN_NEED = {"dmy": _DATE, "mdy": _DATE, "named": r"\d\W?\pL{3}", "point": _NUMBER, "comma": _NUMBER}


def proofs_in(batches: Iterable[pa.RecordBatch]) -> dict[str, set[str]]:
    """The readings that any of them proves, by the field's name in lower case."""
    proofs = defaultdict[str, set[str]](set)
    for field in (field for batch in batches for field in batch.schema):
        if profile := meta_of(field).profile:
            proofs[field.name.strip().casefold()] |= profile.traits & _IN_NEED.keys()
    return proofs


def kept_in_doubt(column: Column, proofs: Mapping[str, set[str]]) -> Column:
    """A column that its own source left text allows no reading that only another proves."""
    field, profile = column.field, meta_of(column.field).profile
    if not profile or kind_of(typed_field(field)) != "text":
        return column
    borrowed = proofs.get(field.name.strip().casefold(), set()) - profile.traits
    found = (pc.match_substring_regex(as_text(column), _IN_NEED[each]) for each in borrowed)
    if not (borrowed and (len(profile.readings) > 1 or any(each.true_count for each in found))):
        return column
    unproven = replace(profile, readings={}, traits=profile.traits | {"no proof", UNPROVEN})
    return Column(marked(field, profile=unproven), column.values)
