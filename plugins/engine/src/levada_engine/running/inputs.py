"""Which version of an input a run has read, so that `--resume` can tell a change."""

import re
from collections.abc import Sequence

from levada.contract import Reader, Split
from levada.secrets import redact
from levada_engine.jobs.mapping import digest

LIVE, PIPED = "live", "piped"  # These have no version: an API or a database, and a stream.
CHANGED = "has changed since the run that is being resumed. Run it again without --resume."


def lasting_part(version: str) -> str:
    return version.partition("~")[0]


def version_of(reader: Reader, splits: Sequence[Split], lasting: bool = False) -> str:
    if reader.is_piped:
        return PIPED
    versions = [(split.name, split.version) for split in splits]
    if any(version is None for _, version in versions):
        return LIVE
    return digest([(name, lasting_part(str(v)) if lasting else v) for name, v in versions])


def outline_of(splits: Sequence[Split]) -> str:
    """What stays when files are touched, or are fetched again."""
    sizes = [(split.name, split.size) for split in splits]
    return "" if any(size is None for _, size in sizes) else digest(sizes)[:12]


def stored_name(name: str) -> str:
    return str(redact(name)) if re.search(r"(?i)^https?://|://.*[@?]", name) else name
