"""Runs Levada jobs. The names here are the public API; each is imported when first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from levada_engine.api import find_files, read, rejects, run, sample, write
    from levada_engine.commands import arguments
    from levada_engine.commands.output import say, show_table
    from levada_engine.comparing.ends import diff
    from levada_engine.dispatch import execute
    from levada_engine.folders import Lock, home
    from levada_engine.jobs.connections import find_connections
    from levada_engine.jobs.document import located, parse, read_document, read_text, to_yaml
    from levada_engine.jobs.formats import Notify
    from levada_engine.jobs.loading import load, load_mapping
    from levada_engine.jobs.mapping import digest, placeholders_for
    from levada_engine.jobs.shorthand import source_options
    from levada_engine.journal import FoundReject, Journal, Run, new_run_id
    from levada_engine.report import Report, RunFailed, StepReport, stamp_of
    from levada_engine.request import Request
    from levada_engine.resume.decision import Facts, LastRun, decide
    from levada_engine.resume.recounting import recount
    from levada_engine.resume.resolving import resolve
    from levada_engine.roles import Executor, Importer, JobFormat
    from levada_engine.running.pruning import remove_spool
    from levada_engine.states import job_state

_MODULES = {
    "api": "find_files read rejects run sample write",
    "commands.output": "say show_table",
    "comparing.ends": "diff",
    "dispatch": "execute",
    "folders": "Lock home",
    "jobs.connections": "find_connections",
    "jobs.document": "located parse read_document read_text to_yaml",
    "jobs.formats": "Notify",
    "jobs.loading": "load load_mapping",
    "jobs.mapping": "digest placeholders_for",
    "jobs.shorthand": "source_options",
    "journal": "FoundReject Journal Run new_run_id",
    "report": "Report RunFailed StepReport stamp_of",
    "request": "Request",
    "resume.decision": "Facts LastRun decide",
    "resume.recounting": "recount",
    "resume.resolving": "resolve",
    "states": "job_state",
    "running.pruning": "remove_spool",
    "roles": "Executor Importer JobFormat",
}
__all__ = [
    "Executor",
    "Facts",
    "FoundReject",
    "Importer",
    "JobFormat",
    "Journal",
    "LastRun",
    "Lock",
    "Notify",
    "Report",
    "Request",
    "Run",
    "RunFailed",
    "StepReport",
    "arguments",
    "decide",
    "diff",
    "digest",
    "execute",
    "find_connections",
    "find_files",
    "home",
    "job_state",
    "load",
    "load_mapping",
    "located",
    "new_run_id",
    "parse",
    "placeholders_for",
    "read",
    "read_document",
    "read_text",
    "recount",
    "rejects",
    "remove_spool",
    "resolve",
    "run",
    "sample",
    "say",
    "show_table",
    "source_options",
    "stamp_of",
    "to_yaml",
    "write",
]


def __getattr__(name: str) -> Any:
    if name == "arguments":
        return import_module("levada_engine.commands.arguments")
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"levada_engine.{module}"), name)
    raise AttributeError(f"module 'levada_engine' has no attribute '{name}'")
