"""`runs`, `rejects`, `resolve` and `state`."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Argument, Option, Typer

from levada.errors import JobError, suggest
from levada.hooks import hookimpl
from levada_engine.commands import arguments as a
from levada_engine.commands.output import printable, say, show_table, summary

Table = Annotated[str | None, Option(help="The table or step, if the job has several.")]


def runs(
    run: Annotated[str | None, Argument(help="A run's id, or `last`.")] = None,
    limit: Annotated[int, Option(min=1, help="How many runs to list.")] = 20,
    as_json: a.AsJson = False,
) -> None:
    """List the latest runs, or show one."""
    from levada_engine.journal import Journal
    from levada_engine.report import Report
    from levada_engine.resume.recounting import recount

    with Journal() as journal:
        recount(journal)
        if run is not None:
            found = journal.run(run)
            report = found["report"] | {"status": found["status"]}
            text = "\n".join([f"Job {found['job']}", *summary(Report.from_dict(report))])
            print(
                json.dumps(report | {"attempts": found["attempts"]}) if as_json else printable(text)
            )
            return
        listed = [
            {
                "run": row["id"],
                **{name: value for name, value in row.items() if name != "id"},
                "dry_run": bool(row["dry_run"]),
                "started": f"{datetime.fromtimestamp(row['started'], UTC):%Y-%m-%dT%H:%M:%SZ}",
            }
            for row in journal.runs(limit)
        ]
    if as_json:
        print(json.dumps(listed))
        return
    names = ["run", "status", "started", "seconds", "read", "written", "rejected", "job"]
    show_table(names, ([row[name] for name in names] for row in listed), max_cell=200)


def rejects(
    run: Annotated[str, Argument(help="A run's id, or `last`.")] = "last",
    table: Table = None,
    as_csv: Annotated[bool, Option("--csv", help="As CSV, to be corrected and loaded.")] = False,
) -> None:
    """Print a run's rejects as JSON Lines."""
    from levada_engine import api
    from levada_engine.journal import Journal

    with Journal() as journal:
        run = journal.run(run)["id"]

    def chosen() -> Iterator[dict[str, Any]]:
        return (each for each in api.rejects(run) if table in (None, each["table"], each["step"]))

    if table and not any(chosen()):
        known = {each[key] for each in api.rejects(run) for key in ("table", "step")}
        say(f'There are no rejects of "{table}". {suggest(table, known)}')
    lines: Iterator[str] = map(json.dumps, chosen())
    if as_csv:
        from levada_engine.commands.rejects import csv_lines

        lines = csv_lines(chosen)
    for line in lines:
        print(line)


def resolve(
    run: Annotated[str, Argument(help="A run's id, or `last`.")],
    delivered: Annotated[bool, Option("--delivered", help="They have arrived.")] = False,
    resend: Annotated[bool, Option("--resend", help="They have not; send them again.")] = False,
    env_file: a.EnvFile = None,
) -> None:
    """Record whether a run's records in doubt arrived."""
    from levada_engine.resume.resolving import resolve

    if delivered == resend:
        raise JobError("give either --delivered or --resend.")
    fate = "count as delivered" if delivered else "will be sent again"
    say(f"The records in doubt ({resolve(run, delivered):,}) {fate}. Run the job to finish it.")


state = Typer(help="Show or change an incremental job's state.", no_args_is_help=True)


def _states(file: str, param: list[str] | None, profile: str | None, *order: Any) -> None:
    from levada_engine.jobs.places import for_job_at
    from levada_engine.request import Request
    from levada_engine.states import job_state

    request = for_job_at(file, Request(params=a.params_of(param), profile=profile))
    for found in job_state(request, *order):
        print(json.dumps(found))


@state.command()
def show(
    file: a.File,
    param: a.Params = None,
    profile: a.Profile = None,
    table: Table = None,
    as_json: a.AsJson = False,
    env_file: a.EnvFile = None,
) -> None:
    """Print each table's cursor or loaded files, as JSON Lines."""
    _states(file, param, profile, "show", table)


@state.command("set")
def set_cursor(
    file: a.File,
    cursor: Annotated[str, Argument(help="The next run reads from this value on, inclusively.")],
    param: a.Params = None,
    profile: a.Profile = None,
    table: Table = None,
    env_file: a.EnvFile = None,
) -> None:
    """Move a cursor."""
    _states(file, param, profile, "set", table, cursor)


@state.command()
def reset(
    file: a.File,
    param: a.Params = None,
    profile: a.Profile = None,
    table: Table = None,
    env_file: a.EnvFile = None,
) -> None:
    """Forget the state, so that the next run reads everything."""
    _states(file, param, profile, "reset", table)


@state.command()
def adopt(
    file: a.File,
    param: a.Params = None,
    profile: a.Profile = None,
    table: Table = None,
    env_file: a.EnvFile = None,
) -> None:
    """Keep a job's state after an edit or a new host name has stopped it."""
    _states(file, param, profile, "adopt", table)


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"runs": runs, "rejects": rejects, "state": state, "resolve": resolve}
