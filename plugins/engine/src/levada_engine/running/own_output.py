"""Keeps a folder or glob from handing a job's earlier output back to it."""

import os
import re
from contextlib import suppress
from functools import partial

from levada.contract import Reader, Split
from levada.errors import LevadaError
from levada.secrets import redact
from levada_engine.jobs.graph import upstream
from levada_engine.report import Report, stamp_of
from levada_engine.running.context import Scope
from levada_engine.running.inputs import version_of
from levada_toolkit.file_reader import FileReader
from levada_toolkit.text import Text


def splits_of(scope: Scope, source: str, reader: Reader) -> list[Split]:
    """A job may rewrite all that it reads, or merge new files into its output with `dedupe`."""
    context, steps = scope.contexts[source], scope.job.steps
    splits = list(reader.splits(context))
    if len(splits) < 2 or not isinstance(reader, FileReader) or reader.path_regex:
        return splits
    from levada_toolkit.file_writer import UUID, FileWriter

    patterns, is_surely_output = [], True
    for target in (step for step in steps.values() if isinstance(step.component, FileWriter)):
        way = {step.name: step for step in upstream(target, steps)}
        needs = {step.component.depends_on for step in way.values() if step.kind == "transform"}
        written = _pattern(target.component.path) + "/.*" * target.component.is_dataset
        is_met = any(map(re.compile(written).fullmatch, (split.name for split in splits)))
        if is_met and source in way and needs <= {"row"}:
            patterns.append(written)
            is_surely_output &= UUID in target.component.path
    is_own = re.compile("|".join(patterns)).fullmatch
    others = [split for split in splits if not is_own(split.name)] if patterns else splits
    if len(others) in (0, len(splits)):
        return splits
    own = [split.name for split in splits if is_own(split.name)]
    if not (is_surely_output or _has_nothing_more(scope, source, reader, own, others)):
        raise LevadaError(
            f"{reader.path} also matches {own[0]}, which this job writes, so its records "
            "may come twice. Write to another folder, or choose the files with `path_regex`."
        )
    context.note(f"{reader.path}: passed over {len(own):,} that this job wrote, such as {own[0]}.")
    return others


def _has_nothing_more(
    scope: Scope, source: str, reader: Reader, own: list[str], others: list[Split]
) -> bool:
    """Whether the output was made of files that are still as they were, or it may hold history."""
    job, last_run = scope.job, partial(scope.journal.last_run, None, status="succeeded")
    if not (last := last_run(job=job.name, params=redact(job.params)) or last_run(job=job.name)):
        return False
    steps = Report.from_dict(last["report"]).steps
    read = {version for step in steps if step.name == source for version in step.versions.values()}
    older = [split for split in others if not _is_newer(split.name, last["ended"])]
    stamps = {file["path"]: file.get("stamp") for step in steps for file in step.files}
    is_intact = all(stamps[path] == stamp_of(os.lstat(path)) for path in own if stamps.get(path))
    is_intact &= not any(_is_newer(path, last["ended"]) for path in own if path not in stamps)
    return is_intact and any(version_of(reader, each) in read for each in (others, older))


def _is_newer(path: str, moment: float) -> bool:
    """By the time of its last change, which a move sets too."""
    with suppress(OSError):
        return os.stat(path).st_ctime > moment
    return False


def _pattern(path: Text) -> str:
    """What a writer's path may have been in any run."""
    pattern = re.escape(path.removesuffix("/"))
    for date in (re.escape(value.text) for value in path.values if value.source == "date"):
        pattern = pattern.replace(date, re.sub(r"\d", r"\\d", date))
    for slot, text in {"{part}": r"\d{5,}", "{uuid}": r"\w{36}", "{table}": "[^/]+"}.items():
        pattern = pattern.replace(re.escape(slot), text)
    return pattern
