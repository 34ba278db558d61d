"""What `levada state` does, for the command and the monitor."""

from typing import Any, Literal

from levada.secrets import redact
from levada_engine.jobs.loading import load_mapping
from levada_engine.request import Request
from levada_engine.resume.mirror_states import mirror_states
from levada_engine.state.editing import adopt, job_states, reset, setting

Verb = Literal["show", "set", "reset", "adopt"]


def job_state(
    request: Request, verb: Verb = "show", table: str | None = None, cursor: str = ""
) -> list[dict[str, Any]]:
    """The state of each feed and mirrored API, after the change that `verb` names."""
    job = load_mapping(request)
    edit = {"show": None, "set": setting(cursor), "reset": reset, "adopt": adopt}[verb]
    mirrors = mirror_states(job, table, verb == "reset") if verb in ("show", "reset") else []
    feeds = job_states(job, table, edit, single=verb == "set", may_lack=bool(mirrors))
    return [redact(state) for state in feeds + mirrors]
