"""Reads two ends, as `copy` names them, and pairs their tables."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from typing import Any

from levada.errors import JobError, LevadaError, suggest
from levada.secrets import redact
from levada_engine.api import Where, sample
from levada_engine.comparing.fields import Pair, pairs_of
from levada_engine.comparing.result import Difference, total
from levada_engine.comparing.tables import TableComparison
from levada_engine.folders import spools
from levada_engine.jobs import shorthand
from levada_engine.running.sampling import Sample
from levada_engine.state.keys import primary_key
from levada_toolkit.columns import match_name
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.memory import small_pages
from levada_toolkit.threads import in_background

Options = Mapping[str, Any]
Tables = Mapping[str, Sample]
_CHOICES = {"table", "tables", "query"}


@small_pages()
def diff(
    source: Where,
    target: Where,
    keys: Sequence[str] = (),
    ignore: Sequence[str] = (),
    source_options: Options | None = None,
    target_options: Options | None = None,
) -> Difference:
    """Compare two ends by key and by value. Raises JobError if either cannot be read whole."""
    source, target = os.fspath(source), os.fspath(target)
    keys, ignore = ([each] if isinstance(each, str) else each for each in (keys, ignore))
    reading, from_target = source_options or {}, target_options or {}
    is_open = not from_target.keys() & _CHOICES and _has_tables(target, from_target)
    if is_open and isinstance(reading.get("table"), str) and _has_tables(source, reading):
        from_target, is_open = {**from_target, "table": reading["table"].rpartition(".")[2]}, False
    with ExitStack() as stack:

        def read(end: str, location: str, options: Options) -> Tables:
            try:
                return _whole(stack.enter_context(sample(location, options)))
            except LevadaError as error:
                if error.exit_code not in (1, 2):
                    raise
                # The exit code 1 says that the ends differ.
                raise JobError(f"the {end} cannot be read: {redact(str(error))}") from None

        def read_source() -> Tables:
            """Of a database, the table that is named as the target's is, if there is one."""
            is_whole = not reading.keys() & _CHOICES and _has_tables(source, reading)
            if is_whole and isinstance(name := from_target.get("table"), str):
                with suppress(JobError):
                    return read("source", source, {**reading, "table": name.rpartition(".")[2]})
            return read("source", source, reading)

        if is_open:  # The source's tables say which of the target's to read.
            left = read("source", source, reading)
            right = read("target", target, {**from_target, "tables": list(left)}) if left else {}
        else:
            later = in_background(lambda: read("target", target, from_target))
            try:
                left = read_source()
            except LevadaError:
                wait([later])  # So that its spool is removed too.
                raise
            right = later.result()
        pairs = _paired(left, right)
        return total([_compared(*pair, keys, ignore, needs_keys=not pairs[1:]) for pair in pairs])


def _has_tables(location: str, options: Options) -> bool:
    others = {name: value for name, value in options.items() if name not in _CHOICES}
    is_job = "read" not in options and shorthand.is_job_file(location)
    return not is_job and "tables" in shorthand.source_step(location, others)


def _whole(tables: Tables) -> Tables:
    for records in list(tables.values())[:1]:
        if records.first_reject:
            raise LevadaError(records.first_reject)
        for step in (step for step in records.report.steps if step.cut_short):
            raise LevadaError(f"reading was cut short: {'; '.join(step.stopped[:3])}.")
    return tables


def _paired(source: Tables, target: Tables) -> list[tuple[str, Sample, Sample]]:
    if len(source) == len(target) == 1:
        return [(next(iter(source)), *source.values(), *target.values())]  # type: ignore[list-item]
    partners = {name: match_name(name, list(target)) for name in source}
    if not source or None in partners.values():
        names = (", ".join(end) or "no table" for end in (source, target))
        raise JobError(
            "the source has {} and the target {}. ".format(*names)
            + "Choose with --source-table and --table."
        )
    return [(name, source[name], target[other or ""]) for name, other in partners.items()]


def _compared(
    table: str,
    source: Sample,
    target: Sample,
    keys: Sequence[str],
    ignore: Sequence[str],
    needs_keys: bool,
) -> Difference:
    ends = source, target
    found = Difference(table, notes=list(dict.fromkeys(source.remarks + target.remarks)))
    keys = keys or primary_key(source.own_schema) or primary_key(target.own_schema)
    if not keys and needs_keys:
        raise JobError(f"{table} has no primary key. Name its key with --key.")
    if not keys:
        found.notes.append(f"{table} has no primary key, so whole records are compared.")
    if not (source.rows or target.rows):
        return found
    named = [name.replace(".", SEPARATOR) for name in (*keys, *ignore)]
    pairs = {pair.name: pair for pair in pairs_of(source.own_schema, target.own_schema, named)}
    chosen = [pairs.pop(_key(name, pairs, ends, table)) for name in dict.fromkeys(keys)]
    ignored = tuple(f"{name.casefold()}{SEPARATOR}" for name in (*ignore, *named[len(keys) :]))
    others = [p for n, p in pairs.items() if not f"{n.casefold()}{SEPARATOR}".startswith(ignored)]
    for end, name in enumerate(("source", "target")):
        if ends[end].rows and (lacking := [p.name for p in others if p.paths[end] is None]):
            found.notes.append(f"The {name} lacks {', '.join(lacking)}, which counts as null.")
    TableComparison(found, chosen, others).run(source, target, spools())
    if found.duplicate_keys and any(key.comparison.has_spellings for key in chosen):
        # The cells 1.1 and 1.10 are one number, but two keys.
        spelt = Difference(table, notes=found.notes)
        chosen = [key._replace(comparison=key.comparison.verbatim()) for key in chosen]
        TableComparison(spelt, chosen, others).run(source, target, spools())
        return spelt if spelt.duplicate_keys < found.duplicate_keys else found
    return found


def _key(name: str, pairs: Mapping[str, Pair], ends: Sequence[Sample], table: str) -> str:
    found = match_name(name, list(pairs)) or match_name(name.replace(".", SEPARATOR), list(pairs))
    for end, label in enumerate(("source", "target")):
        if ends[end].rows and not (found and pairs[found].paths[end]):
            known = [own for own, pair in pairs.items() if pair.paths[end]]
            raise JobError(f'{table}: the {label} has no field "{name}". {suggest(name, known)}')
    return found or name
