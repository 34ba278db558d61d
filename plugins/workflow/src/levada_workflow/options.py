"""The keys of a workflow file."""

from typing import Any

from attrs import frozen

from levada.errors import JobError, Problem
from levada.options import option
from levada_engine import JobFormat, Notify
from levada_toolkit.options import build
from levada_toolkit.schema import class_schema
from levada_toolkit.text import Text


class Written(Text):
    """Text that keeps the folder of its file, as its placeholders are filled in later."""

    @classmethod
    def from_option(cls, value: object) -> Any:
        return Text.of(build(str, value), value if isinstance(value, Text) else None)


@frozen
class ForEach:
    """What a task is repeated over: one of `items`, `files` and `days`."""

    items: Any = option(None, help="A list. The keys of a block in it also become parameters.")
    files: Written | None = option(None, help="A glob or a folder, in any storage.")
    days: bool = option(False, help="Each day from dateMin to dateMax, both included.")
    as_: str = option("item", help="The parameter that holds the item, file or day.")
    storage: dict[str, Any] = option({}, help="Options of the storage that holds `files`.")
    allow_empty: bool = option(False, help="Succeed when there is nothing to repeat over.")
    allow_overwrite: bool = option(False, help="Let slices replace each other's file or table.")

    def __attrs_post_init__(self) -> None:
        if (self.items is not None) + (self.files is not None) + self.days != 1:
            raise JobError("needs exactly one of `items`, `files` and `days`.")


class Repetition:
    """`for_each` as written: a block, or in short a list or the word `days`."""

    @staticmethod
    def from_option(value: Any) -> ForEach:
        if not isinstance(value, dict):
            value = {"days": True} if value == "days" else {"items": value}
        return build(ForEach, value)

    @staticmethod
    def json_schema() -> dict[str, Any]:
        return {"anyOf": [class_schema(ForEach), {"type": ["array", "string"]}]}


@frozen
class Task:
    """Runs a mapping, a session or another workflow."""

    name: str | None = option(None, help="The task's name; that of its file if unset.")
    run: Written = option(help="The job file.")
    after: list[str] = option([], help="The tasks that must end first.")
    when: Written | None = option(None, help="A condition; unset, all of `after` must succeed.")
    params: dict[str, Any] = option({}, help="Parameters for this task alone.")
    for_each: Repetition | None = option(None, help="Repeat over a list, files or days.")
    retries: int = option(0, help="Further attempts after a failure.", minimum=0)
    retry_delay_seconds: float = option(1, help="The first wait; it then doubles.", minimum=0)


@frozen
class Workflow(JobFormat):
    name: str | None = option(None, help="Names the workflow's history; its path if unset.")
    timezone: str = option("UTC", help="The zone of date placeholders in this file.")
    params: dict[str, Any] = option({}, help="Defaults of parameters, which reach every task.")
    concurrency: int | None = option(
        None, help="Jobs at once; unset, 4 in this process and 64 on a cluster.", minimum=1
    )
    notify: list[Notify] = option([], help="The channels that are told how a run ended.")
    workflow: list[Task] = option(help="The tasks.")

    def __attrs_post_init__(self) -> None:
        if not self.workflow:
            raise JobError(Problem("must list at least one task.", ("workflow",)))
