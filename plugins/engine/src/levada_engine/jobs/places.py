"""Where a job file is: on a disk, on standard input, or in any storage."""

import os
import sys
from pathlib import Path
from typing import Any

from attrs import evolve

from levada.errors import Interrupted, JobError, LevadaError
from levada.registry import registry
from levada.secrets import redact
from levada_engine.jobs.document import as_block, parse, text_in
from levada_engine.jobs.placeholders import mask_within
from levada_engine.request import Request
from levada_toolkit import installed
from levada_toolkit.text import Text
from levada_toolkit.values import Url, scheme_of


def for_job_at(location: str, request: Request) -> Request:
    """A job from elsewhere becomes data, and stands in the working folder."""
    if location != "-" and not scheme_of(location):
        return evolve(request, file=os.path.abspath(location))
    name = "standard input" if location == "-" else redact(Url.from_option(location).split("?")[0])
    text = text_in(sys.stdin.buffer, name) if location == "-" else _fetched(location, name)
    path = Path(name.rpartition("/")[2])
    extension = "json" if location == "-" and text.lstrip().startswith("{") else path.suffix[1:]
    request = translated(text, extension, evolve(request, file=str(path), job=None))
    data = request.job or as_block(parse(text, path), name)
    mask_within(data)  # The journal keeps a job that has no file, also what this run does not use.
    named = data if "session" in data or data.get("name") else {**data, "name": name}
    return evolve(request, file=None, job=named)


def translated(text: str, extension: str, request: Request) -> Request:
    """With the mapping as its `job`, if a plugin's format knows the text of its `file`."""
    for name in installed.claims("format", "extension").get(extension.lower(), ()):
        mapping = registry().load("format", name).translate(text, request.to_dict())
        if mapping is not None:  # The format has used the parameters in its own way.
            job = written_in(mapping, Path(str(request.file)).absolute().parent)
            return evolve(request, job=job, params={}, inherited={})
    return request


def written_in(data: Any, folder: Path) -> Any:
    """Its relative paths start at this folder, unless they come from a file."""
    if isinstance(data, dict):
        return {key: written_in(value, folder) for key, value in data.items()}
    if isinstance(data, list):
        return [written_in(value, folder) for value in data]
    if type(data) is str or (type(data) is Text and data.folder is None):
        return Text.of(data, data, folder=folder)
    return folder / data if isinstance(data, Path) else data


def _fetched(url: str, name: str) -> str:
    from levada_engine.running.looking import any_context

    try:
        with any_context() as context, context.open(url) as file:
            return text_in(file, name)
    except (Interrupted, JobError):
        raise
    except LevadaError as error:
        raise JobError(f"cannot read the job: {error}") from error
