"""Named sets of options: from the job, from beside it, or from Levada's home."""

from pathlib import Path
from typing import Any

from levada.errors import JobError, suggest
from levada_engine.folders import home
from levada_engine.jobs.document import as_block, at_line, merged, read_document

FILE_NAME = "connections.yaml"


def _named(block: dict[str, Any], where: str) -> dict[str, Any]:
    """A block may leave out the `connections:` around its names."""
    inner = block.get("connections", {k: v for k, v in block.items() if k != "profiles"})
    return {
        name: as_block(options, f'the connection "{name}" in {where}')
        for name, options in as_block(inner, f"`connections` in {where}").items()
    }


def find_connections(job: dict[str, Any], folder: Path, profile: str | None) -> dict[str, Any]:
    """The nearest definition of each name, under the profile's overrides."""
    files = [path for path in (home() / FILE_NAME, folder / FILE_NAME) if path.is_file()]
    layers = [(read_document(path), str(path)) for path in dict.fromkeys(files)]
    layers.append(({key: job.get(key, {}) for key in ("connections", "profiles")}, "the job"))
    found: dict[str, Any] = {}
    for block, where in layers:
        found |= _named(block, where)
    known: set[str] = set()
    for block, where in layers:
        profiles = as_block(block.get("profiles", {}), f"`profiles` in {where}")
        known.update(profiles)
        if profile in profiles:
            overrides = as_block(profiles[profile] or {}, f'the profile "{profile}" in {where}')
            found = merged(found, _named(overrides, where))
    if profile is not None and profile not in known:
        raise JobError(
            at_line(profile, f'there is no profile "{profile}". {suggest(profile, known)}')
        )
    return found
