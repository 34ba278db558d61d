"""`runs`, `rejects` and `state`."""

import json
import os
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Argument, Option, Typer

from levada.hooks import hookimpl
from levada.secrets import redact
from levada_engine.commands import arguments as a
from levada_engine.commands.output import printable, show_table, summary

Table = Annotated[str | None, Option(help="The table or step, if the job has several.")]


def runs(
    run: Annotated[str | None, Argument(help="A run's id, or `last`.")] = None,
    limit: Annotated[int, Option(min=1, help="How many runs to list.")] = 20,
    as_json: a.AsJson = False,
) -> None:
    """List the latest runs, or show one."""
    from levada_engine import Journal, Report

    with Journal() as journal:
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
                "run": row.pop("id"),
                **row,
                "started": f"{datetime.fromtimestamp(row['started'], UTC):%Y-%m-%dT%H:%M:%SZ}",
            }
            for row in journal.runs(limit)
        ]
    if as_json:
        print(json.dumps(listed))
        return
    names = ["run", "status", "started", "seconds", "read", "written", "rejected", "job"]
    show_table(names, ([row[name] for name in names] for row in listed), max_cell=200)


def rejects(run: Annotated[str, Argument(help="A run's id, or `last`.")] = "last") -> None:
    """Print a run's rejects as JSON Lines."""
    import levada_engine

    for reject in levada_engine.rejects(run):
        print(json.dumps(reject))


state = Typer(help="Show or change an incremental job's state.", no_args_is_help=True)


def _states(
    file: str, param: list[str] | None, profile: str | None, table: str | None, *change: Any
) -> None:
    from levada_engine import Request, load_mapping
    from levada_engine.running.sampling import job_states

    job = load_mapping(
        Request(file=os.path.abspath(file), params=a.params_of(param), profile=profile)
    )
    for found in job_states(job, table, *change):
        print(json.dumps(redact(found)))


@state.command()
def show(
    file: a.File,
    param: a.Params = None,
    profile: a.Profile = None,
    table: Table = None,
    as_json: a.AsJson = False,
) -> None:
    """Print each table's cursor or loaded files, as JSON Lines."""
    _states(file, param, profile, table)


@state.command("set")
def set_cursor(
    file: a.File,
    cursor: Annotated[str, Argument(help="The next run reads from this value on, inclusively.")],
    param: a.Params = None,
    profile: a.Profile = None,
    table: Table = None,
) -> None:
    """Move a cursor."""
    _states(file, param, profile, table, {"cursor": cursor})


@state.command()
def reset(
    file: a.File, param: a.Params = None, profile: a.Profile = None, table: Table = None
) -> None:
    """Forget the state, so that the next run reads everything."""
    _states(file, param, profile, table, None)


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"runs": runs, "rejects": rejects, "state": state}
