"""`import`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from levada.hooks import hookimpl
from levada_engine.commands import arguments as a


def import_job(
    kind: Annotated[str, Argument(help="What the input is, such as curl or openapi.")],
    source: Annotated[str, Argument(help="The command, file or URL; - is standard input.")] = "-",
    endpoint: Annotated[
        list[str] | None,
        Option(help="For a spec, a path to read. For curl, print only an entry for this table."),
    ] = None,
    base_url: Annotated[str | None, Option(help="The API's address, in place of a spec's.")] = None,
    param: a.Params = None,
    options: Annotated[
        list[str] | None, Option("-o", help="An importer option: key=value.")
    ] = None,
) -> None:
    """Print a job file for a curl command, API spec or script."""
    from levada.registry import registry
    from levada_engine.jobs.document import assignments, to_yaml
    from levada_toolkit.options import build

    chosen = endpoint[0] if endpoint and not endpoint[1:] else endpoint
    flags = {"endpoint": chosen, "base_url": base_url, "params": a.params_of(param)}
    given = {name: value for name, value in flags.items() if value} | assignments(
        options or (), "-o"
    )
    importer = build(registry().load("importer", kind), given)
    print(to_yaml(importer.convert(sys.stdin.read() if source == "-" else source)), end="")


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"import": import_job}
