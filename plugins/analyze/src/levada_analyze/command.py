"""`levada analyze`."""

from typing import Annotated, Any

from typer import Argument, Option

from levada.errors import JobError
from levada.hooks import hookimpl


def analyze(
    source: Annotated[str, Argument(help="A path, URL or job file.")],
    sample: Annotated[int | None, Option(min=1, help="Stop reading at this many rows.")] = None,
    step: Annotated[str | None, Option(help="The step of a job to look at.")] = None,
    source_table: Annotated[str | None, Option(help="The table to read.")] = None,
    query: Annotated[str | None, Option(help="The SQL query to read.")] = None,
    reader: Annotated[str | None, Option("--from", help="The reader to use.")] = None,
    r: Annotated[list[str] | None, Option("-r", help="A reader option: key=value.")] = None,
    param: Annotated[
        list[str] | None, Option("-p", "--param", help="A parameter: name=value.")
    ] = None,
    profile: Annotated[str | None, Option(help="The profile of the connections.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON on standard output.")] = False,
) -> None:
    """Profile each column of a source: type, nulls, distinct values, range and histogram."""
    from levada_analyze.display import remark, show
    from levada_analyze.profile import profile_source
    from levada_engine import source_options
    from levada_toolkit.json_text import encode

    if any("=" not in pair for pair in param or ()):
        raise JobError("-p takes name=value.")
    found = profile_source(
        source,
        options=source_options(r or (), source_table, reader) | ({"query": query} if query else {}),
        step=step,
        params=dict(pair.split("=", 1) for pair in param or ()),
        limit=sample,
        profile=profile,
    )
    if as_json:
        print(encode(found))
    else:
        show(found)
    remark(found)


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"analyze": analyze}
