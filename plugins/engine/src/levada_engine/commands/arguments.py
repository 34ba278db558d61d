"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from levada.errors import JobError

File = Annotated[str, Argument(help="A job file, its URL in any storage, or -.")]
Source = Annotated[str, Argument(help="A path, URL or job file.")]
Step = Annotated[str | None, Option(help="The step of a job to look at.")]
Params = Annotated[list[str] | None, Option("-p", "--param", help="A parameter: name=value.")]
Profile = Annotated[str | None, Option(help="The profile of the connections.")]
Bind = Annotated[list[str] | None, Option(help="Set an option: step.option=value.")]
Worker = Annotated[str | None, Option(help="The address of a cluster to run on.")]
Now = Annotated[str | None, Option(help="The time that `now` stands for.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON on standard output.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done; change nothing.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run that did not finish.")]
StartOver = Annotated[
    bool, Option("--start-over", help="Deliver again what an unfinished run has delivered.")
]
FullRefresh = Annotated[bool, Option("--full-refresh", help="Start an incremental job over.")]
ReaderOptions = Annotated[list[str] | None, Option("-r", help="A reader option: key=value.")]
ReaderName = Annotated[str | None, Option("--from", help="The reader to use.")]
SourceTable = Annotated[str | None, Option(help="The table to read.")]
Query = Annotated[str | None, Option(help="The SQL query to read.")]


def _set_verbosity(count: int) -> int:
    from levada_engine.commands.logs import set_verbosity

    set_verbosity(count)
    return count


Verbose = Annotated[
    int,
    Option(
        "-v",
        "--verbose",
        count=True,
        callback=_set_verbosity,
        show_default=False,
        help="Log steps; -vv, each request.",
    ),
]


class LogFormats(StrEnum):
    TEXT = "text"
    JSON = "json"


def _show_log(form: LogFormats) -> str:
    from levada_engine.commands.logs import show_log

    show_log(as_json=form == LogFormats.JSON)
    return form


LogFormat = Annotated[
    LogFormats, Option(callback=_show_log, is_eager=True, help="The form of standard error.")
]


def _load_env_files(paths: list[str] | None) -> None:
    for path in reversed(paths or ()):  # So that the last one wins.
        from levada_engine.jobs.secret_files import load_env_file

        load_env_file(path)


EnvFile = Annotated[
    list[str] | None, Option(callback=_load_env_files, help="A dotenv file of variables.")
]


def params_of(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise JobError("-p takes name=value.")
    return dict(pair.split("=", 1) for pair in pairs or ())
