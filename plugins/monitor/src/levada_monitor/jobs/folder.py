"""The folder of job files, each with its graph and the result of its check."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from levada.errors import JobError
from levada.registry import registry
from levada.secrets import redact
from levada_engine import Request, execute, home, load, read_document
from levada_monitor.graph import Edge, Graph, Node, edge_from, laid_out
from levada_toolkit import installed
from levada_toolkit.logs import message_of
from levada_toolkit.options import options_of

VERBS = {"read": "reader", "transform": "transform", "write": "writer"}
MAX_DEPTH, MAX_JOB_BYTES = 3, 1_000_000
MISSING_VARIABLE = re.compile(r"the environment variable (\S+) is not set")
MISSING_PARAMETER = re.compile(r'the (?:parameter|variable) "([^"]+)" has no value')
Version = tuple[Path, tuple[int, int]]  # A file, with its time and size.
_CONNECTIONS = "connections.yaml"
_SKIPPED = ("node_modules", "site-packages", "__pycache__", "venv")
# Other programs keep their settings, and data, in YAML and JSON too.
_JOB_KEYS = re.compile(
    r"""(?m)^\{?\s{0,4}["']?(session|workflow)["']?\s*:|^steps\s*:"""
    r"""|\bsteps["']?\s*:(?s:.*)\b(read|stepType)["']?\s*:|"content"\s*:(?s:.*)"reader"\s*:"""
)


class Check(NamedTuple):
    problems: list[str]
    variables: list[str]  # These two are no mistakes: the form asks for them before a run.
    parameters: list[str]
    warnings: list[str]


class JobFile(NamedTuple):
    file: str  # From the folder.
    kind: str
    name: str  # As the journal knows it.
    check: Check | None  # None until it is made.
    graph: Graph | None


def check(request: Request) -> Check:
    found = Check([], [], [], [])
    try:
        found.warnings.extend(execute(request).warnings)
    except JobError as error:
        for line in str(error).splitlines():
            if match := MISSING_VARIABLE.search(line):
                found.variables.extend({match[1]} - set(found.variables))
            elif match := MISSING_PARAMETER.search(line):
                found.parameters.extend({match[1]} - set(found.parameters))
            else:
                found.problems.append(redact(line))
    except Exception as error:  # One broken plugin must not take the list of jobs with it.
        found.problems.append(redact(message_of(error)))
    return found


def options_for(kind: str, name: str) -> Mapping[str, Any]:
    """Empty for a component that does not load; the check says why."""
    try:
        return options_of(registry().load(kind, name))
    except JobError:
        return {}


def verb_of(step: Any) -> str | None:
    verbs = [verb for verb in VERBS if isinstance(step, dict) and isinstance(step.get(verb), str)]
    return verbs[0] if len(verbs) == 1 else None


def named_steps(data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The steps by the names that the engine gives them, also of a job that cannot be built yet."""
    listed = data.get("steps")
    steps = [step for step in listed if verb_of(step)] if isinstance(listed, list) else []
    chosen, named = {str(step["name"]) for step in steps if "name" in step}, {}
    for step in steps:
        component = step[verb_of(step)]
        name, number = str(step.get("name", component)), 1
        while name in named or ("name" not in step and name in chosen):
            number += 1
            name = f"{component}_{number}"
        named[name] = step
    return named


def tasks_of(data: dict[str, Any]) -> list[dict[str, Any]]:
    listed = data.get("workflow")
    return [task for task in listed if isinstance(task, dict)] if isinstance(listed, list) else []


def _names(value: Any) -> list[str]:
    return [str(name) for name in (value if isinstance(value, list) else [value]) if name]


def _graph_of(data: dict[str, Any]) -> Graph | None:
    nodes, edges, steps = [], list[Edge](), named_steps(data)
    above: list[str] = []
    for name, step in steps.items():
        verb = verb_of(step) or ""
        nodes.append(Node(name, f"{step[verb]} {VERBS[verb]}"))
        sources = [] if verb == "read" else _names(step.get("from")) or above
        edges += [edge_from(link, name, steps) for link in sources + _names(step.get("with"))]
        above = sources if verb == "write" else [name]
    for task in tasks_of(data):
        file = Path(str(task.get("run", "")))
        name = str(task.get("name", file.stem))
        nodes.append(Node(name, file.name))
        label = "when" if "when" in task else ""
        edges += [Edge(earlier, name, label=label) for earlier in _names(task.get("after"))]
    return laid_out(nodes, edges) if nodes else None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        # What was typed in the editor, by job file and variable, until the monitor ends.
        self.passwords: dict[Path, dict[str, str]] = {}
        self._mutex, self._checking = threading.Lock(), threading.Lock()
        self._parts: set[Version] = set()
        self._jobs: dict[Path, JobFile] = {}
        self._is_job: dict[Version, bool] = {}

    def short(self, text: str) -> str:
        """The text with paths in the folder told from there."""
        prefix = re.escape(os.path.join(self.path, ""))
        return re.sub(rf"(?<![\w.:-])(?<!:/){prefix}(?=[^/])", "", text) if self.path.name else text

    def files(self) -> list[Path]:
        with self._mutex:
            self._is_job = {
                item: self._is_job[item] if item in self._is_job else _is_job(item[0])
                for item in self._candidates()
            }
            parts = {i for i, is_job in self._is_job.items() if is_job or i[0].name == _CONNECTIONS}
            if parts != self._parts:  # Any of them may be a part of any job.
                self._parts, self._jobs = parts, {}
            return sorted(path for path, _ in parts if path.name != _CONNECTIONS)

    def jobs(self) -> list[JobFile]:
        files = self.files()
        with self._checking:
            return [self._jobs.get(path) or self.job(path) for path in files]

    def at_once(self, path: Path) -> JobFile:
        """As it was last checked, if `files` has seen no job change since; or else unchecked."""
        file = path.relative_to(self.path).as_posix()
        return self._jobs.get(path) or JobFile(file, "", str(path), None, None)

    def job(self, path: Path) -> JobFile:
        """Checks it anew."""
        request = Request(file=str(path), action="check")
        jobs = self._jobs  # If a file changes meanwhile, this check is out of date with the others.
        kind, name, graph = "job", str(path), None
        with suppress(Exception):  # The check says what is wrong.
            loaded = load(request)
            name = str(loaded.data.get("name") or Path(loaded.request.file or "").resolve())
            graph, kind = _graph_of(loaded.data), "script"  # Unless it is as it is written.
            if loaded.request.file != request.file:
                kind = "session"
            elif loaded.data == read_document(path):
                kind = "mapping" if loaded.format == "steps" else loaded.format
        file = path.relative_to(self.path).as_posix()
        job = jobs[path] = JobFile(file, kind, name, check(request), graph)
        return job

    def walk(self) -> Iterator[Path]:
        for parent, folders, names in os.walk(self.path):
            deep = len(Path(parent).relative_to(self.path).parts) >= MAX_DEPTH
            folders[:] = [f for f in folders if not (deep or f[0] == "." or f in _SKIPPED)]
            yield from (Path(parent, name) for name in names if name[0] != ".")

    def _candidates(self) -> Iterator[Version]:
        extensions = {"yaml", "yml", "json", *installed.claims("format", "extension")}
        wanted = (path for path in self.walk() if path.suffix[1:].lower() in extensions)
        for path in (home() / _CONNECTIONS, *wanted):
            with suppress(OSError):
                found = path.stat()
                if found.st_size <= MAX_JOB_BYTES and path.is_file():
                    yield path, (found.st_mtime_ns, found.st_size)


def _is_job(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(20_000)
    except OSError:
        return False
    return not start.lstrip().startswith("[") and bool(_JOB_KEYS.search(start))
