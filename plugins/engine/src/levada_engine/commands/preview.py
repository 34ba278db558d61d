"""`preview`."""

import json
from typing import Annotated, Any

from typer import Option

from levada.hooks import hookimpl
from levada_engine.commands import arguments as a
from levada_engine.commands.output import say, show_table
from levada_engine.commands.startup import import_libraries

# Types are told from more rows than are shown, and a filter may let few of them through.
ROWS_READ = 1000


def preview(
    source: a.Source,
    step: a.Step = None,
    source_table: a.SourceTable = None,
    query: a.Query = None,
    reader: a.ReaderName = None,
    r: a.ReaderOptions = None,
    param: a.Params = None,
    profile: a.Profile = None,
    rows: Annotated[int, Option("--rows", "-n", min=1, help="Rows to show.")] = 10,
    as_json: a.AsJson = False,
    env_file: a.EnvFile = None,
) -> None:
    """Show the first rows of a source and their provisional types."""
    import_libraries()
    from levada_engine import sample, source_options
    from levada_toolkit.columns import kind_of

    options = source_options(r or (), source_table, reader, query)
    limit, found = max(rows, ROWS_READ), []
    with sample(source, options, step, None, a.params_of(param), limit, "text", profile) as tables:
        for name, records in tables.items():
            first: list[Any] = []
            for batch in records:
                first += batch.slice(0, rows - len(first)).to_pylist()
            columns = [{"name": field.name, "type": kind_of(field)} for field in records.schema]
            found.append({"table": name, "columns": columns, "rows": first})
        for line in next(iter(tables.values())).remarks if tables else ():
            say(line)
    if as_json:
        print(json.dumps(found[0] if len(found) == 1 else {"tables": found}))
        return
    for table in found:
        _show(table, titled=len(found) > 1)
    say(f"Types are provisional: they come from the first {limit:,} rows, a run's from all.")


def _show(table: dict[str, Any], titled: bool) -> None:
    if titled:
        show_table([f"[{table['table']}]"], [])
    names, types = ([column[key] for column in table["columns"]] for key in ("name", "type"))
    show_table(names, [types, *(list(row.values()) for row in table["rows"])])


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"preview": preview}
