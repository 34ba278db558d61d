"""The files that a run wrote: the only ones that the monitor serves."""

import os
import stat
from typing import Any

from levada_engine import Report, stamp_of
from levada_toolkit.values import scheme_of

_COARSEST_CLOCK_SECONDS = 2  # Of any file system.


def outputs_of(run: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(file) for step in Report.from_dict(run["report"]).steps for file in step.files]


def why_not_downloadable(
    run: dict[str, Any], file: dict[str, Any], descriptor: int | None = None
) -> str | None:
    """Why this output cannot be downloaded. What has since taken its place is not the run's."""
    if scheme_of(file["path"]) or not os.path.isabs(file["path"]):
        return "not on this machine"
    try:
        found = os.lstat(file["path"]) if descriptor is None else os.fstat(descriptor)
    except OSError:
        return "removed since"
    if file.get("outcome") == "unchanged":
        return "not written"
    if file.get("stamp", stamp_of(found)) != stamp_of(found):
        return "changed since"
    last = run["attempts"][-1]
    ended = last["ended"] or last["started"] + run["seconds"] + 1
    same = stat.S_ISREG(found.st_mode) and found.st_size == file.get("bytes", found.st_size)
    is_of_the_run = run["started"] - _COARSEST_CLOCK_SECONDS <= found.st_mtime <= ended
    return None if same and is_of_the_run else "changed since"
