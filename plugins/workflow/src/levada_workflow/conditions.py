"""`when`: an SQL condition on earlier tasks and on parameters."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from levada.errors import JobError, suggest
from levada_toolkit.values import Sql, json_value
from levada_workflow.parameters import Parameters

COUNTS = ("read", "written", "rejected", "filtered", "in_doubt", "deleted")
_FIELDS = ("status", *COUNTS)
_STATUSES = ("succeeded", "failed", "skipped")
_COMPARED = re.compile(r"(?i)\.status\s*(?:==?|!=|<>|(?:not\s+)?in\s*\()((?:[\s,]*'[^']*')+)")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d{1,18})?")
_OPERATORS = r"(?i:[\s<>=!|,(]|not\b|in\b|i?like\b|between\b)*"
_LOCKED_DOWN: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "lock_configuration": True,
}


class Verdict(NamedTuple):
    holds: bool
    facts: str  # What the condition saw of earlier tasks.


class Condition:
    """Raises JobError unless it names only `earlier` ones of the workflow's `tasks`."""

    def __init__(
        self, text: str, parameters: Parameters, earlier: Collection[str], tasks: Collection[str]
    ) -> None:
        self.text, self._parameters = str(text), parameters
        self._earlier, self._tasks = earlier, tasks
        self._references: dict[tuple[str, str], int] = {}
        # The brackets keep a parameter a value, also when it is the whole condition.
        sql = Sql.from_option(parameters.here(f"({text}\n)"))
        statement, self._values = sql.bound(lambda number: f"${number + 1}")
        names = "|".join(map(re.escape, sorted(tasks, key=len, reverse=True)))
        word = r"[^\W\d]\w*"
        self._statement = re.sub(
            rf"""'[^']*'|--[^\n]*|(?<![\w$])(?:"?(?P<task>{names}|{word})"?\.(?P<field>\w+)"""
            rf"|(?P<bare>{word})\b(?!\s*\())",
            self._bind,
            statement,
        )
        for status in re.findall("'([^']*)'", " ".join(_COMPARED.findall(text))):
            if status not in _STATUSES:
                raise JobError(f'no task ends as "{status}". {suggest(status, _STATUSES)}')
        self.decide(dict.fromkeys(earlier, {"status": "succeeded"} | dict.fromkeys(COUNTS, 1)))

    @property
    def asks_for_status(self) -> bool:
        return any(field == "status" for _, field in self._references)

    def _bind(self, match: re.Match[str]) -> str:
        task, field, bare = match.group("task", "field", "bare")
        if bare in self._parameters.values:
            self._values.append(json_value(self._parameters.here(f"${{{bare}}}")))
            return f"${len(self._values)}"
        if task is None:
            return match[0]
        if task not in self._tasks:
            raise JobError(f'there is no task "{task}". {suggest(task, self._tasks)}')
        if task not in self._earlier:
            raise JobError(f'"{task}" may not have ended by then. Add it to `after`.')
        if field not in _FIELDS:
            raise JobError(f'a task has no "{field}". {suggest(field, _FIELDS)}')
        if (task, field) not in self._references:
            self._references[task, field] = len(self._values)
            self._values.append(None)
        return f"${self._references[task, field] + 1}"

    def _as_numbers(self, values: list[Any]) -> list[Any]:
        """Text such as that of `-p rate=1.4` would be rounded, or ordered as text."""

        def is_number(place: int, value: Any) -> bool:
            beside_text = rf"\${place}\b{_OPERATORS}'|'{_OPERATORS}\${place}\b"
            is_written = isinstance(value, str) and _NUMBER.fullmatch(value)
            return bool(is_written) and not re.search(beside_text, self._statement)

        return [Decimal(v) if is_number(n, v) else v for n, v in enumerate(values, 1)]

    def decide(self, results: Mapping[str, Mapping[str, Any]]) -> Verdict:
        import duckdb

        values, facts = list(self._values), []
        for (task, field), index in self._references.items():
            values[index] = results[task][field]
            facts.append(f"{task}.{field} is {values[index]}")
        try:
            with duckdb.connect(config=_LOCKED_DOWN) as db:
                statement = f"SELECT CAST({self._statement} AS BOOLEAN)"
                found = None
                with suppress(duckdb.Error):  # Digits may be meant as text, as in length(zip).
                    found = db.execute(statement, self._as_numbers(values)).fetchall()
                holds = (found or db.execute(statement, values).fetchall()) == [(True,)]
        except duckdb.Error as error:
            why = str(error).splitlines()[0].partition("Error: ")[2].rstrip(".!")
            if unknown := re.match(r'Referenced column "(.*?)"', why):
                why = (
                    f"\"{unknown[1]}\" is neither a parameter nor TASK.FIELD; text goes in 'quotes'"
                )
            raise JobError(f"cannot evaluate `{self.text}`: {why}.") from None
        return Verdict(holds, ", ".join(facts))
