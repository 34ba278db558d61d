"""Where a job file is: on a disk, on standard input, or in any storage."""

import os
import sys
from pathlib import Path
from typing import Any

from levada.errors import Interrupted, JobError, LevadaError
from levada.secrets import redact
from levada_engine.jobs.document import MAX_BYTES, as_block, parse
from levada_toolkit.secrets import hide
from levada_toolkit.values import Url, scheme_of


def job_at(location: str) -> dict[str, Any]:
    """The fields of a Request for it. A job from elsewhere stands in the working folder."""
    if location != "-" and not scheme_of(location):
        return {"file": os.path.abspath(location)}
    name = "standard input" if location == "-" else redact(Url.from_option(location).split("?")[0])
    content = sys.stdin.buffer.read(MAX_BYTES + 1) if location == "-" else _fetched(location)
    if len(content) > MAX_BYTES:
        raise JobError(f"{name} is larger than {MAX_BYTES:,} bytes; is it really a job file?")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise JobError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    data = as_block(parse(text, Path(name.rpartition("/")[2])), name)
    _hide_credentials("", data)
    return {"job": data if "session" in data or data.get("name") else {**data, "name": name}}


def _fetched(url: str) -> bytes:
    from levada_engine.running.looking import any_context

    try:
        with any_context() as context, context.open(url) as file:
            return file.read(MAX_BYTES + 1)
    except (Interrupted, JobError):
        raise
    except LevadaError as error:
        raise JobError(f"cannot read the job: {error}") from error


def _hide_credentials(name: str, data: Any) -> None:
    """The journal keeps a job that has no file, with the profiles that this run does not use."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else ((name, v) for v in data):
            _hide_credentials(key, value)
    elif "${" not in data:
        hide(name, data)
