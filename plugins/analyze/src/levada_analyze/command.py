"""`levada analyze`."""

from typing import Annotated, Any

from typer import Option

from levada.hooks import hookimpl
from levada_engine import arguments as a


def analyze(
    source: a.Source,
    sample: Annotated[int | None, Option(min=1, help="Stop reading at this many rows.")] = None,
    step: a.Step = None,
    source_table: a.SourceTable = None,
    query: a.Query = None,
    reader: a.ReaderName = None,
    r: a.ReaderOptions = None,
    param: a.Params = None,
    profile: a.Profile = None,
    as_json: a.AsJson = False,
    env_file: a.EnvFile = None,
) -> None:
    """Profile each column of a source.

    Shows its type, nulls, distinct values, range and histogram.
    """
    from levada_analyze.display import show
    from levada_analyze.profile import profile_source
    from levada_engine import say, source_options
    from levada_toolkit.json import encode

    found = profile_source(
        source,
        options=source_options(r or (), source_table, reader, query),
        step=step,
        params=a.params_of(param),
        limit=sample,
        profile=profile,
    )
    if as_json:
        print(encode(found))
    else:
        show(found)
    for line in found["notes"]:
        say(line)


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"analyze": analyze}
