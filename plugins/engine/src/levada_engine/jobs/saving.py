"""Writes a one-off job as a file that holds no secret and works from its own folder."""

import os
import re
from pathlib import Path
from typing import Any

from levada.errors import LevadaError
from levada.secrets import MASK, redact
from levada_engine.jobs import databases
from levada_engine.jobs.document import to_yaml
from levada_engine.jobs.mapping import build_job
from levada_engine.request import Request
from levada_engine.running.checks import check_components
from levada_engine.running.context import Scope
from levada_toolkit.json import encode
from levada_toolkit.values import json_value, scheme_of


def save_job(job: dict[str, Any], file: str) -> list[str]:
    """Returns the environment variables that stand for its secrets."""
    check_components(Scope(build_job(job, Request(job=job)), ""))  # This also finds the secrets.
    folder = Path(file).absolute().parent
    variables: list[str] = []

    def variable(name: str) -> str:
        wanted = "LEVADA_" + re.sub(r"\W", "_", name).upper()
        variables.append(f"{wanted}_{len(variables) + 1}" if wanted in variables else wanted)
        return f"${{env:{variables[-1]}}}"

    def portable(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: portable(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [portable(item, key) for item in value]
        if not isinstance(value, str) or key in ("read", "write", "name"):
            return value
        if (masked := redact(value)) != value and "${env:" not in value:
            if login := re.fullmatch(rf"([^/]*://[^/:@]*:){re.escape(MASK)}(@[^*]*)", masked):
                return login[1] + variable("password") + login[2]
            # Elsewhere a mask may hide a word that only looks like the secret, as in a host name.
            return variable(key)
        prefix = "".join(value.partition(":///")[:2]) if databases.is_file_url(value) else ""
        path = value.removeprefix(prefix)
        is_local = key == "url" if prefix else key == "path" and not scheme_of(value)
        if is_local and path != "-" and path[:1] not in "/~":
            return prefix + os.path.relpath(path, folder)
        return value

    saved = portable({key: value for key, value in job.items() if key != "name"}, "")
    text = encode(json_value(saved)) + "\n" if file.endswith(".json") else to_yaml(saved)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text, "utf-8")
    except OSError as error:
        raise LevadaError(f"cannot write {file}: {error.strerror}.") from error
    return variables
